"""What a plan can save: memory that nothing will read again, and weights that need not be held."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ckptscope.model import Family, Tensor
from ckptscope.runtime.dispatch import LOAD
from ckptscope.runtime.plan import Frame, Step
from ckptscope.runtime.stored import can_stream


def mark_reuse(
    items: Sequence[Step | Frame], steps: Sequence[Step], kept: Container[int], *, in_loop: bool
) -> None:
    """`items` are the `steps` in order, with their releases. The `kept` slots are results."""
    readers: dict[int, list[Step]] = {}
    for step in steps:
        if step.op.forwards:
            step.forwards = len(step.inputs) == len(step.outputs) == 1 and not step.records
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
    for step in (each for each in outside if not each.inputs and not each.records and _is_large(each)):
        (slot,) = step.outputs
        uses = (
            at in each.streamed
            for each in readers.get(slot, ())
            for at, own in enumerate(each.inputs)
            if own == slot
        )
        is_private = slot not in kept and not any(each.captures for each in readers.get(slot, ()))
        step.may_stream = is_private and all(uses)


def _is_large(step: Step) -> bool:
    is_constant = (step.op is LOAD or step.op.family is Family.CONSTANT) and len(step.outputs) == 1
    return is_constant and any(
        isinstance(each, Tensor) and can_stream(each) for each in step.attributes.values()
    )
