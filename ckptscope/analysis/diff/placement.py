"""Tensors that match by their content, but that lie the wrong way round or in each other's places."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.pairing.axes import (
    Dims,
    Permutation,
    identity,
    keeps_order,
    permuted,
    shape_class,
    squeezed,
)
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import Weights, is_serial
from ckptscope.model import Family, Graph
from ckptscope.model.walk import EdgeIndex, in_order

_MAX_TRACED = 50_000
"""Nodes that read weights. Each node keeps a bit for each of them."""
_MAX_DEPTH = 8


def with_misplacements(a: Weights, b: Weights, pairs: Sequence[Pair]) -> list[Pair]:
    flagged = dict(_inconsistent_layouts(a, b, pairs)) | dict(_swapped(a, b, pairs))
    flagged |= dict(_in_each_others_layers(a, b, pairs))
    return [flagged.get(at, pair) for at, pair in enumerate(pairs)]


def _matches_informatively(a: Weights, pair: Pair) -> bool:
    sketch = a.sketches.get(pair.a.tensor.name)
    return sketch is not None and not sketch.is_flat and pair.faithful


def _inconsistent_layouts(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, Pair]]:
    """Where no op says how a square weight should lie, it should lie as all the oblong ones do.

    One that kept its name needs less proof that it should have kept its layout too.
    """
    kinds = {
        at: (pair.a.tensor.ndim, a.axes(pair.a.tensor.name), b.axes(pair.b.tensor.name))
        for at, pair in enumerate(pairs)
        if len(squeezed(pair.a.tensor.shape)) > 1 and pair.a.tensor.ndim == pair.b.tensor.ndim
    }
    ways: dict[Hashable, list[Permutation]] = {}
    for at, kind in kinds.items():
        x, y, way = pairs[at].a.tensor.shape, pairs[at].b.tensor.shape, pairs[at].permutation
        if way and (x != y or (len({*x}) > 1 and keeps_order(x, way))):
            ways.setdefault(kind, []).append(identity(len(x)) if x == y else way)
    for at, kind in kinds.items():
        pair, seen = pairs[at], ways.get(kind, [])
        rule, shape = seen[0] if seen else identity(kind[0]), pair.a.tensor.shape
        is_named = _has_one_name(a, b, pair) and rule == identity(kind[0]) and None in kind
        is_known = (
            bool(seen or a.model.shares_format(b.model)) if is_named else len(seen) > 1 and kind[0] == 2
        )
        if not (is_known and len({*seen}) < 2 and pair.permutation and _matches_informatively(a, pair)):
            continue
        sample = a.sketches[pair.a.tensor.name].sample
        ours, expected = (sample.transpose(way) for way in (pair.permutation, rule))
        if permuted(shape, rule) == pair.b.tensor.shape and (ours.reshape(-1) != expected.reshape(-1)).any():
            yield at, replace(pair, status=Status.TRANSPOSED, expected=rule)


def _has_one_name(a: Weights, b: Weights, pair: Pair) -> bool:
    """But for scopes in front of it."""
    short, long = sorted((a.items[pair.a.tensor.name].label, b.items[pair.b.tensor.name].label), key=len)
    return not is_serial(short) and (short == long or long.endswith((f".{short}", f"/{short}")))


def _swapped(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, Pair]]:
    ours, theirs = _Ancestry(a), _Ancestry(b)
    for one, other in _out_of_order(a, b, pairs):
        x, y = pairs[one], pairs[other]
        order_a, order_b = (
            ours.order(x.a.tensor.name, y.a.tensor.name),
            theirs.order(x.b.tensor.name, y.b.tensor.name),
        )
        if order_a is not None and order_b == (order_a[0], -order_a[1]) and (use := b.use(x.b.tensor.name)):
            yield one, replace(x, status=Status.MISPLACED, used_by=use.node.name)


def _out_of_order(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, int]]:
    """A pair, and the one of its shape that `b` uses where `a` uses the first."""
    groups: dict[Dims, list[int]] = {}
    for at, pair in enumerate(pairs):
        if pair.a.tensor.name in a.uses and pair.b.tensor.name in b.uses and _matches_informatively(a, pair):
            groups.setdefault(shape_class(pair.a.tensor.shape), []).append(at)
    for group in groups.values():
        in_a = sorted(group, key=lambda at: a.ranks[pairs[at].a.tensor.name])
        in_b = sorted(group, key=lambda at: b.ranks[pairs[at].b.tensor.name])
        yield from ((one, other) for one, other in zip(in_a, in_b, strict=True) if one != other)


class _Ancestry:
    def __init__(self, side: Weights) -> None:
        self._side = side
        self._marks: dict[Graph, dict[str, tuple[int, int]]] = {}

    def order(self, key: str, other_key: str) -> tuple[str, int] | None:
        """How the uses of two tensors are related, and which comes first. None if they are side by side."""
        use, other = self._side.use(key), self._side.use(other_key)
        if use is None or other is None or use.scope != other.scope:
            return None
        if use.node is other.node:
            is_norm = use.facts.family is Family.NORM
            return ("one normalization", use.position[-1] - other.position[-1]) if is_norm else None
        if use.scope.graph not in self._marks:
            self._marks[use.scope.graph] = self._traced(use.scope.graph)
        marks = self._marks[use.scope.graph]
        (own, before), (its, before_it) = (marks.get(each.node.name, (0, 0)) for each in (use, other))
        # Only layers: a converter may spell a normalization out with its steps in another order.
        if use.node.op != other.node.op or not (own & before_it or its & before):
            return None
        return "layers", 1 if own & before_it else -1

    def _traced(self, graph: Graph) -> dict[str, tuple[int, int]]:
        """For each node that reads a weight, its own bit and those of such nodes before it."""
        readers = {
            use.node.name for uses in self._side.uses.values() for use in uses if use.scope.graph is graph
        }
        if len(readers) > _MAX_TRACED:
            self._side.unsearched = (
                f"it has over {_MAX_TRACED:,} layers, too many to search for swapped weights"
            )
            return {}
        edges, marks = EdgeIndex(graph), dict[str, tuple[int, int]]()
        reached = [0] * len(graph.nodes)
        for at in in_order(edges.reads):
            reached[at] = reduce(or_, (reached[each] for each in edges.reads[at]), 0)
            if (name := graph.nodes[at].name) in readers:
                marks[name] = 1 << len(marks), reached[at]
                reached[at] |= marks[name][0]
        return marks


def _in_each_others_layers(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, Pair]]:
    """Converters keep a layer's name in those of its constants. Here two tensors have each other's.

    The scopes around two such layers may have been numbered anew.
    """
    layers = {
        at: _layer(a, pair.a.tensor.name) for at, pair in enumerate(pairs) if _matches_informatively(a, pair)
    }
    yield from _exchanged(b, pairs, layers)
    for scope, inner in grouped(layers, lambda at: layers[at][:-1]).items():
        named = {at: layers[at][-1:] for at in inner if scope and layers[at][-1].isalpha()}
        yield from _exchanged(b, pairs, named)


def _exchanged(
    b: Weights, pairs: Sequence[Pair], layers: Mapping[int, tuple[str, ...]]
) -> Iterator[tuple[int, Pair]]:
    known = {layer for layer in layers.values() if layer}
    named = {}
    for at, own in layers.items():
        parts = re.split(r"[/.;]", b.items[pairs[at].b.tensor.name].label)
        spans = {
            tuple(parts[start : start + size]) for start in range(len(parts)) for size in range(1, _MAX_DEPTH)
        }
        if own and own not in spans and len(others := spans & known) == 1:
            named[own, others.pop(), shape_class(pairs[at].a.tensor.shape)] = at
    for (own, other, shape), at in named.items():
        if (other, own, shape) in named:
            yield at, replace(pairs[at], status=Status.MISPLACED, used_by="/".join(other))


def _layer(side: Weights, key: str) -> tuple[str, ...]:
    name = parse_name(side.items[key].label)
    return tuple(filter(None, re.split(r"[/.]", name.layer))) if name.part else ()
