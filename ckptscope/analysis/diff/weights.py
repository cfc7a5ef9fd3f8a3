"""What differs between the stored tensors of two models, in any formats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ckptscope.analysis.diff.axes import shape_class
from ckptscope.analysis.diff.graphs import GraphDiff, diff_graphs
from ckptscope.analysis.diff.pairing import pair_automatically, pair_by_name
from ckptscope.analysis.diff.pairs import Pair, measure_pairs
from ckptscope.analysis.diff.side import Side, is_weight
from ckptscope.analysis.diff.sketch import sketch_all
from ckptscope.analysis.diff.uses import constant_of
from ckptscope.analysis.distance import DistanceReducer
from ckptscope.analysis.scan import Scanner
from ckptscope.analysis.scopes import natural_key
from ckptscope.analysis.summary import Entry, matching
from ckptscope.errors import UsageError, quote_names
from ckptscope.model import Model
from ckptscope.model.nesting import scopes

Pairing = Literal["name", "auto"]


class Unpaired(NamedTuple):
    entry: Entry
    matters: bool
    """False across formats for optimizer state, counters and constants, which converters drop and add."""


@dataclass(frozen=True)
class WeightsDiff:
    a: Model
    b: Model
    pairing: Pairing
    pairs: list[Pair]
    """In the natural order of the names in `a`."""
    only_a: list[Unpaired]
    only_b: list[Unpaired]
    graph: GraphDiff | None
    """None unless both have graphs of one dialect, and all tensors were asked for."""

    @property
    def equal(self) -> bool:
        unmatched = any(item.matters for item in (*self.only_a, *self.only_b))
        return (
            all(pair.equal for pair in self.pairs) and not unmatched and (not self.graph or self.graph.equal)
        )


def diff_weights(
    a: Model,
    b: Model,
    *,
    match: Sequence[str] | None = None,
    pairing: Pairing = "name",
    rtol: float = 0.0,
    atol: float = 0.0,
    scanner: Scanner | None = None,
) -> WeightsDiff:
    """A tensor that cannot be read gives a pair with an error. A pair is kept if either name fits `match`."""
    scanner = scanner or Scanner()
    left, right = Side(a), Side(b)
    wanted_a, wanted_b = ({e.tensor.name for e in matching(s.entries.values(), match)} for s in (left, right))
    if match and not (wanted_a or wanted_b):
        raise UsageError(
            f"no tensor of either model matches {quote_names(match)}", hint="`ckptscope inspect` lists them."
        )
    if pairing == "auto":
        wanted = [*map(left.entries.__getitem__, wanted_a), *map(right.entries.__getitem__, wanted_b)]
        _sketch(left, right, wanted, scanner)
    matches = pair_automatically(left, right) if pairing == "auto" else pair_by_name(left, right)
    matches = [each for each in matches if each.a in wanted_a or each.b in wanted_b]
    pairs = measure_pairs(left, right, matches, DistanceReducer(rtol, atol), scanner)
    tensors = {each.b: each.a for each in matches}
    graph = None if match else diff_graphs(a, b, tensors, by_name=pairing == "name")
    only_a = _unpaired(left, wanted_a - {each.a for each in matches}, b)
    only_b = _unpaired(right, wanted_b - tensors.keys(), a)
    if not (pairs or graph or any(item.matters for item in (*only_a, *only_b))):
        raise UsageError(
            "the models have no weights to compare", hint="To compare what they compute, add --run."
        )
    return WeightsDiff(
        a, b, pairing, sorted(pairs, key=lambda p: natural_key(p.a.name)), only_a, only_b, graph
    )


def _sketch(a: Side, b: Side, wanted: Sequence[Entry], scanner: Scanner) -> None:
    """Only the tensors whose shapes could be paired are read."""
    classes = [
        {shape_class(e.tensor.shape) for e in group} for group in (a.entries.values(), b.entries.values())
    ]
    common = classes[0] & classes[1] & {shape_class(entry.tensor.shape) for entry in wanted}
    chosen = [
        (s, e.tensor) for s in (a, b) for e in s.entries.values() if shape_class(e.tensor.shape) in common
    ]
    sketches = sketch_all([tensor for _, tensor in chosen], scanner)
    for (side, tensor), sketch in zip(chosen, sketches, strict=True):
        if sketch is not None:
            side.sketches[tensor.name] = sketch


def _unpaired(side: Side, keys: set[str], other: Model) -> list[Unpaired]:
    entries = sorted(map(side.entries.__getitem__, keys), key=lambda entry: natural_key(entry.name))
    if side.model.format == other.format:
        return [Unpaired(entry, True) for entry in entries]
    weights = [entry for entry in entries if is_weight(entry)]
    mattering = {entry.tensor.name for entry in weights} - _constants(side, weights, other)
    return [Unpaired(entry, entry.tensor.name in mattering) for entry in entries]


def _constants(side: Side, entries: Sequence[Entry], other: Model) -> set[str]:
    """A graph that stores its constants among its weights has some that the other model keeps in its code."""
    if side.model.graph is None or side.model.variables or not entries:
        return set()
    classes = {shape_class(entry.tensor.shape) for entry in entries}
    nodes = (node for scope in (scopes(other.graph) if other.graph else ()) for node in scope.graph.nodes)
    stated = filter(None, map(constant_of, nodes)) if other.variables else iter(())
    theirs = [tensor for tensor in stated if shape_class(tensor.shape) in classes]
    classes = {shape_class(tensor.shape) for tensor in theirs}
    ours = [entry.tensor for entry in entries if shape_class(entry.tensor.shape) in classes]
    contents = [
        sketch and (shape_class(tensor.shape), sketch.fingerprint)
        for tensor, sketch in zip(ours + theirs, sketch_all(ours + theirs, Scanner()), strict=True)
    ]
    known = set(filter(None, contents[len(ours) :]))
    found = {tensor.name for tensor, content in zip(ours, contents, strict=False) if content in known}
    return found | {entry.tensor.name for entry in entries if entry.tensor.size <= 1}
