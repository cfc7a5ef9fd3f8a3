"""Running a plan. Bodies of calls, branches and loops come back to the same scheduler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any

from ckptscope.errors import CkptscopeError, LimitError, NodeError
from ckptscope.model import Family, Function
from ckptscope.runtime.arrays import DEAD, OpError, Value, describe
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.invocation import invoke
from ckptscope.runtime.observer import NodeEvent, Observer
from ckptscope.runtime.plan import DISCARD, Frame, Plan, Step
from ckptscope.runtime.planner import Planner
from ckptscope.runtime.state import Cell, SessionState


@dataclass
class Run:
    """One execution of a plan."""

    state: SessionState
    feeds: Mapping[str, Value]
    observer: Observer | None = None
    fetched: dict[str, list[Value]] = field(default_factory=lambda: defaultdict(list))
    """Each value that a fetched name took: none in a branch that was not taken, many in a loop."""
    _observer_failed: bool = False

    def execute(self, plan: Plan, captured: Mapping[str, Value], *arguments: Value) -> tuple[Value, ...]:
        if len(arguments) > len(plan.arguments):
            raise OpError(f"its body takes {len(plan.arguments)} inputs, not {len(arguments)}")
        slots: list[Value] = [None] * plan.slot_count
        for slot, value in zip(plan.arguments, arguments, strict=False):
            slots[slot] = value
        for name, slot in plan.captures.items():
            slots[slot] = captured[name]
        for name, slot in plan.feeds.items():
            slots[slot] = self.feeds[name]
        for name, slot in plan.records.items():
            self._record(name, slots[slot])
        self._run_items(plan.items, slots, plan.has_dead_values)
        return tuple([slots[slot] for slot in plan.results])

    def expansion(self, step: Step, function: Function, attributes: Mapping[str, Any]) -> Body:
        if function not in step.cache:
            planner = Planner(self.state.model.require_graph())
            plan = planner.plan_function(function, attributes, step)
            for each in planner.findings.unsupported:
                raise OpError(f"its definition needs {each.op}, but {each.reason}")
            step.cache[function] = plan
        return partial(replace(self, observer=None).execute, step.cache[function], {})

    def check_iterations(self, loop: str, count: int) -> None:
        if count >= self.state.max_iterations:
            raise LimitError(
                f"the loop has not ended after {self.state.max_iterations:,} iterations",
                where=f"loop {loop!r}",
                hint="If it is meant to run for longer, raise the limit with `max_iterations=`.",
            )

    def _run_items(self, items: Sequence[Step | Frame], slots: list[Value], may_be_dead: bool) -> None:
        is_watched = self.observer is not None or self.state.simulation is not None
        for item in items:
            if isinstance(item, Frame):
                self._run_frame(item, slots)
            elif may_be_dead and _is_dead(item, slots):
                for slot in (*item.outputs, item.done):
                    slots[slot] = DEAD
            elif item.forwards and not is_watched:
                slots[item.done], slots[item.outputs[0]] = None, slots[item.inputs[0]]
            else:
                self._run_step(item, slots)
            slots[DISCARD] = None
            for slot in item.release:
                slots[slot] = None

    def _run_frame(self, frame: Frame, slots: list[Value]) -> None:
        for _, slot in (*frame.carried, *frame.exits):
            slots[slot] = DEAD
        iterations = 0
        while True:
            self._run_items(frame.items, slots, True)
            for staged, slot in frame.exits:
                if slots[staged] is not DEAD:
                    slots[slot] = slots[staged]
            if all(slots[staged] is DEAD for staged, _ in frame.carried):
                return
            self.check_iterations(frame.name, iterations)
            iterations += 1
            for staged, slot in frame.carried:
                slots[slot] = slots[staged]
            for slot in frame.first_only:
                slots[slot] = DEAD

    def _run_step(self, step: Step, slots: list[Value]) -> None:
        inputs = [slots[slot] for slot in step.inputs]
        attributes = self._with_bodies(step, slots) if step.bodies else step.attributes
        before = _variables_now(step, inputs) if step.cells and self.observer is not None else {}
        started, simulation, context = 0.0, self.state.simulation, OpContext(self, step)
        if self.observer is not None:
            started, context.stages = perf_counter(), []
        try:
            inputs = inputs if simulation is None else simulation.inputs(step, inputs)
            outputs = invoke(step, context, inputs, attributes)
            outputs = outputs if simulation is None else simulation.outputs(step, outputs)
        except CkptscopeError:
            raise
        except Exception as error:
            if self._observer_failed:
                raise
            raise self._failure(step, inputs, error) from error
        if self.observer is not None and step.is_node:
            backend = self.state.backend
            backend.synchronize()
            seconds = perf_counter() - started
            updated = [inputs[at] for at in before if step.op.writes]
            inputs = [before.get(at, value) for at, value in enumerate(inputs)] if before else inputs
            event = NodeEvent(
                step.node,
                step.prefix,
                inputs,
                outputs,
                seconds,
                bool(step.bodies),
                backend,
                updated,
                step.types,
                context.stages or (),
            )
            self._observer_failed = True  # So that a node around this one does not take the blame.
            self.observer(event)
            self._observer_failed = False
        slots[step.done] = None
        for slot, value in zip(step.outputs, outputs, strict=True):
            slots[slot] = value
        for at, name in step.records:
            self._record(name, outputs[at])

    def _with_bodies(self, step: Step, slots: list[Value]) -> dict[str, Any]:
        captured = {name: slots[slot] for name, slot in step.captures.items()}
        attributes = dict(step.attributes)
        for name, plans in step.bodies.items():
            if isinstance(plans, tuple):
                attributes[name] = tuple(partial(self.execute, plan, captured) for plan in plans)
            else:
                attributes[name] = partial(self.execute, plans, captured)
        return attributes

    def _record(self, name: str, value: Value) -> None:
        if value is not DEAD:
            self.fetched[name].append(value.read() if isinstance(value, Cell) else value)

    def _failure(self, step: Step, inputs: list[Value], error: Exception) -> CkptscopeError:
        where = f"node {step.name!r} ({step.node.qualified_op})"
        given = ", ".join(describe(value) for value in inputs[:12] if value is not DEAD) or "none"
        if isinstance(error, MemoryError):
            asked = f" ({str(error).strip()})" if str(error) else ""  # It has the size, shape and type.
            return self.state.backend.out_of_memory(f"{asked}; its inputs are {given}", where)
        reason = str(error).strip() or type(error).__name__
        return NodeError(
            f"{reason}; its inputs are {given}",
            where=where,
            hint="Check the shapes and values of the feeds.",
        )


def _variables_now(step: Step, inputs: list[Value]) -> dict[int, Value]:
    """By position, what the variables that the step may change hold; None for one that is unset."""
    cells = ((at, inputs[at]) for at in step.cells if isinstance(inputs[at], Cell))
    return {at: cell.read() if cell.has_value else None for at, cell in cells}


def _is_dead(step: Step, slots: list[Value]) -> bool:
    for slot in step.inputs + step.controls:  # Most of a loop's steps take less time than a generator does.
        if slots[slot] is DEAD:
            break
    else:
        return False
    family = step.op.family
    if family is Family.MERGE:
        return all(slots[slot] is DEAD for slot in step.inputs)
    return family is not Family.CONTROL_TRIGGER
