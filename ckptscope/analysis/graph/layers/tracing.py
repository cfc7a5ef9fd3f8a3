"""The nodes that an input's values pass through, with calls inlined, and without casts and reshapes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptscope.analysis.graph.layers.measuring import Measures
from ckptscope.model import Family, Graph, Node
from ckptscope.model.facts import Trait
from ckptscope.model.nesting import Inner, Scope, inner_graphs
from ckptscope.model.walk import EdgeIndex, in_order, prune

_BY_SHAPE = (Family.SHAPE, Family.FILL)
_FORWARDING = {
    *(Family.IDENTITY, Family.READ, Family.CAST, Family.QUANTIZE, Family.DEQUANTIZE, Family.DROPOUT),
    *(Family.SWITCH, Family.MERGE, Family.ENTER, Family.EXIT, Family.NEXT_ITERATION),
}
_REARRANGING = {Family.RESHAPE, Family.TRANSPOSE, Family.SLICE, Family.PAD, Family.REPEAT}


@dataclass(eq=False)
class Step:
    """A node, an input or a whole loop."""

    name: str
    op: str
    family: Family
    output: str
    sources: dict[Step, None] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)
    """By the names of their values."""
    macs: int = 0
    trait: Trait | None = None


class _Origin(NamedTuple):
    """What a value is made of. One with no steps is the same for every input."""

    steps: tuple[Step, ...] = ()
    weights: frozenset[str] = frozenset()
    frame: str | None = None
    """The TensorFlow 1 loop that it is in."""
    depth: int = 0


def _joined(origins: Sequence[_Origin]) -> _Origin:
    steps = tuple(dict.fromkeys(step for each in origins for step in each.steps))
    deepest = max(origins, key=lambda each: each.depth, default=_Origin())
    return deepest._replace(steps=steps, weights=frozenset().union(*(each.weights for each in origins)))


class StepTracer:
    def __init__(self, graph: Graph, measures: Measures, weights: Iterable[str]) -> None:
        self._graph, self._measures, self._weights = graph, measures, {*weights}
        self._ran = sorted(measures.macs)
        self._frames: dict[str, Step] = {}
        self._inputs: dict[str, _Origin] = {}
        self.steps: list[Step] = []
        self.has_branches = False

    def trace(self, outputs: Sequence[str]) -> list[Step]:
        """Those that give the outputs. A scalar input, such as a dropout's rate, counts as a setting."""
        names = dict.fromkeys(feed.name for feed in self._measures.inputs)
        sizes = self._measures.sizes
        wide = [name for name in names if name not in sizes or sizes[name].shape] or names
        for name in names:
            steps = [Step(name, "Input", Family.INPUT, name)] * (name in wide)
            self._inputs[name] = _Origin(tuple(steps))
            self.steps += steps
        return list(_joined(self._body(Scope(self._graph), {}, outputs)).steps)

    def _body(self, scope: Scope, given: Mapping[str, _Origin], outputs: Sequence[str]) -> list[_Origin]:
        graph, prefix, known = scope.graph, scope.prefix, dict(given)

        def origin(value: str) -> _Origin:
            name = prefix + value
            if name in self._weights:
                return _Origin(weights=frozenset([name]))
            return self._inputs.get(name) or known.get(value) or _Origin()

        fed = {name.removeprefix(prefix) for name in self._inputs if name.startswith(prefix)}
        needed = {node.name for node in prune(graph, outputs, fed=fed).nodes}
        back = {at for at, node in enumerate(graph.nodes) if graph.family(node) is Family.NEXT_ITERATION}
        reads = [[at for at in each if at not in back] for each in EdgeIndex(graph).reads]
        for node in (graph.nodes[at] for at in in_order(reads)):
            if node.name in needed and (self._measures.failure or prefix + node.name in self._measures.macs):
                read = {value: origin(value) for value in graph.reads(node)}
                known.update(zip(node.outputs, self._node(scope, node, read), strict=False))
        return list(map(origin, outputs))

    def _node(self, scope: Scope, node: Node, read: Mapping[str, _Origin]) -> list[_Origin]:
        graph, name, count = scope.graph, scope.prefix + node.name, len(node.outputs)
        facts, inputs = graph.dialect.facts(node), [read.get(value) or _Origin() for value in node.inputs]
        family, whole = facts.family, _joined([*read.values()])
        trait = graph.dialect.trait(node)
        is_packing = trait in (Trait.PACKING, Trait.STEPS)
        inners = inner_graphs(node, self._graph.functions)
        if family in (Family.BRANCH, Family.SWITCH) and whole.frame is None and whole.steps:
            self.has_branches = True
        if inner := self._inlined(scope, family, inners):
            arguments = inputs[1:] if family is Family.BRANCH else inputs
            given = {**read, **dict(zip(inner.graph.inputs, arguments, strict=False))}
            return self._body(scope.enter(node, inner), given, inner.graph.outputs)
        if trait is Trait.TUPLE:
            return inputs
        if family is Family.ENTER:
            frame = whole.frame or scope.prefix + str(node.attributes.get("frame_name"))
            return [whole._replace(frame=frame, depth=whole.depth + 1)]
        if whole.frame is not None:
            return [self._in_frame(name, family, whole)] * count
        if family in _BY_SHAPE or trait is Trait.MASK:
            return [_Origin()] * count
        if not whole.steps:
            return [whole] * count
        is_slice = family is Family.LOOKUP and not any(
            each.steps for at, each in enumerate(inputs) if facts.operand(at) == "indices"
        )
        only_rearranges = (family in _REARRANGING or is_slice) and not self._has_own_layers(node)
        if is_packing or family in _FORWARDING:
            self._reshape(whole.steps, trait, scope.prefix + node.outputs[0] if node.outputs else "")
        if family is Family.MERGE or is_packing:
            return [inputs[0] if trait is Trait.STEPS else whole] * count
        if (family in _FORWARDING or only_rearranges) and inputs:
            if family is Family.QUANTIZE:  # Any further outputs are its scale and zero point.
                return [inputs[0], *[_Origin()] * (count - 1)]
            return [whole if family is Family.DEQUANTIZE else inputs[0]] * count
        macs = self._measures.macs[name] + sum(
            self._macs_within(scope.prefix + each.prefix) for each in inners
        )
        held = {
            name for each in inners for name in self._weights if name.startswith(scope.prefix + each.prefix)
        }
        made = [
            scope.prefix + value
            for value in node.outputs
            if value in graph.consumers or value in graph.outputs
        ]
        sizes = self._measures.sizes
        output = max(
            made, key=lambda each: sizes[each].nbytes if each in sizes and inners else 0, default=None
        )
        output = output or scope.prefix + (node.outputs[0] if node.outputs else node.name)
        step = Step(
            name, node.op, family, output, dict.fromkeys(whole.steps), {*whole.weights, *held}, macs, trait
        )
        self.steps.append(step)
        return [_Origin((step,))] * count

    def _reshape(self, steps: Sequence[Step], trait: Trait | None, value: str) -> None:
        """A loop's result is a list until it is stacked, and a wrapped layer sees steps as its batch."""
        sizes = self._measures.sizes
        for step in steps[:1] if value in sizes else ():
            is_larger = step.output not in sizes or sizes[value].nbytes > sizes[step.output].nbytes
            is_unfolded = trait is Trait.STEPS and step.name.startswith(f"{value}/")
            if is_unfolded or (step.family is Family.LOOP and is_larger):
                step.output = value

    def _has_own_layers(self, node: Node) -> bool:
        """Keras's users wrote each `Flatten` themselves."""
        return self._graph.dialect.nodes_are_layers and not node.domain

    def _inlined(self, scope: Scope, family: Family, inners: Sequence[Inner]) -> Inner | None:
        """A call's function, or the branch that is taken."""
        if family is Family.BRANCH and not self._measures.failure:
            return next((each for each in inners if self._ran_within(scope.prefix + each.prefix)), None)
        return next((each for each in inners if each.is_call), None)

    def _ran_within(self, prefix: str) -> list[str]:
        return self._ran[bisect_left(self._ran, prefix) : bisect_left(self._ran, prefix + "\U0010ffff")]

    def _macs_within(self, prefix: str) -> int:
        return sum(self._measures.macs[name] for name in self._ran_within(prefix))

    def _in_frame(self, name: str, family: Family, whole: _Origin) -> _Origin:
        """All nodes of a loop are one step."""
        assert whole.frame is not None
        if whole.frame not in self._frames:
            self._frames[whole.frame] = Step(
                whole.frame.removesuffix("/while_context"), "loop", Family.LOOP, ""
            )
            self.steps.append(self._frames[whole.frame])
        loop = self._frames[whole.frame]
        loop.sources |= {step: None for step in whole.steps if step is not loop}
        loop.weights |= whole.weights
        loop.macs += self._measures.macs[name]
        if family is Family.EXIT and whole.depth == 1:
            loop.output = f"{name}:0" if f"{name}:0" in self._measures.sizes else loop.output
            return _Origin((loop,))
        return _Origin((loop,), frame=whole.frame, depth=whole.depth - (family is Family.EXIT))
