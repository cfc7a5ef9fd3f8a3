"""From a graph, fetches and feeds to a plan, with everything that stands in its way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import AttributeRef, Family, Function, FunctionRef, Graph, Node, ValueType
from ckptscope.model.graph import input_refs
from ckptscope.model.nesting import Address, Inner, Scope, check_calls, inner_graphs
from ckptscope.model.walk import Cut, prune
from ckptscope.runtime.body_results import needed_results
from ckptscope.runtime.dispatch import CALL, LOAD, STOP, Dispatch
from ckptscope.runtime.ordering import arrange, mark_releases, steps_in
from ckptscope.runtime.plan import DISCARD, NOTHING, Findings, Frame, MissingFeed, Plan, Step, UnsupportedNode
from ckptscope.runtime.regions import is_in_loop, nodes_in_branches
from ckptscope.runtime.reuse import mark_reuse

_FRAME_EDGES = {Family.ENTER, Family.EXIT}
_MAY_BE_DEAD = {*_FRAME_EDGES, Family.SWITCH, Family.MERGE, Family.NEXT_ITERATION}
_BODIES = (Graph, FunctionRef)
_MAX_STEPS = 5_000_000
"""Each call of a function is planned on its own, so a small file could ask for endless steps."""


@dataclass(frozen=True)
class _Setting:
    """What a graph takes from the node that runs it."""

    scope: Scope
    opsets: Mapping[str, int]
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """The values of the enclosing function's attributes."""
    in_loop: bool = False
    in_branch: bool = False


class Planner:
    """Plans one run. What would stop the run is gathered in `findings`, not raised."""

    def __init__(self, graph: Graph, fetches: Iterable[Address] = (), feeds: Iterable[Address] = ()) -> None:
        self.graph = graph
        self.fetches = tuple(fetches)
        self.feeds = tuple(feeds)
        self.findings = Findings()

    def plan(self) -> Plan:
        return _GraphPlanner(self, _Setting(Scope(self.graph), self.graph.opsets)).plan(())

    def plan_function(self, function: Function, attributes: Mapping[str, Any], caller: Step) -> Plan:
        """The plan of a function that an adapter makes while it runs."""
        scope = Scope(function.body, f"{caller.name}/", ((caller.node.name, ""),))
        setting = _Setting(
            scope, {**caller.opsets, **function.body.opsets}, {**function.attributes, **attributes}
        )
        return _GraphPlanner(self, setting).plan(function.body.outputs)


