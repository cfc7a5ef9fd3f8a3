"""A tree of scopes in which layers that are alike stand as one, such as `layers.{0..29}.`."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ckptscope.analysis.inspect.entries import Totals
from ckptscope.analysis.inspect.scopes import Leaf, Scope

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([./])")
_MIN_HIDDEN_TENSORS = 8
_MAX_FLAT_TENSORS, _MAX_CROWD = 24, 48
_EXPERT = re.compile(r"(?<=[./])[0-9]+(?=[./])")


def with_repeats_joined(scope: Scope) -> Scope:
    """A joined scope has the tensors of its first layer, and the totals of all."""
    children: list[Scope | Leaf] = []
    for first, *rest in _alike(scope, _contents):
        if isinstance(first, Scope):
            children.append(_joined(first, rest) if rest else with_repeats_joined(first))
        else:
            children.append(first)
    joined = Scope(scope.name, children)
    is_only = len(children) == 1 and scope.name and isinstance(children[0], Scope)
    return children[0] if is_only and isinstance(children[0], Scope) else joined


def _alike(scope: Scope, contents: Callable[[Scope], Iterable[Hashable]]) -> Iterator[list[Scope | Leaf]]:
    """Its children: layers that are worth joining together, and any other by itself."""
    groups: dict[Hashable, list[Scope | Leaf]] = {}
    for child in scope.children:
        found = _NUMBERED.fullmatch(child.name)
        key = (found[1], *contents(child)) if found and isinstance(child, Scope) else child
        groups.setdefault(key, []).append(child)
    for group in groups.values():
        is_worth = sum(each.totals.tensors for each in group[1:]) >= _MIN_HIDDEN_TENSORS
        yield from [group] if is_worth else ([each] for each in group)


def _joined_name(layers: Sequence[Scope | Leaf]) -> str:
    parts = [found for each in layers if (found := _NUMBERED.fullmatch(each.name))]
    return f"{parts[0][1]}{{{_ranges(sorted(int(found[2]) for found in parts))}}}{parts[0][3]}"


def _leaves(item: Scope | Leaf) -> Iterator[Leaf]:
    if isinstance(item, Leaf):
        yield item
    else:
        yield from (leaf for child in item.children for leaf in _leaves(child))


def _contents(layer: Scope | Leaf) -> tuple[tuple[Hashable, ...], ...]:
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
    name = _joined_name([first, *rest])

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


class Repeated(Scope):
    """One tensor of each of several layers."""

    __slots__ = ()


def with_layers_folded(scope: Scope) -> Scope:
    """Here a joined scope loses no tensor: it has each kind once, with those of all its layers beneath."""
    children: list[Scope | Leaf] = []
    for layers in _alike(scope, lambda layer: [_kind(leaf, layer) for leaf in _leaves(layer)]):
        if len(layers) == 1:
            children.append(with_layers_folded(layers[0]) if isinstance(layers[0], Scope) else layers[0])
            continue
        name, kinds = _joined_name(layers), dict[tuple[str, Hashable], list[Scope | Leaf]]()
        for layer in layers:
            for leaf in _leaves(layer):
                kinds.setdefault(_kind(leaf, layer), []).append(leaf)
        children.append(Scope(name, [Repeated(name + kind[0], leaves) for kind, leaves in kinds.items()]))
    is_only = len(children) == 1 and scope.name and isinstance(children[0], Scope)
    return children[0] if is_only and isinstance(children[0], Scope) else Scope(scope.name, children)


def _kind(leaf: Leaf, layer: Scope | Leaf) -> tuple[str, Hashable]:
    """Its name within the layer, and its shape. The experts of a crowded layer are of one kind."""
    name = without_serial(leaf.name.removeprefix(layer.name))
    return _EXPERT.sub("*", name) if layer.totals.tensors > _MAX_CROWD else name, leaf.entry.tensor.shape


def without_serial(name: str) -> str:
    """An exporter numbers the weights that it makes, as in `onnx::MatMul_71`."""
    return re.sub(r"(onnx::[A-Za-z]+|\bval)_[0-9]+$", r"\1", name)
