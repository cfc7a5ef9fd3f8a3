"""Which of its results a call's, a branch's or a loop's body has to compute."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ckptscope.model import Family, Graph
from ckptscope.runtime.plan import DISCARD, Step

_MAX_ROUNDS = 8
"""After so many rounds of finding which values a loop must carry, it carries them all."""


def needed_results(
    step: Step, body: Graph, sources_of: Callable[[Iterable[str]], Iterable[str]]
) -> list[str | None]:
    """The body's outputs, with None for each that neither the node's readers nor a later iteration need.

    `sources_of` gives the arguments and captures that the body reads to compute some values.
    """
    if step.op.family not in (Family.CALL, Family.BRANCH) and step.op.carries is None:
        return list(body.outputs)
    own_results = step.op.carries[1] if step.op.carries else 0
    read = (at for at, slot in enumerate(step.outputs) if slot != DISCARD)
    needed = {*range(own_results), *(own_results + at for at in read)}
    carried = _carried(step, body)
    for _ in range(_MAX_ROUNDS):
        results = [value if at in needed else None for at, value in enumerate(body.outputs)]
        sources = sources_of(filter(None, results)) if carried else ()
        fed_back = {carried[value] for value in sources if value in carried}
        if fed_back <= needed:
            return results
        needed |= fed_back
    return list(body.outputs)


def _carried(step: Step, body: Graph) -> dict[str, int]:
    """For each argument that a loop takes from the iteration before, which result that was."""
    scanned = step.attributes.get("num_scan_inputs", 0)
    if step.op.carries is None or not isinstance(scanned, int):
        return {}
    own_arguments, own_results = step.op.carries
    arguments = body.inputs[own_arguments : len(body.inputs) - scanned]
    return dict(zip(arguments, range(own_results, len(body.outputs)), strict=False))
