"""Which tensor of one model is which of the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from ckptscope.analysis.check.restore.items import Item
from ckptscope.analysis.check.restore.pairing import pair_items
from ckptscope.analysis.diff.nearest import Sample, Samples, mutually_nearest
from ckptscope.analysis.diff.side import Side, is_serial, is_weight
from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.model import Role
from ckptscope.model.names import plain_name
from ckptscope.model.storage.base import Values

_MIN_SIGNS = 16
"""Of each kind: fewer agree by chance."""

Evidence = Literal["name", "rename", "content", "position"]
_Feature = Callable[[Side, str], Hashable | None]
"""Of a tensor, by its stored name. None leaves the tensor out."""


class Match(NamedTuple):
    a: str
    b: str
    by: Evidence


def pair_by_name(a: Side, b: Side) -> list[Match]:
    pairing = _Pairing(a, b)
    pairing.by_name(lambda side, key: True)
    return pairing.matches


def pair_automatically(a: Side, b: Side) -> list[Match]:
    """From the surest evidence to the weakest. Both sides have their sketches."""
    pairing = _Pairing(a, b)
    pairing.unique("content", _weights_only(_informative_content))
    pairing.unique("content", _informative_content)
    pairing.undo_swaps()
    pairing.by_name(lambda side, key: None if is_serial(key) else _shape(side, key))
    pairing.nearest()
    pairing.nearest(by_sign=True)
    pairing.by_name(lambda side, key: None if is_serial(key) else True)
    pairing.by_name(_content)
    pairing.within_layers(_content)
    pairing.in_order(_weights_only(_informative_content))
    pairing.shared()
    pairing.within_layers(_shape)
    pairing.renamed()
    pairing.in_order(_weights_only(_content))
    pairing.shared()
    pairing.by_elimination()
    pairing.by_name(_shape)
    pairing.slots()
    pairing.in_order(_constant_content, if_as_many=True)
    return pairing.matches


def _shape(side: Side, key: str) -> Hashable:
    return shape_class(side.entries[key].tensor.shape)


def _content(side: Side, key: str) -> Hashable | None:
    return (_shape(side, key), side.sketches[key].fingerprint) if key in side.sketches else None


def _informative_content(side: Side, key: str) -> Hashable | None:
    return None if key not in side.sketches or side.sketches[key].is_flat else _content(side, key)


def _constant_content(side: Side, key: str) -> Hashable | None:
    return _content(side, key) if side.entries[key].role is Role.OTHER else None


def _has_informative_signs(sample: Values) -> bool:
    return bool(min(np.count_nonzero(sample > 0), np.count_nonzero(sample < 0)) >= _MIN_SIGNS)


def _weights_only(feature: _Feature) -> _Feature:
    return lambda side, key: feature(side, key) if is_weight(side.entries[key]) else None


def _grouped(side: Side, keys: Iterable[str], feature: _Feature) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for key in keys:
        if (value := feature(side, key)) is not None:
            groups.setdefault(value, []).append(key)
    return groups


class _Pairing:
    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.matches: list[Match] = []
        self._left = {a: dict.fromkeys(a.entries), b: dict.fromkeys(b.entries)}

    def _add(self, pairs: Iterable[tuple[str, str]], by: Evidence) -> None:
        for x, y in pairs:
            self.matches.append(Match(x, y, by))
            self._left[self.a].pop(x, None)
            self._left[self.b].pop(y, None)

    def _alike(self, feature: _Feature) -> Iterator[tuple[list[str], list[str]]]:
        """The unpaired tensors of each side that agree in a feature."""
        ours, theirs = (_grouped(side, self._left[side], feature) for side in (self.a, self.b))
        return ((keys, theirs[value]) for value, keys in ours.items() if value in theirs)

    def unique(self, by: Evidence, feature: _Feature) -> None:
        self._add(((xs[0], ys[0]) for xs, ys in self._alike(feature) if len(xs) == len(ys) == 1), by)

    def by_name(self, also: _Feature) -> None:
        """Namesakes that agree in another feature too: by stored name, then by their variables' names."""

        def with_name(name_of: Callable[[Side, str], str]) -> _Feature:
            return lambda side, key: (
                None if (other := also(side, key)) is None else (name_of(side, key), other)
            )

        self.unique("name", with_name(lambda side, key: key))
        self.unique("name", with_name(lambda side, key: plain_name(side.entries[key].name)))

    def undo_swaps(self) -> None:
        """Values that went round among the same names were put in the wrong places, and not renamed."""
        went = {plain_name(x): plain_name(y) for x, y, _ in self.matches if not is_serial(x)}
        ends = [name for name in went.values() if name not in went]
        came = {to: name for name, to in went.items()}
        for name in ends:  # What is left once the chains are unravelled is cycles.
            if name in came:
                ends.append(came.pop(name))
        swapped = {name for to, name in came.items() if to != name}
        for match in self.matches:
            if plain_name(match.a) in swapped:
                self._left[self.a][match.a] = self._left[self.b][match.b] = None
        self.matches = [match for match in self.matches if plain_name(match.a) not in swapped]

    def nearest(self, *, by_sign: bool = False) -> None:
        """Signs survive a wrong scale, quantizing, and a batch normalization that was folded in."""

        def samples(side: Side, keys: list[str]) -> Samples:
            view = np.sign if by_sign else np.asarray
            return {
                key: Sample(side.entries[key].tensor.shape, view(side.sketches[key].sample)) for key in keys
            }

        def shape(side: Side, key: str) -> Hashable | None:
            if _informative_content(side, key) is None:
                return None
            return (
                _shape(side, key)
                if not by_sign or _has_informative_signs(side.sketches[key].sample)
                else None
            )

        for xs, ys in self._alike(_weights_only(shape)):
            self._add(mutually_nearest(samples(self.a, xs), samples(self.b, ys)), "content")

    def renamed(self) -> None:
        """Weights whose values are no help, by the renames that their names and shapes leave no doubt of."""
        stored, wanted = (
            [
                Item(key, plain_name(entry.name), None, shape_class(entry.tensor.shape), entry.role)
                for key in sorted(self._left[side], key=side.ranks.__getitem__)
                if is_weight(entry := side.entries[key]) and not is_serial(key)
            ]
            for side in (self.a, self.b)
        )
        pairs = pair_items(stored, wanted) if stored and wanted else []
        self._add(((pair.stored.name, pair.wanted.name) for pair in pairs if pair.doubt is None), "rename")

    def slots(self) -> None:
        """Optimizer state goes where its owner went."""
        partners = {match.a: match.b for match in self.matches}

        def place(side: Side, key: str) -> Hashable | None:
            entry = side.entries[key]
            owner = partners.get(entry.owner or "") if side is self.a else entry.owner
            return owner and (owner, entry.name.rpartition("/")[2])

        self.unique("rename", place)

    def in_order(self, feature: _Feature, *, if_as_many: bool = False) -> None:
        for xs, ys in self._alike(feature):
            if len(xs) == len(ys) or not if_as_many:
                ordered = sorted(xs, key=self.a.ranks.__getitem__), sorted(ys, key=self.b.ranks.__getitem__)
                self._add(zip(*ordered, strict=False), "position")

    def within_layers(self, feature: _Feature) -> None:
        """The rest of the layers that have paired tensors: zero biases, and what was altered."""
        a, b = self.a, self.b
        votes = Counter((a.layers[x], b.layers[y]) for x, y, _ in self.matches if is_weight(a.entries[x]))
        partners = {x: y for (x, y), _ in reversed(votes.most_common()) if x and y}

        def in_layer(side: Side, key: str) -> Hashable | None:
            layer = partners.get(a.layers[key]) if side is a else b.layers[key]
            value = feature(side, key)
            return None if not layer or value is None else (layer, value)

        if feature is _content:
            self.in_order(_weights_only(in_layer), if_as_many=True)
        else:
            self.unique("position", _weights_only(in_layer))

    def shared(self) -> None:
        """Exporters store equal tensors once, and let several nodes use the one."""
        for side, other in ((self.a, self.b), (self.b, self.a)):
            taken = Counter(match.b if other is self.b else match.a for match in self.matches)
            stored = _grouped(other, taken, _content)
            for key in [key for key in self._left[side] if is_weight(side.entries[key])]:
                twins = stored.get(_content(side, key), ()) if not other.model.variables else ()
                if twin := next((t for t in twins if len(other.uses.get(t, ())) > taken[t]), None):
                    taken[twin] += 1
                    self._add([(key, twin) if side is self.a else (twin, key)], "content")

    def by_elimination(self) -> None:
        """The only one of its shape on each side, in models whose weights are mostly paired."""
        paired = sum(is_weight(self.a.entries[match.a]) for match in self.matches)
        left = min(sum(is_weight(side.entries[key]) for key in keys) for side, keys in self._left.items())
        if paired >= left:
            self.unique("position", _weights_only(_shape))
            self.within_layers(_shape)
