"""In-place ops and views, made into plain data flow.

Each node keeps the value that it made. What is read after a write to the same memory is made again from the
changed whole, as `NAME@1`. A write through a view finds its places by taking that view of
the whole's positions.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ckptscope.dialects.aten import plain_op
from ckptscope.limits import MAX_CALLED_NODES, check_limit
from ckptscope.model import InputRef, Node
from ckptscope.model.graph import REFUSAL

_VIEWS = re.compile(
    r"(_unsafe_)?view(_as)?|(un)?squeeze|unflatten|permute|transpose|t|mT|numpy_T|swapaxes|swapdims|movedim|moveaxis"
    r"|slice|select|narrow|expand(_as)?|broadcast_to|diagonal|unfold|as_strided|unbind|chunk|(tensor_)?split"
    r"|split_with_sizes"
)
_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
"""Views where the strides allow it."""
_SAME = re.compile(r"alias|detach|requires_grad|lift_fresh|contiguous|to|type_as|\w*dropout")
"""They give their input itself, unless its type or its strides must change."""
_CHECKS = re.compile(r"_?(assert|sym_constrain|print).*")
_View: TypeAlias = tuple[tuple[Node, int], ...]
"""The nodes that lead from a whole to a view of it, each with which of its outputs."""


@dataclass
class _Whole:
    value: str
    """As it was before the `pending` writes."""
    version: int = 0
    pending: list[tuple[_View, str]] = field(default_factory=list)


class Memory:
    def __init__(self, metas: Mapping[str, Any]) -> None:
        self.nodes: list[Node] = []
        self._metas = metas
        self._places: dict[str, tuple[_Whole, _View]] = {}
        self._latest: dict[str, tuple[int, str]] = {}
        """For a name, the version of its whole at which it was last made, and the value that holds that."""

    def is_changed(self, name: str) -> bool:
        return name in self._places and self._places[name][0].version > 0

    def add(self, node: Node, changed: Sequence[int]) -> None:
        """`changed` are the inputs that its body writes to."""
        op, targets = plain_op(node.op), [node.inputs[at] for at in changed]
        node, given = node._replace(inputs=tuple(map(self.read, node.inputs))), node.inputs
        if given and not node.outputs and not targets and not _CHECKS.fullmatch(op):
            targets = list(given)  # It is there for its effect, which cannot be known.
            node = node._replace(attributes={**node.attributes, REFUSAL: "it changes its inputs"})
        written = tuple(f"{node.name}:{at}" for at in range(len(targets)))
        self.nodes.append(node := self._with_strides(node._replace(outputs=node.outputs + written)))
        for target, value in zip(targets, written, strict=True):
            self._write(target, value)
        if targets or not (given and node.outputs) or node.domain:
            return
        if isinstance(out := node.attributes.get("out"), InputRef):
            self._write(given[out.position], node.outputs[0])
        elif (view := self._view_by(op, node, given[0])) is not None:
            whole, before = self._place(given[0])
            for at, name in enumerate(node.outputs):
                self._places[name] = whole, (*before, (node, at)) if view else before
                self._latest[name] = whole.version, name
        elif op != node.op.partition(".")[0] and "." not in op:
            self._write(given[0], node.outputs[0])

    def read(self, name: str) -> str:
        """The value that has its contents now."""
        if name not in self._places:
            return name
        (whole, view), (version, value) = self._places[name], self._latest[name]
        if version != whole.version:
            for way, new in whole.pending:
                places = self._replayed(way, self._made("positions", f"{new}@places", whole.value))
                whole.value = self._made("write", f"{new}@whole", whole.value, places, new)
            whole.pending.clear()
            value = self._replayed(view, whole.value, f"{name}@{whole.version}")
            self._latest[name] = whole.version, value
        return value

    def _place(self, name: str) -> tuple[_Whole, _View]:
        self._latest.setdefault(name, (0, name))
        return self._places.setdefault(name, (_Whole(name), ()))

    def _write(self, target: str, value: str) -> None:
        whole, view = self._places[value] = self._place(target)
        whole.version += 1
        if view:
            whole.pending.append((view, value))
        else:
            whole.value, whole.pending = value, []
        self._latest[target] = self._latest[value] = whole.version, value

    def _made(self, op: str, name: str, *inputs: str) -> str:
        attributes = {str(at): InputRef(at) for at in range(len(inputs))}
        self.nodes.append(Node(name, op, inputs, (name,), attributes, domain="view"))
        return name

    def _replayed(self, view: _View, value: str, last: str = "") -> str:
        check_limit("the number of its views", len(self.nodes), MAX_CALLED_NODES)
        label = last or value
        for left, (node, at) in zip(range(len(view))[::-1], view, strict=True):
            name = last if last and not left else f"{label}.{left}"
            outputs = tuple(name if number == at else "" for number in range(len(node.outputs)))
            self.nodes.append(node._replace(name=name, inputs=(value, *node.inputs[1:]), outputs=outputs))
            value = name
        return value

    def _view_by(self, op: str, node: Node, source: str) -> bool | None:
        """True if it takes a view, False if it gives its input itself, and None if it copies."""
        if _VIEWS.fullmatch(op):
            return True
        before, after = (self._metas.get(each) for each in (source, node.outputs[0]))
        if before is None or after is None:
            return None
        if op in _RESHAPES:
            return True if _is_contiguous(before) or not _is_contiguous(after) else None
        is_kept = all(before[key] == after[key] for key in ("dtype", "strides", "device"))
        return False if _SAME.fullmatch(op) and is_kept and not node.attributes.get("copy") else None

    def _with_strides(self, node: Node) -> Node:
        """`as_strided` goes by where its input's values lie."""
        meta = self._metas.get(node.inputs[0]) if plain_op(node.op) == "as_strided" else None
        if meta is None:
            return node
        steps = tuple(each.get("as_int") for each in (meta["storage_offset"], *meta["strides"]))
        return node._replace(
            attributes={**node.attributes, "input_strides": None if None in steps else steps}
        )


def _is_contiguous(meta: Mapping[str, Any]) -> bool:
    """An open size counts as it was in the example."""
    step = 1
    for size, stride in zip(
        map(_example, meta["sizes"][::-1]), map(_example, meta["strides"][::-1]), strict=True
    ):
        if size is None or stride is None:
            break
        if size > 1 and stride != step:
            return False
        step *= size
    return True


def _example(size: Mapping[str, Any]) -> int | None:
    number = size.get("as_int", ((size.get("as_expr") or {}).get("hint") or {}).get("as_int"))
    return number if type(number) is int else None
