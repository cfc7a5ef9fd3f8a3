"""Which stored layer is which of the graph's, going by names first, and then by shapes and order.

A family is the layers whose names differ only in their numbers, such as `block1/conv` and `block2/conv`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from ckptscope.analysis.check.restore.items import Item
from ckptscope.analysis.check.restore.names import Vocabulary, numbers_of, words_of
from ckptscope.model import Role

BY_ORDER = "several have this shape, and only their order pairs them"
RENUMBERED = "their numbers could be matched in another way"
_MOST_FAMILIES_COMPARED = 1_000_000

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    items: Sequence[Item]

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        return numbers_of(self.name)

    @cached_property
    def main(self) -> Item:
        return max(
            self.items, key=lambda item: (len(item.shape or ()), math.prod(filter(None, item.shape or ())))
        )

    @property
    def role(self) -> Role | None:
        """Whether a weight is trained may change with the graph, but a counter stays a counter."""
        return self.main.role if self.main.role in (Role.COUNTER, Role.OPTIMIZER) else None

    @property
    def form(self) -> Hashable:
        """A kernel is known by its shape, with or without a bias. Of vectors, the count tells too."""
        return self.role, self.main.shape, len(self.items) if len(self.main.shape or ()) < 2 else 0

    def fits(self, wanted: Layer) -> bool:
        return self.main.fits(wanted.main)


class LayerPair(NamedTuple):
    stored: Layer
    wanted: Layer
    doubt: str | None = None


class _Proposal(NamedTuple):
    score: tuple[float, float]
    families: tuple[tuple[str, ...], tuple[str, ...]]
    pairs: list[LayerPair]


def pair_layers(stored: Sequence[Layer], wanted: Sequence[Layer]) -> list[LayerPair]:
    vocabulary = Vocabulary((layer.name for layer in stored), (layer.name for layer in wanted))
    passes: list[Callable[[Sequence[Layer], Sequence[Layer]], list[LayerPair]]] = [
        _namesakes,
        lambda a, b: _by_family(a, b, vocabulary, is_strict=True),
        _by_shape,
        lambda a, b: _by_family(a, b, vocabulary, is_strict=False),
        _by_shape,
    ]
    pairs: list[LayerPair] = []
    for find in passes:
        while found := find(stored, wanted):
            pairs += found
            taken = {layer for pair in found for layer in (pair.stored, pair.wanted)}
            stored, wanted = ([layer for layer in side if layer not in taken] for side in (stored, wanted))
    return pairs


def grouped(things: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def _families(layers: Sequence[Layer]) -> dict[tuple[str, ...], list[Layer]]:
    return grouped(sorted(layers, key=lambda layer: layer.numbers), lambda layer: words_of(layer.name))


def _namesakes(stored: Sequence[Layer], wanted: Sequence[Layer]) -> list[LayerPair]:
    """Layers of the same name, unless their whole family was numbered from another start."""
    pairs: list[LayerPair] = []
    families = _families(stored)
    for words, theirs in _families(wanted).items():
        ours = families.get(words, [])
        by_name = {layer.name: layer for layer in ours}
        same = [LayerPair(by_name[layer.name], layer) for layer in theirs if layer.name in by_name]
        ranked = _by_rank(ours, theirs)
        if len(ours) == len(theirs) > len(same) and _fitting(ranked) > _fitting(same):
            kept = {pair[:2] for pair in same}
            is_clear = not _fitting([pair for pair in same if pair not in ranked])
            pairs += (
                pair if is_clear or pair[:2] in kept else pair._replace(doubt=RENUMBERED) for pair in ranked
            )
        else:
            pairs += same
    return pairs


def _by_family(
    stored: Sequence[Layer], wanted: Sequence[Layer], vocabulary: Vocabulary, *, is_strict: bool
) -> list[LayerPair]:
    """The families that are each other's best match, with no other as good."""
    ours, theirs = _families(stored), _families(wanted)
    if len(ours) * len(theirs) > _MOST_FAMILIES_COMPARED:
        return []
    proposals = []
    for a, first in ours.items():
        for b, second in theirs.items():
            likeness = vocabulary.likeness(a, b)
            if pairs := _aligned(first, second, likeness, is_strict):
                proposals.append(_Proposal((likeness, _fitting(pairs) / len(pairs)), (a, b), pairs))
    best = [set(_winners(proposals, side)) for side in (0, 1)]
    return [pair for each in proposals if each.families in best[0] & best[1] for pair in each.pairs]


