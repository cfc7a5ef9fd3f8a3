"""One input for both models, from what was given and random values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ckptscope.analysis.diff.run.feeding import LAYOUTS, Layout, Link, SharedInput, link_inputs, share_feeds
from ckptscope.analysis.diff.run.quantization import quantized_input
from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.run.exercises import Exercise
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.analysis.run.request import Inputs
from ckptscope.errors import UsageError, quote_names
from ckptscope.runtime.plan import MissingFeed

_T = TypeVar("_T")
Given = tuple[Mapping[str, Any], Mapping[str, Any]]


class Trial(NamedTuple):
    a: dict[str, Any]
    b: dict[str, Any]
    shared: list[SharedInput]
    random: list[RandomInput]


def unlinked_inputs(a: Iterable[str], b: Iterable[str]) -> UsageError:
    return UsageError(
        f"no input of one model fits an input of the other: {quote_names(a)} against {quote_names(b)}",
        hint="Feed each model its own values, with `feed=`.",
    )


class Trials:
    def __init__(self, a: Runner, b: Runner, inputs: Inputs) -> None:
        self._a, self._b, self._inputs = a, b, inputs
        self._links = link_inputs(a.inputs, b.inputs)
        if a.inputs and b.inputs and not self._links and not (a.given and b.given):
            raise unlinked_inputs((feed.name for feed in a.inputs), (feed.name for feed in b.inputs))

    @property
    def layouts(self) -> list[Layout]:
        """Those that the declared shapes leave open."""
        ranks = [len(link.a.type.shape or link.b.type.shape or (None,) * 4) for link in self._links]
        ways = {
            tuple(
                link.permutation(rank, layout) for link, rank in zip(self._links, ranks, strict=True)
            ): layout
            for layout in reversed(LAYOUTS)
        }
        return sorted(ways.values())

    def attempt(
        self, given: Given, layout: Layout, exercise: Exercise | None, use: Callable[[Trial], _T]
    ) -> _T:
        """What `use` makes of the first sizes on which it raises no `NodeError`."""
        a, b, inputs = self._a, self._b, self._inputs

        def complete(random_a: list[RandomInput], random_b: list[RandomInput]) -> _T:
            ours = {**given[0], **{item.name: item.value for item in random_a}}
            theirs = {**given[1], **{item.name: item.value for item in random_b}}
            return use(Trial(*share_feeds(self._links, ours, theirs, layout), random_a + random_b))

        if not inputs.random:
            return complete([], [])
        of_a = {link.a.name: link for link in self._links}
        missing_a = [
            self._for_both(of_a[feed.name], layout) if feed.name in of_a else feed
            for feed in a.missing
            if feed.name not in of_a or of_a[feed.name].b.name not in b.given
        ]
        missing_b = [feed for feed in b.missing if all(link.b.name != feed.name for link in self._links)]
        known_b = {dim for link in self._links for dim in link.b.type.shape or ()}
        dims = {
            self._dim_in_a(name, layout) if name in known_b else name: n for name, n in inputs.dims.items()
        }

        def for_b(made: list[RandomInput]) -> _T:
            known = share_feeds(
                self._links, {**given[0], **{e.name: e.value for e in made}}, given[1], layout
            )[1]
            return with_random_inputs(
                b.model, missing_b, lambda own: complete(made, own), given=known, dims={}, seed=inputs.seed
            )

        exercise = exercise and replace(exercise, bounds=self._bounds(layout))
        return with_random_inputs(
            a.model, missing_a, for_b, given=given[0], dims=dims, seed=inputs.seed, exercise=exercise
        )

    def _for_both(self, link: Link, layout: Layout) -> MissingFeed:
        """With the sizes that either fixes, and in the range that either quantizes."""
        feed = link.with_sizes_of_both(layout)
        narrow = quantized_input(self._a.model, link.a.name) or quantized_input(self._b.model, link.b.name)
        return replace(feed, type=replace(narrow, shape=feed.type.shape)) if narrow else feed

    def _bounds(self, layout: Layout) -> dict[tuple[str, int], range]:
        bounds: dict[tuple[str, int], range] = {}
        for link in self._links:
            for runner, feed in ((self._b, link.b), (self._a, link.a)):
                ranges, shape = runner.model.require_graph().ranges, feed.type.shape or ()
                axes = range(len(shape)) if runner is self._a else link.permutation(len(shape), layout)
                bounds |= {
                    (link.a.name, at): ranges[str(dim)]
                    for at, dim in zip(axes, shape, strict=True)
                    if dim in ranges
                }
        return bounds

    def _dim_in_a(self, name: str, layout: Layout) -> str:
        """What `a` calls the dimension that `b` calls `name`."""
        for link in self._links:
            ours, theirs = link.a.type.shape or (), link.b.type.shape or ()
            if name in theirs and name not in ours and len(ours) == len(theirs):
                return f"{link.a.name}[{link.permutation(len(ours), layout)[theirs.index(name)]}]"
        return name
