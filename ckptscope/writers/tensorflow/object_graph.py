"""The object graph of a TensorFlow 2 checkpoint, made to fit a new choice of its tensors."""

from collections.abc import Mapping

import numpy as np

from ckptscope.model import Tensor
from ckptscope.readers.tensorflow.schema import Message, parse, text

_ATTRIBUTES = "/.ATTRIBUTES/"


def pruned_object_graph(stored: Tensor, new_names: Mapping[str, str]) -> Tensor | None:
    """The graph with the kept keys under their new names, and no path to the others.

    None if a key is no longer an object's attribute, since TensorFlow could not then restore by objects.
    """
    graph = parse("TrackableObjectGraph", b"".join(stored.numpy().flat), where=stored.name)
    keys = {_object_of(key): _object_of(name) for key, name in new_names.items()}
    if any(
        key.partition(_ATTRIBUTES)[1:] != new.partition(_ATTRIBUTES)[1:] for key, new in new_names.items()
    ):
        return None
    emptied = {number for number, node in enumerate(graph.nodes) if _prune_attributes(node, new_names, keys)}
    for node in graph.nodes:
        _keep(node.children, [child.node_id not in emptied for child in node.children])
        ends = ((slot.slot_variable_node_id, slot.original_variable_node_id) for slot in node.slot_variables)
        _keep(node.slot_variables, list(map(emptied.isdisjoint, ends)))
    return Tensor.from_array(stored.name, np.array(graph.SerializeToString(), object))


def _object_of(key: str) -> str:
    return key.partition(_ATTRIBUTES)[0]


def _prune_attributes(node: Message, new_names: Mapping[str, str], new_paths: Mapping[str, str]) -> bool:
    """Returns whether the object had values and is left with nothing."""
    is_kept = []
    for attribute in node.attributes:
        key = text(attribute.checkpoint_key)
        path = _object_of(key)
        # A table's attribute is no key itself, but the start of two: `table-keys` and `table-values`.
        is_kept.append(key in new_names or f"{key}-keys" in new_names)
        if is_kept[-1] and new_paths[path] != path:
            attribute.checkpoint_key = new_names.get(key) or new_paths[path] + key.removeprefix(path)
    _keep(node.attributes, is_kept)
    return bool(is_kept) and not node.attributes and not node.children


def _keep(items: Message, is_kept: list[bool]) -> None:
    for at in reversed(range(len(is_kept))):
        if not is_kept[at]:
            del items[at]
