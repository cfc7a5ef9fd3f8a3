"""The object graph of a TensorFlow 2 checkpoint, whose keys are paths that say little of the variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Role, Tensor, TensorMap, Usage
from ckptscope.readers.common.roles import guess_role
from ckptscope.readers.tensorflow.schema import Message, parse, text
from ckptscope.readers.tensorflow.shards import StringStorage

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "VARIABLE_VALUE"
_VALUE_SUFFIX = f"/.ATTRIBUTES/{_VALUE}"
_SLOT_MARK = "/.OPTIMIZER_SLOT/"
_OPTIMIZER_MARKS = frozenset({"_iterations", "iter"})
_OPTIMIZED = "_trainable_variables"
"""Under this name a Keras 3 optimizer holds the model's own weights."""
_METRIC = re.compile(r"(?:^|/)_?(?:metrics|compile_metrics|loss_tracker)/")


def keys_by_object(tensors: Mapping[str, Tensor]) -> dict[int, str]:
    """Each variable's key by its object id, which a SavedModel shares. Empty with no object graph."""
    return {number: key for number, (key, _) in _variables(_read_objects(tensors)).items()}


def describe_objects(model: Model) -> Model:
    """The checkpoint with its variables' own names and their roles."""
    tensors = model.tensors
    objects = _read_objects(tensors)
    variables = {number: pair for number, pair in _variables(objects).items() if pair[0] in tensors}
    aliases = {key: name for key, name in variables.values() if name}
    usage = {key: _usage_by_name(tensors[key], aliases.get(key), tensors) for key in tensors}
    parameters = {aliases[key]: key for key in aliases if usage[key].role is Role.PARAMETER}
    flattened = {name.replace("/", "_"): key for name, key in parameters.items()}
    for node in objects:
        for key, name in filter(None, map(variables.get, _optimizer_state(node, objects))):
            if usage[key].role is not Role.COUNTER and _SLOT_MARK not in key:
                owner = _find_owner(name, parameters, flattened)
                fits = owner is not None and owner != key and tensors[owner].shape == tensors[key].shape
                usage[key] = Usage(Role.OPTIMIZER, owner if fits else None)
    return replace(
        model,
        tensors=TensorMap(tensors.values(), aliases),
        usage={key: each for key, each in usage.items() if each.role is not Role.PARAMETER},
    )


def _read_objects(tensors: Mapping[str, Tensor]) -> list[Message]:
    """A damaged graph costs only the names. The damage shows when that tensor is read or checked."""
    storage = tensors[OBJECT_GRAPH_KEY].storage if OBJECT_GRAPH_KEY in tensors else None
    if not isinstance(storage, StringStorage):
        return []
    try:
        return list(parse("TrackableObjectGraph", b"".join(storage.strings()), where=OBJECT_GRAPH_KEY).nodes)
    except CkptscopeError:
        return []


def _variables(objects: list[Message]) -> dict[int, tuple[str, str]]:
    """By object id: the key and the variable's name."""
    return {
        number: (text(attribute.checkpoint_key), text(attribute.full_name))
        for number, node in enumerate(objects)
        for attribute in node.attributes
        if attribute.name == _VALUE
    }


def _usage_by_name(tensor: Tensor, alias: str | None, tensors: TensorMap) -> Usage:
    key = tensor.name
    if _SLOT_MARK in key:
        owner = key.partition(_SLOT_MARK)[0] + _VALUE_SUFFIX
        return Usage(Role.OPTIMIZER, owner if owner in tensors else None)
    if not key.endswith(_VALUE_SUFFIX) or _METRIC.search(key):
        return Usage(Role.OTHER)
    path = key.removesuffix(_VALUE_SUFFIX)
    # Only last words count, since the path to a model's weight may lead through its optimizer.
    words = [name.rpartition("/")[2].lstrip("_") for name in (alias or path, path)]
    roles = [guess_role(word, tensor.dtype, tensor.shape) for word in words]
    if roles[0] is Role.PARAMETER and alias is None and _OPTIMIZED not in path:
        return Usage(guess_role(path, tensor.dtype, tensor.shape))
    return Usage(roles[1] if roles[0] is Role.PARAMETER else roles[0])


def _optimizer_state(node: Message, objects: list[Message]) -> set[int]:
    """If `node` is an optimizer, the ids of what it holds, directly or in its list of variables."""
    children = {child.local_name: child.node_id for child in node.children}
    has_settings = "_variables" in children or any("learning_rate" in text(name) for name in children)
    if not (node.slot_variables or (has_settings and not _OPTIMIZER_MARKS.isdisjoint(children))):
        return set()

    def members(name: str) -> set[int]:
        number = children.get(name, -1)
        return {child.node_id for child in objects[number].children} if 0 <= number < len(objects) else set()

    return (set(children.values()) | members("_variables")) - members(_OPTIMIZED)


def _find_owner(slot: str, by_name: Mapping[str, str], by_flat_name: Mapping[str, str]) -> str | None:
    """Keras 2 names a slot `Adam/m/dense/kernel`, and Keras 3 `adam/dense_kernel_momentum`."""
    parts = slot.split("/")
    words = parts[-1].split("_")
    found = [by_name.get("/".join(parts[start:])) for start in (1, 2, 3)]
    found += [by_flat_name.get("_".join(words[:-count])) for count in (1, 2, 3)]
    return next(filter(None, found), None)
