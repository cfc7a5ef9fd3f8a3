"""What differs between the stored tensors of two models, in any formats."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ckptscope.analysis.diff.excuses import excused_differences
from ckptscope.analysis.diff.graphs import GraphDiff, diff_graphs
from ckptscope.analysis.diff.narrowing import Rest, is_rewritten, unexplained_ops
from ckptscope.analysis.diff.pairs import FAITHFUL, Pair, Status, measure_pairs
from ckptscope.analysis.diff.placement import with_misplacements
from ckptscope.analysis.diff.unpaired import Unpaired, unpaired
from ckptscope.analysis.inspect.entries import matching
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.by_content import AUTOMATIC, BY_NAME
from ckptscope.analysis.pairing.conversions import BY_CONTENT, BY_FORMAT, converted
from ckptscope.analysis.pairing.engine import Match, Pairing
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import Weights, is_weight
from ckptscope.analysis.pairing.sketch import sketch_all
from ckptscope.analysis.report import Judged, NotChecked
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.distance import DistanceReducer, check_tolerances
from ckptscope.errors import UsageError, quote_names
from ckptscope.model import Model, Tensor
from ckptscope.readers.settings import Setting, differing_settings

PairBy = Literal["name", "auto"]
_MEASURED = (Status.CHANGED, Status.RESCALED, Status.REORDERED, *FAITHFUL)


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
    settings: Sequence[Setting] = ()
    other_ops: Rest | None = None
    """Where one graph is the narrower, the ops that this does not explain."""
    excused: frozenset[Tensor] = frozenset()
    """Differences that may be no fault, for a reason that `not_checked` gives."""
    notes: Sequence[str] = ()
    asks_faithful: bool = False

    @property
    def is_different(self) -> bool:
        is_changed = any(not pair.equal and pair.error is None for pair in self._pairs)
        is_unmatched = any(item.matters for item in self._unpaired)
        return (
            is_changed or is_unmatched or bool(self.settings) or not (self.graph is None or self.graph.equal)
        )

    @property
    def is_unexplained(self) -> bool:
        """Whether some difference is not one of layout, rounding or quantization."""
        is_changed = any(not pair.faithful and pair.error is None for pair in self._pairs)
        is_unmatched = any(item.matters and not item.is_of_narrowing for item in self._unpaired)
        return is_changed or is_unmatched or bool(self.settings) or not self.has_faithful_graphs

    @property
    def has_faithful_graphs(self) -> bool:
        if self.graph is None or self.graph.equal:
            return True
        ops = self.other_ops
        return ops is not None and (ops.is_fused or not (ops.only_a or ops.only_b))

    @property
    def _pairs(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.a.tensor not in self.excused]

    @property
    def _unpaired(self) -> list[Unpaired]:
        return [item for item in (*self.only_a, *self.only_b) if item.entry.tensor not in self.excused]

    @property
    def has_fault(self) -> bool:
        return self.is_unexplained if self.asks_faithful else self.is_different

    @property
    def equal(self) -> bool:
        return not (self.is_different or self.not_checked)

    @property
    def faithful(self) -> bool:
        return not (self.is_unexplained or self.not_checked)

    @cached_property
    def differences(self) -> list[Pair]:
        """The largest first, with those that nothing explains before all others."""
        wrong = (each for each in self.pairs if each.a.tensor.ndim > 1 and not each.faithful and each.rel_l2)
        kernels = {parse_name(each.a.name).layer: each.rel_l2 or 0.0 for each in wrong}

        def size(pair: Pair) -> tuple[bool, bool, bool, float]:
            # From zeros, any step is infinitely far.
            is_zero = pair.status in _MEASURED and pair.distance is not None and not pair.distance.squares_a
            error = math.inf if pair.status not in _MEASURED else pair.rel_l2 or 0.0
            if (
                pair.change
                and pair.a.tensor.ndim == 1
                and (layer := parse_name(pair.a.name).layer) in kernels
            ):
                # A folded bias is worked out from the kernel, so a wrong kernel is the cause.
                error = min(error, math.nextafter(kernels[layer], 0))
            return not (pair.faithful or pair.error), is_weight(pair.a), not is_zero and not pair.error, error

        return sorted((pair for pair in self.pairs if not pair.equal), key=size, reverse=True)

    @property
    def worst(self) -> Pair | None:
        return next((pair for pair in self.differences if not pair.error), None)

    @property
    def has_whole_graphs(self) -> bool:
        """Whether the graphs were compared in full too."""
        return self.graph is not None and self.a.shares_format(self.b)

    def json(self) -> dict[str, Any]:
        worst = self.worst
        return {
            "equal": self.equal,
            "faithful": self.faithful,
            "worst": worst and {"a": worst.a.tensor.name, "b": worst.b.tensor.name, "rel_l2": worst.rel_l2},
            "settings": [each.json() for each in self.settings],
            "paired": self.pairing,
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
    faithful: bool = False,
    scanner: Scanner | None = None,
) -> WeightsDiff:
    """A tensor that cannot be read gives a pair with an error. A pair is kept if either name fits `match`."""
    check_tolerances(rtol, atol)
    scanner = scanner or Scanner()
    left, right, matches, used = _paired(a, b, pairing, match, faithful, scanner)
    wanted_a, wanted_b = _wanted(left, match), _wanted(right, match)
    matches = [each for each in matches if each.a in wanted_a or each.b in wanted_b]
    pairs = measure_pairs(left, right, matches, DistanceReducer(rtol, atol), scanner)
    pairs = with_misplacements(left, right, pairs) if used == "auto" else pairs
    tensors = {pair.b.tensor.name: pair.a.tensor.name for pair in pairs}
    graph = None if match else diff_graphs(a, b, tensors, by_name=used == "name")
    not_checked = [
        NotChecked(pair.a.name, pair.error.summary)
        for pair in pairs
        if pair.error and not pair.a.tensor.dtype.is_state
    ]
    not_checked += graph.not_checked if graph else ()
    not_checked += (NotChecked(each.path, loss.message) for each in (a, b) for loss in each.unlisted_losses())
    if not match:
        not_checked += (
            NotChecked("the settings", each.config_problem.message) for each in (a, b) if each.config_problem
        )
    lost = {name for each in (a, b) for loss in each.unlisted_losses() for name in loss.tensors}
    only_a = unpaired(left, wanted_a - {pair.a.tensor.name for pair in pairs} - lost, b, scanner)
    only_b = unpaired(right, wanted_b - tensors.keys() - lost, a, scanner)
    if not (
        pairs
        or not_checked
        or (graph and (a.shares_format(b) or not graph.equal))
        or any(item.matters for item in (*only_a, *only_b))
    ):
        raise UsageError(
            "the models have no weights to compare", hint="To compare what they compute, use `diff_run`."
        )
    uses = (use for side in (left, right) for key in side.folded for use in side.uses.get(key, ()))
    folded = [use.node for use in uses if use.operand == "variance"]
    rest = unexplained_ops(a, b, folded) if graph and not graph.equal and a.shares_format(b) else None
    is_open = graph and not graph.equal and (rest is None or rest.only_a or rest.only_b)
    if is_open and left.is_converted and a.shares_format(b):
        rest = Rest([], [], is_fused=True)
        not_checked.append(
            NotChecked("the graphs", "different tools wrote them; `diff_run` compares their results")
        )
    elif rest and rest.is_fused:
        not_checked.append(NotChecked("the graphs", "one has a runtime's fused ops, which cannot be matched"))
    not_checked += (NotChecked(side.model.path, side.unsearched) for side in (left, right) if side.unsearched)
    excused = excused_differences(left, right, pairs, [*only_a, *only_b])
    not_checked += (NotChecked(tensor.name.partition(";")[0], reason) for tensor, reason in excused.items())
    notes = [*left.notes, *right.notes]
    idle = (glob for glob in match or () if not (_wanted(left, [glob]) or _wanted(right, [glob])))
    notes += (f"no tensor of either model matches {glob!r}" for glob in idle)
    if used != pairing:
        notes.insert(0, "the names do not pair the weights, so they are paired by their content")
    pairs.sort(key=lambda pair: natural_key(pair.a.name))
    settings = [] if match else differing_settings(a, b) or list(_differing_epsilons(left, right, pairs))
    return WeightsDiff(
        a,
        b,
        used,
        pairs,
        only_a,
        only_b,
        graph,
        not_checked,
        settings,
        rest,
        frozenset(excused),
        notes,
        faithful,
    )


def _paired(
    a: Model, b: Model, pairing: PairBy, match: Sequence[str] | None, faithful: bool, scanner: Scanner
) -> tuple[Weights, Weights, list[Match], PairBy]:
    """By content too where no name pairs, or where names leave weights of a conversion over."""
    left, right = Weights(a), Weights(b)
    if match and not (_wanted(left, match) or _wanted(right, match)):
        raise UsageError(
            f"no tensor of either model matches {quote_names(match)}", hint="`ckptscope inspect` lists them."
        )
    is_other_form = not a.shares_format(b) or (faithful and is_rewritten(a, b))
    if pairing == "name":
        by_name = Pairing(left, right)
        matches = by_name.apply(BY_NAME)
        has_rest = [any(is_weight(side.entries[key]) for key in keys) for side, keys in by_name.left.items()]
        is_any_paired = any(is_weight(left.entries[each.a]) for each in matches)
        is_turned = any(left.shape(each.a) != right.shape(each.b) for each in matches)
        is_converted = faithful and (any(has_rest) or is_turned or is_other_form)
        if not (is_converted or (all(has_rest) and not is_any_paired)):
            return left, right, matches, "name"
    if is_other_form:
        left, right = Weights(a, is_converted=True), Weights(b, is_converted=True)
    matches = converted(left, right, BY_FORMAT)
    fixed = {left: set(left.taken), right: set(right.taken)}
    _sketch(fixed, match, scanner)
    matches += converted(left, right, BY_CONTENT)
    _sketch(fixed, match, scanner)
    return left, right, Pairing(left, right, matches).apply(AUTOMATIC), "auto"


def _differing_epsilons(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[Setting]:
    """Between formats, of the normalizations that both graphs have as one op. Converters raise tiny ones."""
    for pair in pairs if a.is_converted and a.model.graph and b.model.graph else ():
        uses = [side.uses.get(entry.tensor.name, []) for side, entry in ((a, pair.a), (b, pair.b))]
        if all(len(each) == 1 and each[0].operand == "gamma" and each[0].facts.epsilon for each in uses):
            ours, theirs = (float(f"{each[0].facts.epsilon:.6g}") for each in uses)
            if not math.isclose(ours, theirs, rel_tol=0.01, abs_tol=1e-7):
                yield Setting(f"{uses[0][0].node.name}.epsilon", ours, theirs)


def _wanted(side: Weights, match: Sequence[str] | None) -> set[str]:
    """A part is wanted if its whole is."""
    sources = {key: side.source(key) for key in side.entries}
    fitting = {entry.tensor for entry in matching(sources.values(), match)}
    return {key for key, entry in sources.items() if entry.tensor in fitting}


def _sketch(fixed: Mapping[Weights, set[str]], match: Sequence[str] | None, scanner: Scanner) -> None:
    """Only the tensors whose shapes could be paired are read, and not those whose partners are `fixed`."""
    classes = {
        side: {k: shape_class(side.shape(k)) for k in side.entries if k not in fixed[side]} for side in fixed
    }
    common = set.intersection(*(set(each.values()) for each in classes.values()))
    common &= {classes[side].get(key) for side in fixed for key in _wanted(side, match)}
    chosen = [
        (s, key)
        for s in fixed
        for key, kind in classes[s].items()
        if kind in common and key not in s.sketches
    ]
    sketches = sketch_all([side.entries[key].tensor for side, key in chosen], scanner)
    for (side, key), sketch in zip(chosen, sketches, strict=True):
        if sketch is not None:
            side.sketches[key] = sketch
