"""Giving two models the same input, under their own names and in their own layouts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Permutation, inverse, layouts
from ckptscope.analysis.run.feed_values import Numbered
from ckptscope.analysis.run.feeding import resolve_feeds
from ckptscope.analysis.run.request import Inputs
from ckptscope.errors import UnknownNameError, UsageError
from ckptscope.model import Kind, Model
from ckptscope.model.graph import shapes_agree
from ckptscope.model.names import plain_name
from ckptscope.runtime.declared import real_values
from ckptscope.runtime.plan import MissingFeed

Layout = int
"""0 for the same order of axes, 1 for channels last in `a` and first in `b`, and 2 for the reverse."""
LAYOUTS = (0, 1, 2)


class SharedInput(NamedTuple):
    a: str
    b: str
    permutation: Permutation
    """Of the value that `a` gets, which gives that for `b`."""


@dataclass(frozen=True)
class Link:
    """An input of each model, which take the same values."""

    a: MissingFeed
    b: MissingFeed

    def permutation(self, rank: int, layout: Layout) -> Permutation:
        """That of the layout if the declared shapes allow it, or else the first that they do."""
        ways = layouts(rank)
        shape_a = self.a.type.shape or (None,) * rank
        allowed = (
            w
            for w in (ways[layout], *ways)
            if len(shape_a) == rank and shapes_agree([shape_a[i] for i in w], self.b.type.shape)
        )
        return next(allowed, ways[0])

    def with_sizes_of_both(self, layout: Layout) -> MissingFeed:
        """The input of `a`, with the sizes that only `b` fixes."""
        ours, theirs = self.a.type.shape, self.b.type.shape
        if theirs is None or (ours is not None and len(ours) != len(theirs)):
            return self.a
        dims = list(ours or (None,) * len(theirs))
        for axis, dim in zip(self.permutation(len(dims), layout), theirs, strict=True):
            dims[axis] = dim if isinstance(dim, int) and not isinstance(dims[axis], int) else dims[axis]
        return replace(self.a, type=replace(self.a.type, shape=tuple(dims)))


def given_feeds(
    a: Model, b: Model, inputs: Inputs, notes: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each feed goes to the models that know its name. What was done to files is added to `notes`."""
    inputs.check_options()
    for name in (*inputs.values, *inputs.typed):
        if not _has_name(a, name, inputs) and not _has_name(b, name, inputs):
            a.address(name)

    def own(model: Model) -> dict[str, Any]:
        values = {name: value for name, value in inputs.values.items() if _has_name(model, name, inputs)}
        typed = {name: text for name, text in inputs.typed.items() if _has_name(model, name, inputs)}
        own = replace(inputs, values=values, typed=typed, signature=signature_of(model, inputs))
        given = resolve_feeds(model, own)
        notes.extend(note for note in given.notes if note not in notes)
        return given.values

    return own(a), own(b)


def signature_of(model: Model, inputs: Inputs) -> str | None:
    return inputs.signature if model.signatures else None


def _has_name(model: Model, name: str, inputs: Inputs) -> bool:
    try:
        model.address(name, model.signature(signature_of(model, inputs)), is_fed=True)
    except UnknownNameError:
        return isinstance(name, Numbered)
    return True


def link_inputs(a: Sequence[MissingFeed], b: Sequence[MissingFeed]) -> list[Link]:
    """By name, then in order among those whose types and shapes go together."""
    left_a, left_b, links = list(a), list(b), []

    def have_same_name(link: Link) -> bool:
        ours, theirs = (plain_name(feed.name).removeprefix("serving_default_") for feed in (link.a, link.b))
        return ours == theirs and not ours.isdigit()

    for belongs in (have_same_name, _are_compatible, lambda link: len(left_a) == len(left_b) == 1):
        for ours in list(left_a):
            if link := next(filter(belongs, (Link(ours, theirs) for theirs in left_b)), None):
                links.append(link)
                left_a.remove(link.a)
                left_b.remove(link.b)
    return links


def _are_compatible(link: Link) -> bool:
    kinds = {Kind.FLOAT if t.is_quantized else t.dtype.kind for t in (link.a.type, link.b.type) if t.dtype}
    shape = link.a.type.shape
    is_shaped = shape is None or shapes_agree(
        [shape[axis] for axis in link.permutation(len(shape), 0)], link.b.type.shape
    )
    return is_shaped and (len(kinds) < 2 or kinds == {Kind.INT, Kind.UINT})


def share_feeds(
    links: Sequence[Link], a: Mapping[str, Any], b: Mapping[str, Any], layout: Layout
) -> tuple[dict[str, Any], dict[str, Any], list[SharedInput]]:
    """Both models' feeds, each completed from the other's."""
    ours, theirs, shared = dict(a), dict(b), []
    for link in links:
        x, y = ours.get(link.a.name), theirs.get(link.b.name)
        if x is None and y is None:
            continue
        if isinstance(x, list) or isinstance(y, list):  # A sequence has no layout.
            ours[link.a.name] = theirs[link.b.name] = y if x is None else x
            continue
        # One value under a name that both know is in the layout of whichever it fits.
        is_for_a = x is not None and (y is None or shapes_agree(np.shape(x), link.a.type.shape))
        source, target = (link.a, link.b) if is_for_a else (link.b, link.a)
        value = np.asarray(x if is_for_a else y)
        if target.type.is_quantized or (target.type.dtype and target.type.dtype.kind is Kind.FLOAT):
            value = real_values(value, source.type)
        way = link.permutation(value.ndim, layout)
        is_one_value = x is None or y is None or x is y or link.a.name == link.b.name
        if is_one_value and is_for_a:
            theirs[link.b.name] = _reshaped(value.transpose(way), link.b, link.a)
        elif is_one_value:
            ours[link.a.name] = _reshaped(value.transpose(inverse(way)), link.a, link.b)
        shared.append(SharedInput(link.a.name, link.b.name, way))
    return ours, theirs, shared


def _reshaped(value: Any, to: MissingFeed, source: MissingFeed) -> Any:
    """A model that takes images as rows gets them so."""
    if shapes_agree(value.shape, to.type.shape):
        return value
    dims = [dim if isinstance(dim, int) else -1 for dim in to.type.shape or ()]
    fixed = abs(math.prod(dims))
    if (
        len(dims) != value.ndim
        and dims.count(-1) < 2
        and fixed
        and (value.size == fixed or (-1 in dims and value.size % fixed == 0))
    ):
        return value.reshape(dims)
    raise UsageError(
        f"the values for {source.name!r}, of shape {list(value.shape)}, do not fit"
        f" the other model's {to.name!r}, of shape {list(to.type.shape or ())}",
        hint="Feed each of them its own values, with `feed=`.",
    )
