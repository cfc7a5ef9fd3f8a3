"""Which stored tensor is which variable of which layer.

An `.h5` file lists the variables of each top-level layer in order. A `.keras` file has a group for each
layer, named for its class and counted, with its variables by number.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from ckptscope.readers.keras.config import Layer
from ckptscope.readers.keras.masks import RECURRENT

_ATTENTION = ("MultiHeadAttention", "GroupQueryAttention")
_PROJECTIONS = ("query", "key", "value", "output")
_VARIABLES = {
    r"Dense|EinsumDense|(Depthwise)?Conv\dD(Transpose)?|LocallyConnected\dD": "kernel bias",
    r"SeparableConv\dD": "depthwise_kernel pointwise_kernel bias",
    rf"({RECURRENT.pattern})(Cell)?": "kernel recurrent_kernel bias",
    "BatchNormalization": "gamma beta moving_mean moving_variance",
    "(Layer|Group)Normalization": "gamma beta",
    "RMSNormalization|LayerScale": "gamma",
    "Normalization": "mean variance count",
    "Embedding": "embeddings",
    "PReLU": "alpha",
    "(Additive)?Attention": "scale concat_score_weight",
    "|".join(_ATTENTION): " ".join(f"{each}_kernel {each}_bias" for each in _PROJECTIONS),
}
_UNTRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")
_ROOTS = ("layers", "_layer_checkpoint_dependencies")


def variables_of(layer: Layer) -> list[str]:
    """Its own, in the order in which Keras makes them."""
    names = (
        each for kinds, each in _VARIABLES.items() if not layer.domain and re.fullmatch(kinds, layer.kind)
    )
    config = layer.config
    is_present = {
        "bias": config.get("bias_axes") if layer.kind == "EinsumDense" else config.get("use_bias", True),
        "gamma": config.get("scale", True) or config.get("rms_scaling"),
        "beta": config.get("center", True) and not config.get("rms_scaling"),
        "scale": config.get("use_scale", layer.kind != "Attention"),
        "concat_score_weight": config.get("score_mode") == "concat",
    }
    if layer.kind == "Normalization" and config.get("mean") is not None:
        return []
    return [name for name in next(names, "").split() if is_present.get(re.sub(".*_bias", "bias", name), True)]


def snake_case(kind: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", kind)).lower()


def groups_of(layers: Sequence[Layer]) -> Iterator[tuple[str, Layer]]:
    """Keras 3's functions are no layers, and are not counted."""
    counts: Counter[str] = Counter()
    for layer in (each for each in layers if each.domain != "ops"):
        word = snake_case(layer.stored_kind)
        yield (f"{word}_{counts[word]}" if counts[word] else word), layer
        counts[word] += 1


def assign_by_group(model: Layer, stored: Collection[str]) -> None:
    """Some versions wrote a backslash on Windows, or an underscore before the name of a part."""
    groups: dict[str, dict[str, str]] = {}
    for name in stored:
        path = re.sub(r"(?<=/)_(?=\w+_dense/)", "", name.replace("\\", "/")).replace(_ROOTS[1], _ROOTS[0])
        group, _, number = path.rpartition("/vars/")
        groups.setdefault(f"/{group}", {})[number] = name
    _assign_group(model, "", groups, {})


def _assign_group(
    layer: Layer, path: str, groups: Mapping[str, Mapping[str, str]], seen: dict[str, Layer]
) -> None:
    if layer.is_model or layer.kind == "StackedRNNCells":
        within = "layers" if layer.is_model else "cells"
        parts = [(f"{within}/{group}", each) for group, each in groups_of(layer.layers)]
    else:
        names = {"Bidirectional": ("forward_layer", "backward_layer"), "RNN": ("cell",)}.get(
            layer.kind, ("layer",)
        )
        parts = list(zip(names, layer.layers, strict=False))
    for part, each in parts:
        _assign_group(each, f"{path}/{part}", groups, seen)
    own = [f"{path}/cell"] if RECURRENT.fullmatch(layer.kind) else [path]
    own = [f"{path}/{each}_dense" for each in _PROJECTIONS] if layer.kind in _ATTENTION else own
    found = [
        held.get(str(at), "") for each in own for held in [groups.get(each, {})] for at in range(len(held))
    ]
    _give(layer, found)
    if layer.weights is not None:
        seen[layer.name] = layer
    elif not found and layer.name in seen and seen[layer.name].config == layer.config:
        layer.weights = seen[layer.name].weights  # A layer that two models share is stored once.


def _give(layer: Layer, stored: Sequence[str]) -> None:
    names = variables_of(layer)
    is_whole = len(names) == len(stored) and all(stored)
    # A custom layer may have the name of one of Keras's own. Only the state of random numbers may be over.
    is_spare = not names and (not stored or re.search("Random|Dropout|Noise", layer.kind))
    layer.weights = dict(zip(names, stored, strict=True)) if is_whole else {} if is_spare else None


def assign_by_order(layer: Layer, stored: Sequence[str]) -> None:
    """A nested model lists what it trains first, in an order that changed, so names decide where they can."""
    if not layer.layers:
        _give(layer, stored)
        return
    parts = layer.layers
    claims = [[name for name in stored if each.name in name.split("/")[2:-1]] for each in parts]
    counts = [len(list(_variables(each, True))) for each in parts]
    is_named = all(len(own) == count or not count for own, count in zip(claims, counts, strict=True))
    if layer.is_model and is_named and len({name for own in claims for name in own}) == sum(map(len, claims)):
        for each, own in zip(parts, claims, strict=True):
            assign_by_order(each, own)
        return
    wanted = sorted(_variables(layer, True), key=lambda each: not each[2])
    given: dict[Layer, dict[str, str]] = {}
    for (owner, variable, _), name in zip(wanted, stored, strict=False) if len(wanted) == len(stored) else ():
        given.setdefault(owner, {})[variable] = name
    for each in _all_in(layer):
        each.weights = given.get(each, None if variables_of(each) else {})


def _variables(layer: Layer, is_trained: bool) -> Iterator[tuple[Layer, str, bool]]:
    is_trained = is_trained and layer.config.get("trainable", True) is not False
    yield from ((layer, name, is_trained and name not in _UNTRAINED) for name in variables_of(layer))
    for each in layer.layers:
        yield from _variables(each, is_trained)


def _all_in(layer: Layer) -> Iterator[Layer]:
    yield layer
    for each in layer.layers:
        yield from _all_in(each)