def _winners(proposals: list[_Proposal], side: int) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    for rivals in grouped(proposals, lambda each: each.families[side]).values():
        top = max(each.score for each in rivals)
        winners = [each.families for each in rivals if each.score == top]
        if len(winners) == 1:
            yield from winners


def _aligned(ours: list[Layer], theirs: list[Layer], likeness: float, is_strict: bool) -> list[LayerPair]:
    """The pairs that two families would make, or none if that is not plausible."""
    is_alike = likeness >= 1
    if ours[0].role is not theirs[0].role or (ours[0].role is Role.OPTIMIZER and not is_alike):
        return []
    ranked = _by_rank(ours, theirs)
    if len(ours) == len(theirs):
        # Where the names agree, sizes may have been changed. Without names, a lone shape is no proof.
        same_ranks = all(len(a.main.shape or ()) == len(b.main.shape or ()) for a, b, _ in ranked)
        is_fitting = 2 * _fitting(ranked) > len(ranked) and (likeness >= 0.5 or len(ranked) > 1)
        return (
            ranked
            if same_ranks and (is_fitting or (is_alike and (_fitting(ranked) or not is_strict)))
            else []
        )
    by_number = {_stated(layer): layer for layer in ours}
    numbered = [
        LayerPair(by_number[_stated(layer)], layer) for layer in theirs if _stated(layer) in by_number
    ]
    if len({pair.stored for pair in numbered}) < len(numbered):
        numbered = []
    if is_strict:
        return ranked if is_alike and ranked == numbered and _fitting(ranked) == len(ranked) else []
    starts_late = max(sum(ours[0].numbers), sum(theirs[0].numbers)) > 1
    first, second = sorted(
        [numbered, ranked] if starts_late else [ranked, numbered], key=lambda p: -_fitting(p)
    )
    is_clear = is_alike and (first == second or _fitting(first) > _fitting(second) + 1)
    fitting = [
        pair if is_clear else pair._replace(doubt=RENUMBERED)
        for pair in first
        if pair.stored.fits(pair.wanted)
    ]
    return fitting if likeness > 0 or len(fitting) > 1 else []


def _stated(layer: Layer) -> tuple[int, ...]:
    """Its numbers, whatever scopes were put around them."""
    return tuple(filter(None, layer.numbers))


def _by_rank(ours: Sequence[Layer], theirs: Sequence[Layer]) -> list[LayerPair]:
    return [LayerPair(a, b) for a, b in zip(ours, theirs, strict=False)]


def _fitting(pairs: Iterable[LayerPair]) -> int:
    return sum(pair.stored.fits(pair.wanted) for pair in pairs)


def _by_shape(stored: Sequence[Layer], wanted: Sequence[Layer]) -> list[LayerPair]:
    """Layers of a form that both sides have equally often."""
    forms = grouped(stored, lambda layer: layer.form)
    pairs: list[LayerPair] = []
    for form, theirs in grouped(wanted, lambda layer: layer.form).items():
        ours, is_scalar = forms.get(form, []), not theirs[0].main.shape
        if len(ours) == len(theirs) and (not is_scalar or theirs[0].role is Role.COUNTER):
            pairs += (pair._replace(doubt=BY_ORDER if ours[1:] else None) for pair in _by_rank(ours, theirs))
    return pairs
