"""Tensors that match by their content, but that lie the wrong way round or in each other's places."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.pairing.axes import Dims, Permutation, shape_class, squeezed
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family
from ckptscope.model.walk import prune

_MAX_CANDIDATES = 256
"""Each costs a walk of both graphs."""


def with_misplacements(a: Weights, b: Weights, pairs: Sequence[Pair]) -> list[Pair]:
    flagged = dict(_inconsistent_layouts(a, b, pairs)) | dict(_swapped(a, b, pairs))
    return [flagged.get(at, pair) for at, pair in enumerate(pairs)]


def _matches_informatively(a: Weights, pair: Pair) -> bool:
    sketch = a.sketches.get(pair.a.tensor.name)
    return sketch is not None and not sketch.is_flat and (pair.equal or pair.status is Status.ROUNDED)


def _inconsistent_layouts(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, Pair]]:
    """Where no op says how a square matrix should lie, it should lie as all the oblong ones do."""
    kinds = {
        at: (a.axes(pair.a.tensor.name), b.axes(pair.b.tensor.name))
        for at, pair in enumerate(pairs)
        if len(squeezed(pair.a.tensor.shape)) == pair.a.tensor.ndim == pair.b.tensor.ndim == 2
    }
    ways: dict[tuple[str | None, str | None], list[Permutation]] = {}
    for at, kind in kinds.items():
        if len(set(pairs[at].a.tensor.shape)) == 2 and (way := pairs[at].permutation):
            ways.setdefault(kind, []).append(way)
    rules = {kind: seen[0] for kind, seen in ways.items() if len(seen) > 1 and len(set(seen)) == 1}
    for at, kind in kinds.items():
        pair = pairs[at]
        if kind in rules and pair.permutation != rules[kind] and _matches_informatively(a, pair):
            sample = a.sketches[pair.a.tensor.name].sample
            if (sample != sample.T).any():
                yield at, replace(pair, status=Status.TRANSPOSED, expected=rules[kind])


def _swapped(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Iterator[tuple[int, Pair]]:
    for one, other in islice(_out_of_order(a, b, pairs), _MAX_CANDIDATES):
        x, y = pairs[one], pairs[other]
        order_a, order_b = (
            _order(a, x.a.tensor.name, y.a.tensor.name),
            _order(b, x.b.tensor.name, y.b.tensor.name),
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


def _order(side: Weights, key: str, other_key: str) -> tuple[str, int] | None:
    """How the uses of two tensors are related, and which comes first. None if they are side by side."""
    graph, use, other = side.model.graph, side.use(key), side.use(other_key)
    if graph is None or use is None or other is None or max(len(use.position), len(other.position)) > 2:
        return None
    if use.node is other.node:
        return (
            ("one normalization", use.position[1] - other.position[1])
            if use.facts.family is Family.NORM
            else None
        )
    for first, last, sign in ((use, other, 1), (other, use, -1)):
        if any(node is first.node for node in prune(graph, last.node.outputs).nodes):
            # Only layers: a converter may spell a normalization out with its steps in another order.
            return ("layers", sign) if use.node.op == other.node.op else None
    return None
