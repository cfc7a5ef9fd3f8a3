"""Recurrent layers, gate by gate, as each framework orders and groups them in its own way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.engine import Found, grouped
from ckptscope.analysis.pairing.side import Weights, index_text
from ckptscope.analysis.pairing.sketch import sample_of
from ckptscope.analysis.pairing.uses import WeightUse
from ckptscope.model import Family, Tensor

_PYTORCH = re.compile(r"(.*?)(weight|bias)_(ih|hh)((?:_l[0-9]+)?(_reverse)?)")
_PYTORCH_GATES = {4: "ifco", 3: "rzn", 1: "h"}
_KERAS_GATES = {4: "ifco", 3: "zrn", 1: "h"}
_KERNELS, _BIASES = ("kernel", "recurrent"), ("bias", "recurrent bias")


class _Part(NamedTuple):
    key: str
    box: list[slice]
    is_transposed: bool = False
    """Whether its inputs come first."""


@dataclass
class _Cell:
    """One direction of one layer."""

    side: Weights
    convention: str
    is_reversed: bool | None
    parts: dict[tuple[str, str], _Part] = field(default_factory=dict)
    """By gate, and by `kernel`, `recurrent`, `bias` or `recurrent bias`."""

    def add(
        self, what: str, key: str, gates: str, axis: int, lead: int | None = None, half: int = -1
    ) -> None:
        """The gates lie along `axis`, or along one `half` of it. `lead` picks a row of the first axis."""
        shape = self.side.shape(key)
        size = shape[axis] // len(gates) // (1 if half < 0 else 2)
        for at, gate in enumerate(gates, max(half, 0) * len(gates)):
            box = [slice(None) if lead is None or n else slice(lead, lead + 1) for n in range(len(shape))]
            box[axis] = slice(at * size, (at + 1) * size) if size < shape[axis] else slice(None)
            self.parts[gate, what] = _Part(key, box, what in _KERNELS and axis % len(shape) == len(shape) - 1)

    def values(self, gate: str, what: str) -> Tensor:
        """A kernel as [outputs, inputs], a bias as a vector."""
        key, box, is_transposed = self.parts[gate, what]
        part = self.side.entries[key].tensor.sliced(box)
        part = part.reshaped(part.shape[-2:] if what in _KERNELS else [part.size])
        return part.transposed((1, 0)) if is_transposed else part

    @property
    def has_kernels(self) -> bool:
        """An exporter may leave the kernels as they were, for nodes to rearrange."""
        return {what for _, what in self.parts} >= {*_KERNELS}

    def form(self, whats: tuple[str, ...]) -> frozenset[object]:
        return frozenset((key, self.values(*key).shape) for key in self.parts if key[1] in whats)


def recurrent_layers(a: Weights, b: Weights) -> Found:
    """Any other order of the gates then shows as a difference."""
    ours, theirs, used = _cells(a), _cells(b), set[int]()
    paired: list[tuple[Weights, _Part]] = []
    for x, y in _candidates(ours, theirs):
        if used.isdisjoint((id(x), id(y))):
            used |= {id(x), id(y)}
            whats = _BIASES + _KERNELS * (x.has_kernels and y.has_kernels)
            paired += ((c.side, part) for c in (x, y) for key, part in c.parts.items() if key[1] in whats)
            yield from _gate_pairs(x, y)
    for side, part in paired:
        side.taken.add(part.key)
    for cell in (each for each in (*ours, *theirs) if id(each) not in used):
        for part in cell.parts.values():
            if part.key in cell.side.taken:  # The other direction of a layer that was paired.
                cell.side.part(part.key, part.box)
    for side, part in paired:
        if part.key not in side.changes:
            side.remove(part.key)


def _candidates(ours: list[_Cell], theirs: list[_Cell]) -> list[tuple[_Cell, _Cell]]:
    """The likeliest first."""
    found = []
    for whats in (_KERNELS, _BIASES):
        by_form = grouped(theirs, partial(_Cell.form, whats=whats))
        found += [
            (whats is _BIASES, _apart(x, y, whats), x, y)
            for x in (ours if theirs else ())
            for y in by_form.get(x.form(whats) or frozenset([None]), ())
            if x.convention != y.convention and {x.is_reversed, y.is_reversed} != {True, False}
            if (x.has_kernels and y.has_kernels) == (whats is _KERNELS)
        ]
    return [(x, y) for *_, x, y in sorted(found, key=lambda each: each[:2])]


def _apart(x: _Cell, y: _Cell, whats: tuple[str, ...]) -> float:
    """Whatever the order of their gates."""
    keys = [key for key in x.parts if key[1] in whats]
    ours, theirs = (
        np.sort(np.concatenate([sample_of(cell.values(*key)).reshape(-1) for key in keys])) for cell in (x, y)
    )
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(ours) or 1))


def _gate_pairs(x: _Cell, y: _Cell) -> Found:
    """Two biases that are only ever added are compared by their sum. A GRU resets one of its last two."""
    for gate in dict.fromkeys(gate for gate, _ in x.parts):
        for what in _KERNELS if x.has_kernels and y.has_kernels else ():
            yield _gate(x, gate, what), _gate(y, gate, what)
        is_apart = gate == "n" and all((gate, "recurrent bias") in cell.parts for cell in (x, y))
        for whats in [("bias",), ("recurrent bias",)] if is_apart else [_BIASES]:
            ours, theirs = (_bias(cell, gate, whats) for cell in (x, y))
            if ours and theirs:
                yield ours, theirs


def _gate(cell: _Cell, gate: str, what: str) -> str:
    key, box, _ = cell.parts[gate, what]
    return cell.side.derive(key, cell.values(gate, what), f"gate {gate}", index_text(box))


def _bias(cell: _Cell, gate: str, whats: tuple[str, ...]) -> str | None:
    present = [what for what in whats if (gate, what) in cell.parts]
    if len(present) < 2:
        return _gate(cell, gate, present[0]) if present else None
    (key, box, _), side = cell.parts[gate, present[0]], cell.side
    first, second = (cell.values(gate, what).numpy().astype(np.float64) for what in present)
    size = float(np.linalg.norm(np.abs(first) + np.abs(second)))
    total = Tensor.from_array(key, first + second)
    return side.derive(key, total, f"gate {gate}, both biases added", index_text(box), terms=size)


def _cells(side: Weights) -> list[_Cell]:
    free = {*side.free()}
    cells = [] if side.names_layers else list(_in_graph(side, free))
    free -= {part.key for cell in cells for part in cell.parts.values()}
    cells += (*_pytorch(side, free), *_keras(side, free))
    return [cell for cell in cells if cell.has_kernels or not cell.form(_KERNELS)]


def _count(rows: int, units: int) -> int:
    return rows // units if units and not rows % units else 0


def _pytorch(side: Weights, free: set[str]) -> Iterator[_Cell]:
    found = {
        key: each
        for key in side.entries
        if key in free and (each := _PYTORCH.fullmatch(side.items[key].label))
    }
    for keys in grouped(found, lambda key: (found[key][1], found[key][4])).values():
        named = {(found[key][2], found[key][3]): key for key in keys}
        shape = side.shape(named["weight", "hh"]) if ("weight", "hh") in named else ()
        gates = _PYTORCH_GATES.get(_count(*shape)) if len(shape) == 2 else None
        ranks = {key: 2 if kind == "weight" else 1 for (kind, _), key in named.items()}
        if gates and all((len(own := side.shape(key)), own[:1]) == (ranks[key], shape[:1]) for key in keys):
            cell = _Cell(side, "PyTorch", bool(found[keys[0]][5]))
            for (kind, source), key in named.items():
                whats = _KERNELS if kind == "weight" else _BIASES
                cell.add(whats[source == "hh"], key, gates, 0)
            yield cell


def _keras(side: Weights, free: set[str]) -> Iterator[_Cell]:
    by_label = {side.items[key].label: key for key in side.entries if key in free}
    for label, recurrent in by_label.items():
        scope, shape = label.removesuffix("recurrent_kernel"), side.shape(recurrent)
        gates = _KERAS_GATES.get(_count(*shape[::-1])) if scope != label and len(shape) == 2 else None
        kernel, bias = by_label.get(f"{scope}kernel"), by_label.get(f"{scope}bias")
        if not (gates and kernel and side.shape(kernel)[1:] == shape[1:]):
            continue
        cell = _Cell(side, "Keras", True if "backward" in scope else False if "forward" in scope else None)
        cell.add("kernel", kernel, gates, 1)
        cell.add("recurrent", recurrent, gates, 1)
        if bias and side.shape(bias) == shape[1:]:
            cell.add("bias", bias, gates, 0)
        elif bias and side.shape(bias) == (2, shape[1]):
            cell.add("bias", bias, gates, 1, lead=0)
            cell.add("recurrent bias", bias, gates, 1, lead=1)
        yield cell


def _in_graph(side: Weights, free: set[str]) -> Iterator[_Cell]:
    uses = [(key, use) for key in side.entries if key in free for use in side.uses.get(key, ())]
    inputs = [(key, use) for key, use in uses if use.facts.family is Family.RECURRENT and use.is_direct]
    for _, own in sorted(grouped(inputs, lambda each: each[1].position[:-1]).items()):
        by_operand = grouped(sorted(own, key=lambda each: each[1].position), lambda each: each[1].operand)
        keys = {what: [key for key, _ in by_operand.get(what, ())] for what in (*_KERNELS, "bias")}
        yield from _of_node(side, own[0][1], keys)


def _of_node(side: Weights, use: WeightUse, keys: dict[str, list[str]]) -> Iterator[_Cell]:
    """The op has a tensor for each gate, or one for all gates and directions, with both biases in a row."""
    gates, shapes = use.facts.gates, [side.shape(key) for what in _KERNELS for key in keys[what]]
    if len(shapes) == 2 * len(gates) and {*map(len, shapes)} == {2}:
        cell = _Cell(side, use.node.op, None)
        for what, each in keys.items():
            for gate, key in zip(gates, each, strict=False) if len(each) == len(gates) else ():
                cell.add(what, key, gate, 0)
        yield cell
        return
    has_kernels = [*map(len, shapes)] == [3, 3] and shapes[0][0] == shapes[1][0]
    biases = [key for key in keys["bias"] if len(side.shape(key)) == 2]
    count = shapes[0][0] if has_kernels else side.shape(biases[0])[0] if biases else 0
    for direction in range(count if count <= 2 else 0):
        cell = _Cell(side, use.node.op, bool(direction) if count == 2 else None)
        for what in _KERNELS if has_kernels else ():
            cell.add(what, keys[what][0], gates, 1 if _count(*shapes[1][1:]) == len(gates) else 2, direction)
        for key in biases:
            if side.shape(key)[0] == count and not side.shape(key)[1] % (2 * len(gates)):
                cell.add("bias", key, gates, 1, direction, half=0)
                cell.add("recurrent bias", key, gates, 1, direction, half=1)
        yield cell
