"""Which stored layer is which of the graph's, going by names first, and then by shapes and order.

A family is the layers whose names differ only in their numbers, such as `block1/conv` and `block2/conv`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from ckptscope.analysis.pairing.engine import Item, grouped
from ckptscope.analysis.pairing.names import RESCOPED, Vocabulary, numbers_of, words_of
from ckptscope.model import Role

BY_ORDER = "several have this shape, and only their order pairs them"
RENUMBERED = "their numbers could be matched in another way"
BY_SHAPE = "the shapes agree, but the names do not"
_HALF_ALIKE = 0.5
_MAX_COMPARED = 4_000_000
"""Layers times families. Beyond it, only names and shapes that are the same pair layers."""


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
    passes: list[Callable[[Sequence[Layer], Sequence[Layer]], list[LayerPair]]] = [_by_same_name]
    for is_strict in (True, False):
        passes += (
            partial(find, vocabulary=vocabulary, is_strict=is_strict) for find in (_by_family, _by_shape)
        )
    pairs: list[LayerPair] = []
    for find in passes:
        while found := find(stored, wanted):
            pairs += found
            taken = {layer for pair in found for layer in (pair.stored, pair.wanted)}
            stored, wanted = ([layer for layer in side if layer not in taken] for side in (stored, wanted))
    return pairs


def _families(layers: Sequence[Layer]) -> dict[tuple[str, ...], list[Layer]]:
    return grouped(sorted(layers, key=lambda layer: layer.numbers), lambda layer: words_of(layer.name))


def are_too_many(stored: Sequence[Layer], wanted: Sequence[Layer]) -> bool:
    return len(_families(stored)) * len(wanted) + len(_families(wanted)) * len(stored) > _MAX_COMPARED


def _by_same_name(stored: Sequence[Layer], wanted: Sequence[Layer]) -> list[LayerPair]:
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
    if are_too_many(stored, wanted):
        return []
    ours, theirs = _families(stored), _families(wanted)
    proposals = []
    for a, first in ours.items():
        for b, second in theirs.items():
            similarity = vocabulary.similarity(a, b)
            if not vocabulary.conflict(a, b) and (pairs := _aligned(first, second, similarity, is_strict)):
                proposals.append(_Proposal((similarity, _fitting(pairs) / len(pairs)), (a, b), pairs))
    mutual = set(_best_of(proposals, 0)) & set(_best_of(proposals, 1))
    return [pair for each in proposals if each.families in mutual for pair in each.pairs]


def _best_of(proposals: list[_Proposal], side: int) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    for competing in grouped(proposals, lambda each: each.families[side]).values():
        top = max(each.score for each in competing)
        best = [each.families for each in competing if each.score == top]
        if len(best) == 1:
            yield from best


def _aligned(ours: list[Layer], theirs: list[Layer], similarity: float, is_strict: bool) -> list[LayerPair]:
    """The pairs that two families would make, or none if that is not plausible."""
    if ours[0].role is not theirs[0].role or (ours[0].role is Role.OPTIMIZER and similarity < 1):
        return []
    align = _one_for_one if len(ours) == len(theirs) else _in_part
    return align(ours, theirs, similarity, is_strict)


def _one_for_one(
    ours: list[Layer], theirs: list[Layer], similarity: float, is_strict: bool
) -> list[LayerPair]:
    """Where the names agree, sizes may have been changed. Where they do not, one shape is no proof."""
    pairs = _by_rank(ours, theirs)
    if any(len(a.main.shape or ()) != len(b.main.shape or ()) for a, b, _ in pairs):
        return []
    if similarity >= 1:
        return pairs if _fitting(pairs) or similarity == RESCOPED or not is_strict else []
    return pairs if 2 * _fitting(pairs) > len(pairs) and (similarity >= _HALF_ALIKE or pairs[1:]) else []


def _in_part(ours: list[Layer], theirs: list[Layer], similarity: float, is_strict: bool) -> list[LayerPair]:
    """Layers were added or dropped: those that are left keep their numbers, or else their order."""
    if similarity < _HALF_ALIKE and (is_strict or (similarity == 0 and min(len(ours), len(theirs)) == 1)):
        return []
    ranked, by_number = _by_rank(ours, theirs), grouped(ours, _stated)
    numbered = [
        LayerPair(by_number[number][0], group[0])
        for number, group in grouped(theirs, _stated).items()
        if len(by_number.get(number, ())) == len(group) == 1
    ]
    starts_late = max(sum(ours[0].numbers), sum(theirs[0].numbers)) > 1
    best, other = sorted(
        [numbered, ranked] if starts_late else [ranked, numbered], key=_fitting, reverse=True
    )
    is_numbered = all(re.search(r"[0-9]", family[-1].name) for family in (ours, theirs))
    is_clear = (
        is_numbered and similarity >= _HALF_ALIKE and (best == other or _fitting(best) > _fitting(other) + 1)
    )
    if is_strict:
        return best if is_clear and best == other and _fitting(best) == len(best) else []
    fitting = [pair for pair in best if pair.stored.fits(pair.wanted)]
    if not is_clear:
        fitting = [pair._replace(doubt=RENUMBERED) for pair in fitting]
    return fitting if similarity > 0 or fitting[1:] else []


def _stated(layer: Layer) -> tuple[int, ...]:
    """Its numbers, whatever scopes were put around them."""
    return tuple(filter(None, layer.numbers))


def _by_rank(ours: Sequence[Layer], theirs: Sequence[Layer]) -> list[LayerPair]:
    return [LayerPair(a, b) for a, b in zip(ours, theirs, strict=False)]


def _fitting(pairs: Iterable[LayerPair]) -> int:
    return sum(pair.stored.fits(pair.wanted) for pair in pairs)


def _by_shape(
    stored: Sequence[Layer], wanted: Sequence[Layer], vocabulary: Vocabulary, *, is_strict: bool
) -> list[LayerPair]:
    """Layers of a form that both sides have equally often."""
    forms = grouped(stored, lambda layer: layer.form)
    pairs: list[LayerPair] = []
    for form, theirs in grouped(wanted, lambda layer: layer.form).items():
        ours, is_scalar = forms.get(form, []), not theirs[0].main.shape
        if len(ours) != len(theirs) or (is_scalar and theirs[0].role is not Role.COUNTER):
            continue
        ranked = _by_rank(ours, theirs)
        is_conflict = any(vocabulary.conflict(words_of(a.name), words_of(b.name)) for a, b, _ in ranked)
        if not (is_strict and is_conflict):
            doubt = BY_ORDER if ours[1:] else BY_SHAPE if is_conflict else None
            pairs += (pair._replace(doubt=doubt) for pair in ranked)
    return pairs
