"""Running both models, and reporting the first layer whose output differs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ckptscope.analysis.diff.run.agreement import Tolerance
from ckptscope.analysis.diff.run.divergence import DivergenceSearch
from ckptscope.analysis.diff.run.feeding import (
    LAYOUTS,
    Layout,
    given_feeds,
    link_inputs,
    share_feeds,
    signature_of,
)
from ckptscope.analysis.diff.run.report import RunDiff
from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.pairing.axes import Permutation
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.analysis.run.request import Inputs
from ckptscope.analysis.stats.distance import check_tolerances
from ckptscope.errors import NodeError, UnknownNameError, UsageError, quote_names
from ckptscope.model import Model
from ckptscope.progress import OnProgress
from ckptscope.runtime.backend import open_backend
from ckptscope.runtime.observer import progress_observer


def diff_run(
    a: Model,
    b: Model,
    inputs: Inputs,
    *,
    fetches: Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    device: str = "cpu",
    on_progress: OnProgress | None = None,
) -> RunDiff:
    """Without `rtol` and `atol`, whatever rounding cannot explain is a difference.

    A feed or a fetch may have its name from either model. `on_progress` gets the nodes done and their total.
    """
    check_tolerances(rtol, atol)
    backend = open_backend(device)
    notes = [backend.note] if backend.note else []
    runners = [
        Runner(model, given, fetches, signature_of(model, inputs), backend, inputs.seed)
        for model, given in zip((a, b), given_feeds(a, b, inputs, notes), strict=True)
    ]
    for text in fetches:
        if not any(text in runner.known_fetches for runner in runners):
            raise UnknownNameError(
                f"neither model has a tensor named {text!r}", hint="`ckptscope graph` lists them."
            )
    tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
    with np.errstate(all="ignore"):
        result = _Comparison(runners[0], runners[1], inputs, tolerance, on_progress).in_best_layout()
    return replace(result, notes=[*notes, *result.notes])


class _Comparison:
    def __init__(
        self,
        a: Runner,
        b: Runner,
        inputs: Inputs,
        tolerance: Tolerance | None,
        on_progress: OnProgress | None,
    ) -> None:
        self._a, self._b, self._inputs, self._tolerance = a, b, inputs, tolerance
        self._links = link_inputs(a.inputs, b.inputs)
        if a.inputs and b.inputs and not self._links and not (a.given and b.given):
            ours, theirs = (quote_names(feed.name for feed in runner.inputs) for runner in (a, b))
            raise UsageError(
                f"no input of one model fits an input of the other: {ours} against {theirs}",
                hint="Feed each model its own values, with `feed=`.",
            )
        self._on_progress = on_progress

    def in_best_layout(self) -> RunDiff:
        """Where the declared shapes leave the inputs' layouts open, each is tried until the models agree."""
        ranks = [len(link.a.type.shape or link.b.type.shape or (None,) * 4) for link in self._links]
        layouts: dict[tuple[Permutation, ...], Layout] = {}
        for layout in LAYOUTS:
            layouts.setdefault(
                tuple(link.permutation(rank, layout) for link, rank in zip(self._links, ranks, strict=True)),
                layout,
            )
        results, failures = [], []
        for layout in layouts.values():
            try:
                results.append(self._with_random_inputs(layout))
            except (NodeError, UsageError) as failure:
                failures.append(failure)
            if results and (
                not results[-1].has_fault or any(each.b.weights for each in results[-1].agreeing)
            ):
                return results[-1]
        if not results:
            raise failures[0]
        return results[0]

    def _with_random_inputs(self, layout: Layout) -> RunDiff:
        a, b, inputs = self._a, self._b, self._inputs
        if not inputs.random:
            return self._attempt([], [], layout)
        of_a = {link.a.name: link for link in self._links}
        missing_a = [
            of_a[feed.name].with_sizes_of_both(layout) if feed.name in of_a else feed
            for feed in a.missing
            if feed.name not in of_a or of_a[feed.name].b.name not in b.given
        ]
        missing_b = [feed for feed in b.missing if all(link.b.name != feed.name for link in self._links)]
        known_b = {dim for link in self._links for dim in link.b.type.shape or ()}
        dims = {
            self._dim_in_a(name, layout) if name in known_b else name: size
            for name, size in inputs.dims.items()
        }

        def for_b(random_a: list[RandomInput]) -> RunDiff:
            return with_random_inputs(
                b.model,
                missing_b,
                lambda random_b: self._attempt(random_a, random_b, layout),
                given=b.given,
                dims={},
                seed=inputs.seed,
            )

        return with_random_inputs(a.model, missing_a, for_b, given=a.given, dims=dims, seed=inputs.seed)

    def _dim_in_a(self, name: str, layout: Layout) -> str:
        """What `a` calls the dimension that `b` calls `name`."""
        for link in self._links:
            ours, theirs = link.a.type.shape or (), link.b.type.shape or ()
            if name in theirs and name not in ours and len(ours) == len(theirs):
                return f"{link.a.name}[{link.permutation(len(ours), layout)[theirs.index(name)]}]"
        return name

    def _attempt(self, random_a: list[RandomInput], random_b: list[RandomInput], layout: Layout) -> RunDiff:
        given_a = self._a.given | {item.name: item.value for item in random_a}
        given_b = self._b.given | {item.name: item.value for item in random_b}
        feeds_a, feeds_b, shared = share_feeds(self._links, given_a, given_b, layout)
        progress = progress_observer(self._on_progress, self._a.node_count + self._b.node_count)
        traces = self._a.trace(feeds_a, progress), self._b.trace(feeds_b, progress)
        result = DivergenceSearch(self._a, self._b, *traces, self._tolerance).result(shared)
        return replace(result, random_inputs=random_a + random_b)
