"""Rules for two models' weights: by their names, their values, and their places in the graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.by_name import by_owner, pair_items, why_cut_short
from ckptscope.analysis.pairing.engine import Evidence, Feature, Found, Pairing, grouped, unique
from ckptscope.analysis.pairing.nearest import Sample, mutually_nearest
from ckptscope.analysis.pairing.side import Weights, is_serial, is_weight
from ckptscope.readers.common.ties import embeddings_in, heads_in, unstored_head

_MIN_SIGNS = 16
"""Of each kind: fewer agree by chance."""

_Rule = Callable[[Pairing[Weights]], Found]
Rules = list[tuple[Evidence, _Rule]]


def _shape(side: Weights, key: str) -> Hashable:
    return shape_class(side.entries[key].tensor.shape)


def _content(side: Weights, key: str) -> Hashable | None:
    return (_shape(side, key), side.sketches[key].fingerprint) if key in side.sketches else None


def _informative_content(side: Weights, key: str) -> Hashable | None:
    return None if key not in side.sketches or side.sketches[key].is_flat else _content(side, key)


def _constant_content(side: Weights, key: str) -> Hashable | None:
    entry, content = side.entries[key], _content(side, key)
    return None if is_weight(entry) or entry.owner or not content else (entry.role, content)


def _weights_only(feature: Feature[Weights]) -> Feature[Weights]:
    return lambda side, key: feature(side, key) if is_weight(side.entries[key]) else None


def _by_same_name(also: Feature[Weights]) -> Rules:
    """Those that agree in another feature too: by stored name, then by their variables' names."""

    def rule(name_of: Callable[[Weights, str], str]) -> _Rule:
        return unique(lambda side, key: (other := also(side, key)) and (name_of(side, key), other))

    return [("name", rule(lambda side, key: key)), ("name", rule(lambda side, key: side.items[key].label))]


def _undo_swaps(pairing: Pairing[Weights]) -> Found:
    """Values that went round among the same names were put in the wrong places, and not renamed."""
    a, b = pairing.a.items, pairing.b.items
    free = [match for match in pairing.matches if match.a not in pairing.a.taken]
    went = {a[match.a].label: b[match.b].label for match in free if not is_serial(a[match.a].label)}
    ends = [name for name in went.values() if name not in went]
    came = {to: name for name, to in went.items()}
    for name in ends:  # What is left once the chains are unravelled is cycles.
        if name in came:
            ends.append(came.pop(name))
    swapped = {name for to, name in came.items() if to != name}
    for match in free:
        if a[match.a].label in swapped:
            pairing.left[pairing.a][match.a] = pairing.left[pairing.b][match.b] = None
    pairing.matches = [match for match in pairing.matches if match.a not in pairing.left[pairing.a]]
    return ()


def _nearest(*, by_sign: bool) -> _Rule:
    """Signs survive a wrong scale, quantizing, and a batch normalization that was folded in."""

    def sample(side: Weights, key: str) -> Sample:
        values = side.sketches[key].sample
        return Sample(side.entries[key].tensor.shape, np.sign(values) if by_sign else values)

    def shape(side: Weights, key: str) -> Hashable | None:
        if _informative_content(side, key) is None:
            return None
        values = side.sketches[key].sample
        return (
            None
            if by_sign and min((values > 0).sum(), (values < 0).sum()) < _MIN_SIGNS
            else _shape(side, key)
        )

    def rule(pairing: Pairing[Weights]) -> Found:
        for xs, ys in pairing.alike(_weights_only(shape)):
            yield from mutually_nearest(
                {x: sample(pairing.a, x) for x in xs}, {y: sample(pairing.b, y) for y in ys}
            )

    return rule


def _renamed(pairing: Pairing[Weights]) -> Found:
    """Weights whose values are no help, by the renames that their names and shapes leave no doubt of."""
    stored, wanted = (
        [
            replace(side.items[key], shape=shape_class(entry.tensor.shape), owner=None)
            for key in sorted(pairing.left[side], key=side.ranks.__getitem__)
            if is_weight(entry := side.entries[key]) and not is_serial(side.entries[key].name)
        ]
        for side in (pairing.a, pairing.b)
    )
    matches = pair_items(stored, wanted)
    ours, theirs = {match.a for match in matches}, {match.b for match in matches}
    rest = [item for item in stored if item.name not in ours], [i for i in wanted if i.name not in theirs]
    pairing.a.gave_up = pairing.a.gave_up or why_cut_short(*rest)
    return [(match.a, match.b) for match in matches if match.doubt is None]


def _in_order(feature: Feature[Weights], *, if_as_many: bool = False) -> _Rule:
    def rule(pairing: Pairing[Weights]) -> Found:
        for xs, ys in pairing.alike(feature):
            if len(xs) == len(ys) or not if_as_many:
                ours, theirs = (
                    sorted(xs, key=pairing.a.ranks.__getitem__),
                    sorted(ys, key=pairing.b.ranks.__getitem__),
                )
                yield from zip(ours, theirs, strict=False)

    return rule


