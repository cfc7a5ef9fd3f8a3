"""The order in which steps run, and when each value can be freed.

TensorFlow 1 loops are cycles of `Enter`, `Merge`, `Switch`, `NextIteration` and `Exit`. Without the edges
from `NextIteration` a graph has no cycle, and each loop is one item of the frame around it. So every
frame, like a graph with no loop at all, runs as a plain list.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import TypeAlias

from ckptscope.errors import RunError, quote_names
from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import Family
from ckptscope.model.walk import in_order
from ckptscope.runtime.plan import DISCARD, NOTHING, Frame, Step

Item: TypeAlias = Step | Frame
_Path: TypeAlias = tuple[Frame, ...]


def arrange(steps: list[Step], new_slot: Callable[[], int]) -> list[Item]:
    """Steps in an order that can run, with those of each loop gathered in its frame."""
    forward = (step for step in steps if step.op.family is not Family.NEXT_ITERATION)
    producers = {slot: step for step in forward for slot in (*step.outputs, step.done) if slot != DISCARD}
    needs: dict[Item, list[Item]] = {
        step: [producers[slot] for slot in _reads(step) if slot in producers] for step in steps
    }
    ordered = _sort(needs)
    if not any(step.op.family is Family.ENTER for step in steps):
        return ordered
    return _gather_frames(ordered, needs, new_slot)


def _reads(step: Step) -> tuple[int, ...]:
    return (*step.inputs, *step.controls, *step.captures.values())


def _sort(needs: Mapping[Item, list[Item]]) -> list[Item]:
    """The given order as far as it can run, but with writes last and constants just before their use."""
    items = list(needs)
    number = {item: at for at, item in enumerate(items)}
    earlier = [[number[other] for other in needs[item]] for item in items]
    order = in_order(
        earlier, {at for at, item in enumerate(items) if isinstance(item, Step) and item.op.writes}
    )
    if in_cycle := sorted({*range(len(items))} - {*order}):
        names = quote_names(items[at].name for at in in_cycle)
        raise RunError(
            f"the graph has a cycle that is not a loop, at or before {names}",
            hint="Feed one of the tensors on the cycle.",
        )
    read = {at for others in earlier for at in others}
    placed = (each for at in order if earlier[at] or at not in read for each in (*earlier[at], at))
    return [items[at] for at in dict.fromkeys(placed)]


def _gather_frames(
    ordered: list[Item], needs: Mapping[Item, list[Item]], new_slot: Callable[[], int]
) -> list[Item]:
    frames: dict[tuple[_Path, str], Frame] = {}
    runs_in: dict[Item, _Path] = {}
    leads_to: dict[Item, _Path] = {}
    for step in ordered:
        assert isinstance(step, Step)
        path = runs_in[step] = leads_to[step] = max((leads_to[e] for e in needs[step]), key=len, default=())
        if step.op.family is Family.ENTER:
            name = str(step.attributes.get("frame_name", ""))
            frame = frames.setdefault((path, name), Frame(step.prefix + name))
            leads_to[step] = (*path, frame)
            check_limit("the nesting of loops", len(path) + 1, MAX_NESTING)
            if not step.attributes.get("is_constant") and step.outputs[0] != DISCARD:
                frame.first_only.append(step.outputs[0])
        elif path and step.op.family in (Family.EXIT, Family.NEXT_ITERATION):
            # These write to a slot of their own, as the old value may still be read in this iteration.
            staged = new_slot()
            is_exit = step.op.family is Family.EXIT
            (path[-1].exits if is_exit else path[-1].carried).append((staged, step.outputs[0]))
            step.outputs = (staged,)
            leads_to[step] = path[:-1] if is_exit else path

    levels: dict[Frame | None, dict[Item, list[Item]]] = defaultdict(dict)
    for step in needs:
        chain = (*runs_in[step], step)
        for depth, item in enumerate(chain):
            levels[runs_in[step][depth - 1] if depth else None].setdefault(item, [])
        for earlier in needs[step]:
            other = (*runs_in[earlier], earlier)
            depth = next(
                d for d, pair in enumerate(zip(chain, other, strict=False)) if pair[0] is not pair[1]
            )
            levels[runs_in[step][depth - 1] if depth else None][chain[depth]].append(other[depth])
    for frame in frames.values():
        frame.items = _sort(levels[frame])
    return _sort(levels[None])


def steps_in(items: list[Item]) -> Iterator[Step]:
    for item in items:
        if isinstance(item, Frame):
            yield from steps_in(item.items)
        else:
            yield item


def mark_releases(items: list[Item], keep: Container[int], given: tuple[int, ...] = ()) -> None:
    """Free each value that these items make or are `given`, after the last of them that reads it."""
    owned = set(given)
    last: dict[int, Item] = {}
    for item in items:
        if isinstance(item, Frame):
            mark_releases(item.items, {staged for staged, _ in (*item.carried, *item.exits)})
            owned.update(slot for _, slot in item.exits)
            last.update((slot, item) for step in steps_in(item.items) for slot in _reads(step))
        else:
            owned.update(item.outputs)
            for slot in _reads(item):
                last[slot] = item
    released: dict[Item, list[int]] = defaultdict(list)
    for slot, item in last.items():
        if slot in owned and slot not in keep and slot not in (NOTHING, DISCARD):
            released[item].append(slot)
    for item, slots in released.items():
        item.release = tuple(slots)
