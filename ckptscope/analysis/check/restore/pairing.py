"""Which stored tensor each of a graph's variables should get."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from ckptscope.analysis.check.restore.items import Item
from ckptscope.analysis.check.restore.layers import BY_ORDER, Layer, LayerPair, grouped, pair_layers
from ckptscope.analysis.check.restore.names import Name, parse_name

_SLOT_SYNONYMS = {"adam": "m", "adam_m": "m", "exp_avg": "m", "adam_1": "v", "adam_v": "v", "exp_avg_sq": "v"}


class Pair(NamedTuple):
    stored: Item
    wanted: Item
    doubt: str | None = None
    """Why this is a guess."""


def pair_items(stored: Sequence[Item], wanted: Sequence[Item]) -> list[Pair]:
    """In the order of `wanted`. Nothing is inferred if every variable is there by name."""
    pairs: list[Pair] = []

    def unpaired(side: int, *, owned: bool | None = False) -> list[Item]:
        taken = {(pair.stored, pair.wanted)[side].name for pair in pairs}
        items = (item for item in (stored, wanted)[side] if item.name not in taken)
        return [item for item in items if owned in (None, item.owner is not None)]

    if not {item.name for item in wanted} <= {item.name for item in stored}:
        pairs += _by_layer(_layers(unpaired(0)), _layers(unpaired(1)))
        # A name such as `Variable_3` puts its tensor in no layer, so it may be any of those that are left.
        pairs += _by_layer(_singles(unpaired(0), only_vague=True), _singles(unpaired(1)))
        pairs += _by_layer(_singles(unpaired(0)), _singles(unpaired(1), only_vague=True))
        pairs += _by_owner(unpaired(0, owned=True), unpaired(1, owned=True), pairs)
    by_name = {item.name: item for item in unpaired(0, owned=None)}
    moved = {item.name for pair in pairs if pair.stored.name != pair.wanted.name for item in pair[:2]}
    pairs += [
        Pair(by_name[item.name], item)
        for item in unpaired(1, owned=None)
        if item.name in by_name and item.owner not in moved
    ]
    order = {item.name: at for at, item in enumerate(wanted)}
    return sorted(pairs, key=lambda pair: order[pair.wanted.name])


def _name(item: Item) -> Name:
    """A scalar such as `beta1_power` is no part of a layer."""
    return parse_name(item.label) if item.shape != () else Name(item.label, "")


def _layers(items: Sequence[Item]) -> list[Layer]:
    return [Layer(name, members) for name, members in grouped(items, lambda item: _name(item).layer).items()]


def _singles(items: Sequence[Item], *, only_vague: bool = False) -> list[Layer]:
    return [Layer(item.label, [item]) for item in items if not (only_vague and _name(item).part)]


def _by_layer(stored: list[Layer], wanted: list[Layer]) -> list[Pair]:
    return [pair for layers in pair_layers(stored, wanted) for pair in _members(layers)]


def _members(layers: LayerPair) -> Iterator[Pair]:
    """A mean never pairs with a scale, whatever their shapes."""
    ours, theirs = list(layers.stored.items), list(layers.wanted.items)
    keys: list[Callable[[Item], Hashable]] = [
        lambda item: item.name,
        lambda item: (_name(item).part, item.shape),
        lambda item: (_name(item).broad_part, item.shape),
        lambda item: _name(item).broad_part,
    ]
    if not all(_name(item).part for item in (*ours, *theirs)):
        keys.append(lambda item: item.shape)
    for key in keys:
        groups = grouped(ours, key)
        for value, group in grouped(theirs, key).items():
            if len(groups.get(value, ())) == len(group):
                for a, b in zip(groups[value], group, strict=True):
                    ours.remove(a)
                    theirs.remove(b)
                    yield Pair(a, b, layers.doubt or (BY_ORDER if group[1:] else None))
        if len(ours) == len(theirs) == 0:
            return


def _by_owner(stored: list[Item], wanted: list[Item], pairs: list[Pair]) -> list[Pair]:
    """Slots and moving averages go where their owners go."""
    owners = {pair.wanted.name: pair for pair in pairs}
    slots = grouped(stored, lambda item: (item.owner, _slot_word(item)))
    found: list[Pair] = []
    for (owner, word), group in grouped(wanted, lambda item: (item.owner, _slot_word(item))).items():
        if (pair := owners.get(owner or "")) and len(ours := slots.get((pair.stored.name, word), [])) == len(
            group
        ):
            found += (Pair(a, b, pair.doubt) for a, b in zip(ours, group, strict=True))
    return found


def _slot_word(item: Item) -> str:
    word = item.label.rpartition("/")[2].lower()
    return _SLOT_SYNONYMS.get(word, word)
