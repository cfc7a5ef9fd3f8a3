"""Rules that go by names, shapes and order, and read no value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

from ckptscope.analysis.pairing.engine import Found, Item, Match, Pairing, S, Side, grouped
from ckptscope.analysis.pairing.layers import BY_ORDER, Layer, LayerPair, are_too_many, pair_layers
from ckptscope.analysis.pairing.names import Name, parse_name

_SLOT_SYNONYMS = {"adam": "m", "adam_m": "m", "exp_avg": "m", "adam_1": "v", "adam_v": "v", "exp_avg_sq": "v"}


def pair_items(stored: Sequence[Item], wanted: Sequence[Item]) -> list[Match]:
    """Nothing is inferred if all that is wanted is there by name."""
    a, b = Side(stored), Side(wanted)
    return Pairing(a, b).apply(
        [("name", _same_name)]
        if b.items.keys() <= a.items.keys()
        else [
            ("rename", _by_layers(_layers, _layers)),
            # A name such as `Variable_3` puts its tensor in no layer, so it may be any that is left.
            ("rename", _by_layers(_vague_singles, _singles)),
            ("rename", _by_layers(_singles, _vague_singles)),
            ("rename", by_owner),
            ("name", _same_name),
        ]
    )


def why_cut_short(stored: Sequence[Item], wanted: Sequence[Item]) -> str | None:
    """Given the items that `pair_items` left over."""
    is_cut = are_too_many(_layers(stored), _layers(wanted))
    return "too many names differ to search them all for renames" if is_cut else None


def _same_name(pairing: Pairing[Side]) -> Found:
    """But for the slots of what was renamed."""
    moved = {name for match in pairing.matches if match.a != match.b for name in (match.a, match.b)}
    shared = (name for name in pairing.left[pairing.b] if name in pairing.left[pairing.a])
    return [(name, name) for name in shared if pairing.b.items[name].owner not in moved]


def _unpaired(pairing: Pairing[S], side: S, *, owned: bool) -> list[Item]:
    return [item for name in pairing.left[side] if ((item := side.items[name]).owner is not None) == owned]


def _name(item: Item) -> Name:
    """A scalar such as `beta1_power` is no part of a layer."""
    return parse_name(item.label) if item.shape != () else Name(item.label, "")


def _layers(items: Sequence[Item]) -> list[Layer]:
    return [Layer(name, members) for name, members in grouped(items, lambda item: _name(item).layer).items()]


def _singles(items: Sequence[Item]) -> list[Layer]:
    return [Layer(item.label, [item]) for item in items]


def _vague_singles(items: Sequence[Item]) -> list[Layer]:
    return _singles([item for item in items if not _name(item).part])


def _by_layers(*layers_of: Callable[[Sequence[Item]], list[Layer]]) -> Callable[[Pairing[Side]], Found]:
    def rule(pairing: Pairing[Side]) -> Found:
        sides = zip(layers_of, (pairing.a, pairing.b), strict=True)
        stored, wanted = (make(_unpaired(pairing, side, owned=False)) for make, side in sides)
        return [found for layers in pair_layers(stored, wanted) for found in _members(layers)]

    return rule


def _members(layers: LayerPair) -> Iterator[tuple[str, str, str | None]]:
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
                    yield a.name, b.name, layers.doubt or (BY_ORDER if group[1:] else None)
        if len(ours) == len(theirs) == 0:
            return


def by_owner(pairing: Pairing[S]) -> Found:
    """Slots and moving averages go where their owners go."""
    owners = {match.b: match for match in pairing.matches}
    ours, theirs = (
        grouped(_unpaired(pairing, side, owned=True), lambda item: (item.owner or "", _slot_word(item)))
        for side in (pairing.a, pairing.b)
    )
    for (owner, word), group in theirs.items():
        if (match := owners.get(owner)) and len(slots := ours.pop((match.a, word), [])) == len(group):
            yield from ((a.name, b.name, match.doubt) for a, b in zip(slots, group, strict=True))


def _slot_word(item: Item) -> str:
    word = item.label.rpartition("/")[2].lower()
    return _SLOT_SYNONYMS.get(word, word)
