"""A tree of scopes in which layers that are alike stand as one, such as `layers.{0..29}.`."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ckptscope.analysis.inspect.entries import Totals
from ckptscope.analysis.inspect.scopes import Leaf, Scope

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([./])")
_MIN_HIDDEN_TENSORS = 8
_MAX_FLAT_TENSORS = 24


def with_repeats_joined(scope: Scope) -> Scope:
    """A joined scope has the tensors of its first layer, and the totals of all."""
    groups: dict[Hashable, list[Scope | Leaf]] = {}
    for child in scope.children:
        found = _NUMBERED.fullmatch(child.name) if isinstance(child, Scope) else None
        groups.setdefault((found[1], _contents(child)) if found else child, []).append(child)
    children: list[Scope | Leaf] = []
    for first, *rest in groups.values():
        if isinstance(first, Scope) and sum(each.totals.tensors for each in rest) >= _MIN_HIDDEN_TENSORS:
            children.append(_joined(first, rest))
        else:
            children += (with_repeats_joined(e) if isinstance(e, Scope) else e for e in (first, *rest))
    joined = Scope(scope.name, children)
    is_only = len(children) == 1 and scope.name and isinstance(children[0], Scope)
    return children[0] if is_only and isinstance(children[0], Scope) else joined


def _leaves(item: Scope | Leaf) -> Iterator[Leaf]:
    if isinstance(item, Leaf):
        yield item
    else:
        yield from (leaf for child in item.children for leaf in _leaves(child))


def _contents(layer: Scope | Leaf) -> Hashable:
    return tuple(
        (
            leaf.name.removeprefix(layer.name),
            e.tensor.shape,
            e.tensor.dtype,
            e.scheme and e.scheme.scheme,
            e.role,
            bool(e.tied_to),
            leaf.totals.damaged,
            len(leaf.slots),
        )
        for leaf in _leaves(layer)
        for e in [leaf.entry]
    )


def _joined(first: Scope, rest: Sequence[Scope | Leaf]) -> Scope:
    parts = [found for each in (first, *rest) if (found := _NUMBERED.fullmatch(each.name))]
    name = f"{parts[0][1]}{{{_ranges(sorted(int(found[2]) for found in parts))}}}{parts[0][3]}"

    def renamed(item: Scope | Leaf) -> Scope | Leaf:
        own = name + item.name.removeprefix(first.name)
        if isinstance(item, Leaf):
            return replace(item, name=own)
        copy = Scope(own, list(map(renamed, item.children)))
        copy.totals = item.totals
        return copy

    inner = with_repeats_joined(first)
    is_flat = first.totals.tensors <= _MAX_FLAT_TENSORS
    children = _leaves(first) if is_flat else inner.children if inner.name == first.name else [inner]
    joined = Scope(name, list(map(renamed, children)))
    joined.totals = Totals.sum(each.totals for each in (first, *rest))
    return joined


def _ranges(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}..{run[-1]}" if run[2:] else ",".join(map(str, run)) for run in runs)
