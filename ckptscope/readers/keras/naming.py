"""The names and roles that Keras gives the variables behind a file's datasets.

Keras 2 stores `<layer>/<variable's name>`. Keras 3 stores `layers/<class and counter>/vars/<position>`,
with the layer's own name as an attribute of `vars`, or else only in the model's configuration.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ckptscope.errors import LimitError
from ckptscope.model import Kind, Role, Tensor, Usage
from ckptscope.readers.common.roles import guess_role
from ckptscope.readers.keras.config import ConfigError, parse_layer
from ckptscope.readers.keras.variables import groups_of

_Attributes = Mapping[str, Mapping[str, Any]]
NAME_LISTS = ("layer_names", "weight_names")
"""Attributes of Keras 2. One that is long is cut into `layer_names0`, `layer_names1` and so on."""
_KERNEL = {1: ("kernel",), 2: ("kernel", "bias")}
_SEPARABLE = ("depthwise_kernel", "pointwise_kernel", "bias")
_RECURRENT = ("kernel", "recurrent_kernel", "bias")
_MOVING = ("moving_mean", "moving_variance")
_VARIABLES: dict[str, dict[int, tuple[str, ...]]] = {
    r"separable_conv\dd": {2: _SEPARABLE[:2], 3: _SEPARABLE},
    r"(\w+_)?dense|(depthwise_)?conv\dd(_transpose)?": _KERNEL,
    r"(lstm|gru|simple_rnn|conv_lstm)_cell": {2: _RECURRENT[:2], 3: _RECURRENT},
    r"batch_normalization": {2: _MOVING, 3: ("0", *_MOVING), 4: ("gamma", "beta", *_MOVING)},
    r"(layer|group)_normalization": {2: ("gamma", "beta")},
    r"embedding": {1: ("embeddings",)},
    r"p_re_lu": {1: ("alpha",)},
}
"""By class, and by how many variables the layer has."""
_OPTIMIZER = re.compile(r"(?:.*/)?(?:\w*_)?optimizer(?:_weights)?/")
_NO_PARAMETER = re.compile(r"(?:.*/)?_?(?:compile_)?metrics/")
_NORMALIZATION = re.compile(r"(?:.*/)?normalization(?:_[0-9]+)?/")


def aliases_of(tensors: list[Tensor], attributes: _Attributes, config: Any) -> dict[str, str]:
    names = _configured_names(config) | {
        path.removesuffix("/vars"): found["name"]
        for path, found in attributes.items()
        if path.endswith("/vars") and found.get("name")
    }
    layers: dict[str, list[Tensor]] = {}
    aliases = {}
    for tensor in tensors:
        layer, found, position = tensor.name.rpartition("/vars/")
        if _OPTIMIZER.match(tensor.name) or _NO_PARAMETER.match(tensor.name):
            continue
        if found and position.isdecimal():
            layers.setdefault(layer, []).append(tensor)
        elif alias := _stored_name(tensor.name, attributes):
            aliases[tensor.name] = alias
    for layer, variables in layers.items():
        parts = layer.split("/")
        scopes = ["/".join(parts[: at + 1]) for at in range(len(parts))]
        scope = "/".join(names[each] for each in scopes if each in names) if layer in names else layer
        words = _variable_names(layer, names.get(layer, ""), variables)
        aliases |= {tensor.name: f"{scope}/{word}" for tensor, word in zip(variables, words, strict=True)}
    return aliases


def listed_variables(tensors: list[Tensor], attributes: _Attributes) -> dict[str, tuple[str, ...]]:
    """Those of each layer of an `.h5` file, all in the order by which Keras loads them."""

    def listed(group: str, key: str) -> list[str]:
        found = attributes.get(group, {})
        keys = sorted((each for each in found if each.startswith(key)), key=lambda each: (len(each), each))
        names = (name for each in keys for name in (found[each] or "").splitlines())
        return [f"{group}/{name}".removeprefix("/") for name in names]

    top, stored = (
        "model_weights" if "model_weights" in attributes else "",
        {tensor.name for tensor in tensors},
    )
    groups = [*listed(top, NAME_LISTS[0]), f"{top}/top_level_model_weights".removeprefix("/")]
    layers = {group.removeprefix(f"{top}/"): tuple(listed(group, NAME_LISTS[1])) for group in groups}
    is_whole = all(name in stored for layer in layers.values() for name in layer)
    return {name: layer for name, layer in layers.items() if layer and is_whole}


def _stored_name(path: str, attributes: _Attributes) -> str | None:
    parts = path.removesuffix(":0").split("/")
    for depth in range(1, len(parts)):
        if any(key.startswith("weight_names") for key in attributes.get("/".join(parts[:depth]), ())):
            return "/".join(parts[depth if len(parts) > depth + 1 else depth - 1 :])
    return None


def _variable_names(layer: str, name: str, variables: list[Tensor]) -> tuple[str, ...]:
    """Their positions, unless the class is known. A quantized layer has its variables in another order."""
    positions = tuple(tensor.name.rpartition("/")[2] for tensor in variables)
    is_usual = all(tensor.dtype.kind is Kind.FLOAT for tensor in variables)
    if is_usual and positions == tuple(map(str, range(len(variables)))):
        parent, _, group = layer.rpartition("/")
        # In a list of layers a group is named for its class; elsewhere for an attribute, which says less.
        for word in (group,) if parent.endswith("layers") else (name, group):
            for pattern, by_count in _VARIABLES.items():
                if re.fullmatch(rf"(?:{pattern})(?:_[0-9]+)?", word):
                    return by_count.get(len(variables), positions)
    return positions


def _configured_names(config: Any) -> dict[str, str]:
    """Layers' names by their groups' paths."""
    try:
        pending = [("", parse_layer(config))]
    except (ConfigError, LimitError):
        return {}
    for path, model in pending:
        pending += ((f"{path}/layers/{g}", each) for g, each in groups_of(model.layers) if model.is_model)
    return {path[1:]: layer.name for path, layer in pending[1:]}


def usage_of(tensors: list[Tensor], aliases: Mapping[str, str]) -> dict[str, Usage]:
    usage = {tensor.name: Usage(_role(tensor, aliases.get(tensor.name, tensor.name))) for tensor in tensors}
    parameters = [tensor for tensor in tensors if usage[tensor.name].role is Role.PARAMETER]
    by_words = {(_words(aliases.get(t.name, t.name)), t.shape): t.name for t in parameters}
    shapes = Counter(tensor.shape for tensor in parameters)
    by_shape = {tensor.shape: tensor.name for tensor in parameters if shapes[tensor.shape] == 1}
    for tensor in tensors:
        if usage[tensor.name].role is Role.OPTIMIZER and tensor.shape:
            # A slot's name has its owner's inside it. Keras 3 gives none, so only the shape can tell.
            words = _words(tensor.name)
            inner = (
                words[start : len(words) - cut] for start in range(min(len(words), 8)) for cut in range(4)
            )
            named = next((by_words[key] for each in inner if (key := (each, tensor.shape)) in by_words), None)
            usage[tensor.name] = replace(usage[tensor.name], owner=named or by_shape.get(tensor.shape))
    return {name: each for name, each in usage.items() if each.role is not Role.PARAMETER}


def _role(tensor: Tensor, alias: str) -> Role:
    if _OPTIMIZER.match(tensor.name):
        return (
            Role.COUNTER
            if not tensor.shape and tensor.dtype.kind in (Kind.INT, Kind.UINT)
            else Role.OPTIMIZER
        )
    if _NO_PARAMETER.match(tensor.name):
        return Role.OTHER
    role = guess_role(alias, tensor.dtype, tensor.shape)
    return Role.STATISTIC if role is Role.PARAMETER and _NORMALIZATION.match(tensor.name) else role


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.split(r"[/_]", name.removesuffix(":0")))


def step_counter(tensors: list[Tensor], usage: Mapping[str, Usage]) -> Tensor | None:
    """The optimizer's count of steps, which is its first integer."""
    counters = (t for t in tensors if t.name in usage and usage[t.name].role is Role.COUNTER)
    return next((tensor for tensor in counters if _OPTIMIZER.match(tensor.name)), None)