class _GraphPlanner:
    """Plans the top-level graph, or one body."""

    def __init__(self, run: Planner, setting: _Setting) -> None:
        self.run = run
        self.setting = setting
        self.graph = setting.scope.graph
        self.prefix = setting.scope.prefix
        self.is_top = not setting.scope.path
        self.arguments = () if self.is_top else self.graph.inputs
        self.fed = {feed.local_name for feed in run.feeds if feed.scope.path == setting.scope.path}
        here = [fetch for fetch in run.fetches if fetch.scope.path == setting.scope.path]
        self.fetched = dict.fromkeys(fetch.local_name for fetch in here if not fetch.is_node)
        self.targets = [fetch.local_name for fetch in here if fetch.is_node]
        self.slots: dict[str, int] = {}
        self.slot_count = max(NOTHING, DISCARD) + 1
        self.dispatch = Dispatch(run.graph, setting.opsets)
        self.faults: dict[str, str] = {}
        """Why each node that cannot run cannot, by its name."""

    def plan(self, results: Sequence[str | None], control_outputs: Sequence[str] = ()) -> Plan:
        """`results` are the body's outputs, None for each one that is not needed."""
        wanted = [*filter(None, results), *self.fetched]
        cut = self._prune(wanted, control_outputs)
        if self.is_top:
            check_calls(cut.nodes, self.graph.functions)
        self.run.findings.node_count += len(cut.nodes)
        check_limit("the number of nodes to run", self.run.findings.node_count, _MAX_STEPS)
        read = (self.graph.reads(node) for node in cut.nodes if not self.dispatch.must_feed(node))
        for value in dict.fromkeys([*wanted, *(value for values in read for value in values)]):
            self.slots[value] = self._new_slot()

        self._refuse_feeds_in_frames(cut.sources)
        done = self._done_slots(cut.nodes)
        loads, captures = self._sources(cut.sources)
        steps = [*loads, *(step for node in cut.nodes if (step := self._step(node, done)))]
        items = arrange(steps, self._new_slot)
        result_slots = tuple(self.slots[value] if value else NOTHING for value in results)
        arguments = tuple(map(self._output_slot, self.arguments))
        mark_releases(items, set(result_slots), arguments)
        mark_reuse(items, steps, result_slots, in_loop=self.setting.in_loop)
        self._note(steps, items)
        if self.faults:
            self._note_unsupported(wanted, control_outputs, items)
        recorded = {name for step in steps for _, name in step.records}
        return Plan(
            items=items,
            slot_count=self.slot_count,
            arguments=arguments,
            captures=captures,
            feeds={self.prefix + value: self.slots[value] for value in cut.sources if value in self.fed},
            results=result_slots,
            records={self.prefix + v: self.slots[v] for v in self.fetched if self.prefix + v not in recorded},
            has_dead_values=any(step.op.family in _MAY_BE_DEAD for step in steps),
        )

    def _prune(self, wanted: Iterable[str], control_outputs: Sequence[str] = ()) -> Cut:
        targets = [*self.targets, *self._nodes_around_fetches(), *control_outputs]
        targets = [name for name in targets if name in self.graph.by_name]
        return prune(self.graph, wanted, targets=targets, fed=self.fed, is_opaque=self._never_runs)

    def _never_runs(self, node: Node) -> bool:
        return self.dispatch.must_feed(node) or node.name in self.faults

    def sources_of(self, results: Iterable[str]) -> tuple[str, ...]:
        return self._prune([*results, *self.fetched]).sources

    def _nodes_around_fetches(self) -> list[str]:
        depth = len(self.setting.scope.path)
        paths = (fetch.scope.path for fetch in self.run.fetches)
        return [
            path[depth][0] for path in paths if len(path) > depth and path[:depth] == self.setting.scope.path
        ]

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _output_slot(self, value: str) -> int:
        return DISCARD if value in self.fed else self.slots.get(value, DISCARD)

    def _refuse_feeds_in_frames(self, sources: Sequence[str]) -> None:
        """A fed value would stay alive in a TensorFlow 1 loop that has ended. TensorFlow refuses it too."""
        if not self.fed or not any(self.graph.family(node) is Family.ENTER for node in self.graph.nodes):
            return
        for value in sources:
            node = self.graph.producers.get(value)
            if value in self.fed and node and is_in_loop(self.graph, node):
                reason = "a tensor inside a TensorFlow 1 loop cannot be fed"
                self.run.findings.unsupported.append(
                    UnsupportedNode(self.prefix + node.name, node.op, reason)
                )

    def _done_slots(self, nodes: Sequence[Node]) -> dict[str, int]:
        """For each node that another waits for, the slot that tells whether it was dead."""
        control_inputs = {name for node in nodes for name in node.control_inputs}
        done = {}
        for node in nodes:
            if node.name in control_inputs:
                if self.graph.family(node) in _FRAME_EDGES and node.outputs:
                    done[node.name] = self.slots.setdefault(node.outputs[0], self._new_slot())
                else:
                    done[node.name] = self._new_slot()
        return done

    def _sources(self, values: Sequence[str]) -> tuple[list[Step], dict[str, int]]:
        """The steps that load initializers, and the slots of captured values."""
        loads, captures, arguments = [], {}, set(self.arguments)
        for value in values:
            if value in self.fed or value in arguments:
                continue
            if value in self.graph.initializers:
                node = Node(value, "Initializer", outputs=(value,))
                attributes = {"tensor": self.graph.initializers[value]}
                step = Step(node, LOAD, self.prefix, {}, attributes, (), (self.slots[value],), is_node=False)
                step.records = self._records(node)
                loads.append(step)
            elif self.is_top:
                self._miss(value, None)
            else:
                captures[value] = self.slots[value]
        return loads, captures

    def _miss(self, value: str, op: str | None) -> None:
        missing = MissingFeed(self.prefix + value, self.graph.types.get(value) or ValueType(), op)
        self.run.findings.missing_feeds.append(missing)

    def _records(self, node: Node) -> tuple[tuple[int, str], ...]:
        if self.fetched.keys().isdisjoint(node.outputs):
            return ()
        fetched = (pair for pair in enumerate(node.outputs) if pair[1] in self.fetched)
        return tuple((at, self.prefix + value) for at, value in fetched if value not in self.fed)

    def _step(self, node: Node, done: Mapping[str, int]) -> Step | None:
        op = self.dispatch.op(node)
        outputs = tuple(map(self._output_slot, node.outputs))
        if op is not None and op.must_feed:
            for value, slot in zip(node.outputs, outputs, strict=True):
                if slot != DISCARD:
                    self._miss(value, None if self.graph.family(node) is Family.INPUT else node.op)
            if node.name in self.targets:
                self.faults[node.name] = "it is never run, as its results come from outside the graph"
            return None
        inputs = [self.slots[value] if value else NOTHING for value in node.inputs]
        while inputs and inputs[-1] == NOTHING:
            inputs.pop()
        step = Step(node, op or STOP, self.prefix, self.setting.opsets, {}, tuple(inputs), outputs)
        step.types = self.graph.types
        if faults := self._bind(step) if op else [self.dispatch.why_unsupported(node)]:
            self.faults[node.name] = "; ".join(faults)
            step.op = replace(STOP, family=step.op.family)
        if done:
            step.controls = tuple(done[name] for name in node.control_inputs if name in done)
            step.done = DISCARD if step.op.family in _FRAME_EDGES else done.get(node.name, DISCARD)
        step.records = self._records(node)
        return step

    def _bind(self, step: Step) -> list[str]:
        """Give the step its attributes and bodies. Returns what is wrong with them."""
        op, count, attributes = step.op, len(step.inputs), self._attributes(step.node)
        step.attributes, faults = op.bind({"body": None} if op is CALL else attributes, count)
        step.host = op.positions(op.host, count, step.attributes)
        step.cells = op.positions(op.cells, count, step.attributes)
        if op.names_arguments:
            step.host += tuple(r.position for r in input_refs(tuple(attributes.values())) if r.is_number)
        return faults + self._plan_bodies(step, attributes)

    def _attributes(self, node: Node) -> Mapping[str, Any]:
        """A node's attributes, with those that refer to the enclosing function's filled in."""
        if self.is_top:
            return node.attributes
        values = ((name, self._bound(value)) for name, value in node.attributes.items())
        return {name: value for name, value in values if value is not None}

    def _bound(self, value: Any) -> Any:
        return self.setting.bindings.get(value.name) if isinstance(value, AttributeRef) else value

    def _plan_bodies(self, step: Step, attributes: Mapping[str, Any]) -> list[str]:
        """Move the step's graph and function attributes to `step.bodies`. Returns what is wrong with them."""
        functions = self.run.graph.functions
        if step.op is CALL:
            (inner,) = inner_graphs(step.node, functions)
            del step.attributes["body"]
            step.bodies["body"] = self._plan_body(step, inner, attributes)
            return self._capture(step, [step.bodies["body"]])
        plans: list[Any] = []
        for name, value in list(step.attributes.items()):
            items = value if isinstance(value, tuple) else (value,)
            if not items or not isinstance(items[0], _BODIES):
                continue
            inners = inner_graphs(step.node._replace(attributes={name: value}), functions)
            if len(inners) < len(items):
                return [f"the function that {name!r} names is not in the model"]
            planned = [
                self._plan_body(step, inner, _given(item)) for inner, item in zip(inners, items, strict=True)
            ]
            step.bodies[name] = tuple(planned) if isinstance(value, tuple) else planned[0]
            del step.attributes[name]
            plans += planned
        return self._capture(step, plans) if plans else []

    def _plan_body(self, step: Step, inner: Inner, given: Mapping[str, Any]) -> Plan:
        scope = self.setting.scope.enter(step.node, inner)
        check_limit("the nesting of calls and subgraphs", len(scope.path), MAX_NESTING, where=step.node.name)
        setting = replace(
            self.setting,
            scope=scope,
            in_loop=self.setting.in_loop or step.op.family is Family.LOOP,
            in_branch=self.setting.in_branch or step.op.family is Family.BRANCH,
        )
        if (function := inner.function) is not None:
            bindings = {**function.attributes, **{name: self._bound(value) for name, value in given.items()}}
            setting = replace(setting, bindings=bindings, opsets={**setting.opsets, **function.body.opsets})
        planner = _GraphPlanner(self.run, setting)
        results = needed_results(step, inner.graph, planner.sources_of)
        return planner.plan(results, function.control_outputs if function else ())

    def _capture(self, step: Step, plans: Sequence[Any]) -> list[str]:
        names = [name for plan in plans for name in plan.captures]
        visible = set(self.graph.reads(step.node)) if names and step.op is not CALL else set()
        step.captures = {name: self.slots[name] for name in names if name in visible}
        return [f"its body reads {name!r}, which nothing makes" for name in names if name not in visible]

    def _note(self, steps: list[Step], items: list[Step | Frame]) -> None:
        findings = self.run.findings
        findings.uses_tables |= any(step.op.uses_tables for step in steps)
        if self.setting.in_loop:
            findings.looped.update(self.prefix + value for value in self.fetched)
        for frame in (item for item in items if isinstance(item, Frame)):
            leaving = {staged for staged, _ in frame.exits}
            for step in steps_in(frame.items):
                if not leaving.intersection(step.outputs):
                    findings.looped.update(name for _, name in step.records)
                    inside = (fetch.name for fetch in self.run.fetches if step.bodies)
                    findings.looped.update(name for name in inside if name.startswith(f"{step.name}/"))
        if self.is_top:
            findings.nodes = [step.node for step in steps if step.is_node]
            for step in steps:
                if step.op.initializes and step.node.inputs:
                    findings.initialized.add(step.node.inputs[0])

    def _note_unsupported(
        self, wanted: Sequence[str], control_outputs: Sequence[str], items: list[Step | Frame]
    ) -> None:
        """Of several in a row, only the last one's outputs have to be fed."""
        after = (node for node in self._prune(wanted, control_outputs).nodes if not self._never_runs(node))
        needed = {*wanted, *(value for node in after for value in self.graph.reads(node))} - self.fed
        in_branches = nodes_in_branches(steps_in(items))
        for name, reason in self.faults.items():
            node = self.graph.by_name[name]
            instead = tuple(self.prefix + value for value in node.outputs if value in needed)
            in_branch = self.setting.in_branch or name in in_branches
            self.run.findings.unsupported.append(
                UnsupportedNode(self.prefix + name, node.qualified_op, reason, instead, in_branch)
            )


def _given(attribute: Graph | FunctionRef) -> Mapping[str, Any]:
    return attribute.attributes if isinstance(attribute, FunctionRef) else {}
