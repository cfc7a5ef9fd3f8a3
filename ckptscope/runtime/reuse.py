"""What a plan can save: memory that nothing will read again, and weights that need not be held."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ckptscope.runtime.dispatch import LOAD
from ckptscope.runtime.plan import Frame, Step
from ckptscope.runtime.stored import can_stream


def mark_reuse(
    items: Sequence[Step | Frame], steps: Sequence[Step], kept: Container[int], *, in_loop: bool
) -> None:
    """`items` are the `steps` in order, with their releases. The `kept` slots are results."""
    readers: dict[int, list[Step]] = {}
    for step in steps:
        for slot in (*step.inputs, *step.captures.values()) if step.captures else step.inputs:
            readers.setdefault(slot, []).append(step)
    fresh = set[int]()
    outside = [item for item in items if isinstance(item, Step)]
    for step in outside:
        op = step.op
        if op.overwrites:  # An earlier reader that is not fresh may have given a view of it.
            last = (at for at, slot in enumerate(step.inputs) if slot in fresh and slot in step.release)
            step.spare = tuple(
                at for at in last if all(each.op.is_fresh for each in readers[step.inputs[at]])
            )
        if op.is_fresh and step.outputs and not step.records:
            fresh.add(step.outputs[0])
        if op.streamed and not in_loop:  # A loop would read it again for each iteration.
            step.streamed = op.positions(op.streamed, len(step.inputs), step.attributes)
    for step in (each for each in outside if each.op is LOAD and not each.records):
        (slot,) = step.outputs
        uses = (
            at in each.streamed
            for each in readers.get(slot, ())
            for at, own in enumerate(each.inputs)
            if own == slot
        )
        is_private = slot not in kept and not any(each.captures for each in readers.get(slot, ()))
        if can_stream(step.attributes["tensor"]) and is_private and all(uses):
            step.attributes["may_stream"] = True
