"""What differs between the stored tensors of two models, in any formats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ckptscope.analysis.diff.folding import Folds, find_folds
from ckptscope.analysis.diff.graphs import GraphDiff, diff_graphs
from ckptscope.analysis.diff.pairs import Pair, measure_pairs
from ckptscope.analysis.diff.placement import with_misplacements
from ckptscope.analysis.diff.unpaired import Unpaired, unpaired
from ckptscope.analysis.inspect.entries import Entry, matching
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.by_content import AUTOMATIC, BY_NAME
from ckptscope.analysis.pairing.engine import Pairing
from ckptscope.analysis.pairing.side import Weights
from ckptscope.analysis.pairing.sketch import sketch_all
from ckptscope.analysis.report import Judged, NotChecked
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.distance import DistanceReducer, check_tolerances
from ckptscope.errors import UsageError, quote_names
from ckptscope.model import Model

PairBy = Literal["name", "auto"]


@dataclass(frozen=True)
class WeightsDiff(Judged):
    a: Model
    b: Model
    pairing: PairBy
    pairs: list[Pair]
    """In the natural order of the names in `a`."""
    only_a: list[Unpaired]
    only_b: list[Unpaired]
    graph: GraphDiff | None
    """None unless both have graphs of one dialect, and all tensors were asked for."""
    not_checked: Sequence[NotChecked]

    @property
    def has_fault(self) -> bool:
        is_changed = any(not pair.equal and pair.error is None for pair in self.pairs)
        is_unmatched = any(item.matters for item in (*self.only_a, *self.only_b))
        return is_changed or is_unmatched or (self.graph is not None and not self.graph.equal)

    equal = Judged.passes

    @property
    def has_whole_graphs(self) -> bool:
        """Whether the graphs were compared in full too."""
        return self.graph is not None and self.a.shares_format(self.b)

    def json(self) -> dict[str, Any]:
        return {
            "equal": self.equal,
            **self.verdict_json(),
            "pairs": [pair.json() for pair in self.pairs],
            "only_a": [item.entry.tensor.name for item in self.only_a],
            "only_b": [item.entry.tensor.name for item in self.only_b],
            "ignored_a": [item.entry.tensor.name for item in self.only_a if not item.matters],
            "ignored_b": [item.entry.tensor.name for item in self.only_b if not item.matters],
            "graph": self.graph and self.graph.json(),
        }


def diff_weights(
    a: Model,
    b: Model,
    *,
    match: Sequence[str] | None = None,
    pairing: PairBy = "name",
    rtol: float = 0.0,
    atol: float = 0.0,
    scanner: Scanner | None = None,
) -> WeightsDiff:
    """A tensor that cannot be read gives a pair with an error. A pair is kept if either name fits `match`."""
    check_tolerances(rtol, atol)
    scanner = scanner or Scanner()
    left, right = Weights(a), Weights(b)
    wanted_a, wanted_b = ({e.tensor.name for e in matching(s.entries.values(), match)} for s in (left, right))
    if match and not (wanted_a or wanted_b):
        raise UsageError(
            f"no tensor of either model matches {quote_names(match)}", hint="`ckptscope inspect` lists them."
        )
    if pairing == "auto":
        wanted = [*map(left.entries.__getitem__, wanted_a), *map(right.entries.__getitem__, wanted_b)]
        _sketch(left, right, wanted, scanner)
    matches = Pairing(left, right).apply(AUTOMATIC if pairing == "auto" else BY_NAME)
    matches = [each for each in matches if each.a in wanted_a or each.b in wanted_b]
    pairs = measure_pairs(left, right, matches, DistanceReducer(rtol, atol), scanner)
    folds = Folds(pairs, set(), set())
    if pairing == "auto":
        folds = find_folds(left, right, with_misplacements(left, right, pairs))
    pairs = folds.pairs
    tensors = {pair.b.tensor.name: pair.a.tensor.name for pair in pairs}
    graph = None if match else diff_graphs(a, b, tensors, by_name=pairing == "name")
    not_checked = [
        NotChecked(pair.a.name, pair.error.summary)
        for pair in pairs
        if pair.error and not pair.a.tensor.dtype.is_state
    ]
    not_checked += graph.not_checked if graph else ()
    not_checked += (NotChecked(each.path, loss.message) for each in (a, b) for loss in each.unlisted_losses())
    lost = {name for each in (a, b) for loss in each.unlisted_losses() for name in loss.tensors}
    only_a = unpaired(left, wanted_a - {pair.a.tensor.name for pair in pairs} - lost, folds.a, b, scanner)
    only_b = unpaired(right, wanted_b - tensors.keys() - lost, folds.b, a, scanner)
    if not (
        pairs
        or not_checked
        or (graph and (a.shares_format(b) or not graph.equal))
        or any(item.matters for item in (*only_a, *only_b))
    ):
        raise UsageError(
            "the models have no weights to compare", hint="To compare what they compute, use `diff_run`."
        )
    return WeightsDiff(
        a, b, pairing, sorted(pairs, key=lambda p: natural_key(p.a.name)), only_a, only_b, graph, not_checked
    )


def _sketch(a: Weights, b: Weights, wanted: Sequence[Entry], scanner: Scanner) -> None:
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