def _within_layers(feature: Feature[Weights], choose: Callable[[Feature[Weights]], _Rule]) -> _Rule:
    """The rest of the layers that have paired tensors: zero biases, and what was altered."""

    def rule(pairing: Pairing[Weights]) -> Found:
        a, b = pairing.a, pairing.b
        votes = Counter((a.layers[m.a], b.layers[m.b]) for m in pairing.matches if is_weight(a.entries[m.a]))
        partners = {x: y for (x, y), _ in reversed(votes.most_common()) if x and y}

        def in_layer(side: Weights, key: str) -> Hashable | None:
            layer, value = partners.get(a.layers[key]) if side is a else b.layers[key], feature(side, key)
            return None if not layer or value is None else (layer, value)

        return choose(_weights_only(in_layer))(pairing)

    return rule


def _shared(pairing: Pairing[Weights]) -> Found:
    """Exporters store equal tensors once, and let several nodes use the one."""
    for side, other in ((pairing.a, pairing.b), (pairing.b, pairing.a)):
        taken = Counter(match.b if other is pairing.b else match.a for match in pairing.matches)
        stored = {} if other.model.variables else grouped(taken, partial(_content, other))
        for key in [
            key for key in pairing.left[side] if is_weight(side.entries[key]) and key in side.sketches
        ]:
            equal = stored.get(_content(side, key), ())
            if found := next((each for each in equal if len(other.uses.get(each, ())) > taken[each]), None):
                taken[found] += 1
                yield (key, found) if side is pairing.a else (found, key)


def _copies(pairing: Pairing[Weights]) -> Found:
    """An export may hold a tied weight once for each use, where its source has it once."""
    for side, other in ((pairing.a, pairing.b), (pairing.b, pairing.a)):
        is_tied = other.model.config.get("tie_word_embeddings", bool(other.model.config))
        if side.is_converted and is_tied:
            stored = {_informative_content(other, key): key for key in embeddings_in(other.entries)}
            for key in list(pairing.left[side]):
                if (content := _informative_content(side, key)) and (found := stored.get(content)):
                    yield (key, found) if side is pairing.a else (found, key)


def _by_elimination(pairing: Pairing[Weights]) -> Found:
    """The only one of its shape on each side, in models whose weights are mostly paired."""
    paired = sum(is_weight(pairing.a.entries[match.a]) for match in pairing.matches)
    if paired >= min(
        sum(is_weight(side.entries[key]) for key in keys) for side, keys in pairing.left.items()
    ):
        yield from unique(_weights_only(_shape))(pairing)
        yield from _within_layers(_shape, unique)(pairing)


def _tied(pairing: Pairing[Weights]) -> Found:
    """A second name goes where the first went, unless the other model says that it does not tie them."""
    for side, other in ((pairing.a, pairing.b), (pairing.b, pairing.a)):
        partners = (
            {m.a: m.b for m in pairing.matches} if side is pairing.a else {m.b: m.a for m in pairing.matches}
        )
        groups = {key: entry.tied_to or key for key, entry in side.entries.items()}
        groups |= {
            key: groups[each] for key in heads_in(pairing.left[side]) for each in _embedding(side, other)
        }
        by_group = {groups[key]: partner for key, partner in partners.items()}
        for key in [key for key in pairing.left[side] if groups[key] in by_group]:
            if not (heads_in([key]) and other.model.config.get("tie_word_embeddings") is False):
                yield (key, by_group[groups[key]]) if side is pairing.a else (by_group[groups[key]], key)


def _embedding(side: Weights, other: Weights) -> list[str]:
    """Where the other model ties its output layer to it, that is what this one's stands against."""
    return embeddings_in(side.entries)[:1] if unstored_head(other.model) else []


BY_NAME: Rules = [*_by_same_name(lambda side, key: True), ("name", _tied)]
AUTOMATIC: Rules = [
    ("content", unique(_weights_only(_informative_content))),
    ("content", unique(_informative_content)),
    ("content", _undo_swaps),
    *_by_same_name(lambda side, key: None if is_serial(side.entries[key].name) else (_shape(side, key),)),
    ("content", _nearest(by_sign=False)),
    ("content", _nearest(by_sign=True)),
    *_by_same_name(lambda side, key: None if is_serial(side.entries[key].name) else True),
    *_by_same_name(_content),
    ("name", _tied),
    ("position", _within_layers(_content, partial(_in_order, if_as_many=True))),
    ("position", _in_order(_weights_only(_informative_content))),
    ("content", _shared),
    ("position", _within_layers(_shape, unique)),
    ("rename", _renamed),
    ("position", _in_order(_weights_only(_content))),
    ("content", _shared),
    ("position", _by_elimination),
    ("position", _in_order(_constant_content, if_as_many=True)),
    *_by_same_name(lambda side, key: (_shape(side, key),)),
    ("rename", by_owner),
    ("content", _copies),
]
"""From the surest evidence to the weakest. Both sides need their sketches."""
