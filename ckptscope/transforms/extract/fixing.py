"""Making tensors constants, and dropping the branches that are then never taken."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ckptscope.dialects.onnx import ONNX
from ckptscope.errors import UsageError
from ckptscope.model import Family, Graph, Model, Node, Tensor
from ckptscope.model.facts import Trait
from ckptscope.model.nesting import Address, Scope, inner_graphs
from ckptscope.model.walk import EdgeIndex, origin, prune, reach, reverse
from ckptscope.runtime.fed_types import fed_type
from ckptscope.runtime.feeds import FeedError, convert_feed
from ckptscope.runtime.session import Session, prepare
from ckptscope.transforms.extract.inlining import with_branch_inlined, with_call_inlined
from ckptscope.transforms.extract.nodes import sorted_nodes, tf_constant, tf_node, unused_name


def with_fixed(model: Model, values: Mapping[str, object], outputs: list[str]) -> Graph:
    """The `values` are by their names at the graph's top level."""
    graph = model.require_graph()
    for name, value in values.items():
        graph = _with_constant(graph, name, _as_tensor(model, name, value))
    while (simpler := _Branches(replace(model, graph=graph), [*values], outputs).resolved()) is not None:
        graph = simpler
    for name in (name for name in outputs if not graph.defines(name)):
        raise UsageError(
            f"{name!r} is in a branch that `feed=` never takes", hint="Name a tensor after the branch."
        )
    return graph


def _as_tensor(model: Model, name: str, value: object) -> Tensor:
    address = model.address(name)
    try:
        array = convert_feed(value, fed_type(address), check_shape=name in address.scope.graph.inputs)
    except FeedError as error:
        raise UsageError(
            f"the feed for {name!r} {error}", hint="Give a value of its type and shape."
        ) from None
    if not isinstance(array, np.ndarray):
        raise UsageError(f"{name!r} is no tensor, so it cannot be fixed", hint="Leave it as an input.")
    return Tensor.from_array(name, array)


def _with_constant(graph: Graph, name: str, tensor: Tensor) -> Graph:
    producer, inputs = graph.producers.get(name), tuple(each for each in graph.inputs if each != name)
    if graph.dialect is ONNX:
        spare = unused_name(f"{name}_unused", graph.producers)
        nodes = (n._replace(outputs=tuple(spare if v == name else v for v in n.outputs)) for n in graph.nodes)
        details = {**graph.details, "inputs": tuple(each for each in graph.declared_inputs if each != name)}
        initializers = {**graph.initializers, name: tensor}
        return replace(graph, nodes=tuple(nodes), inputs=inputs, initializers=initializers, details=details)
    if producer is None or len(producer.outputs) > 1:
        raise UsageError(
            f"{name!r} is one of several outputs of its node", hint="Fix a tensor that reads it."
        )
    nodes = (tf_constant(node.name, tensor) if node is producer else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes), inputs=inputs)


class _Branches:
    def __init__(self, model: Model, fixed: list[str], outputs: list[str]) -> None:
        self.graph = graph = model.require_graph()
        self._session, self._known = Session(model), dict[str, int | None]()
        edges = EdgeIndex(graph)
        seeds = [at for at, node in enumerate(graph.nodes) if not {*fixed}.isdisjoint(graph.reads(node))]
        after = (graph.nodes[at] for at in reach(seeds, reverse(edges.reads)))
        self._affected = {*fixed, *(value for node in after for value in node.outputs)}
        self._needed = prune(graph, filter(graph.defines, outputs)).nodes

    def resolved(self) -> Graph | None:
        """With one more call opened or branch chosen; None if there is none."""
        graph = self.graph
        for node in self._needed:
            inners = inner_graphs(node, graph.functions)
            if graph.family(node) is Family.BRANCH and (value := self._value(node.inputs[0])) is not None:
                label = "then_branch" if value else "else_branch"
                by_number = inners[value if 0 <= value < len(inners) else -1]
                return with_branch_inlined(
                    graph, node, next((e for e in inners if e.label == label), by_number)
                )
            function = inners[0].function if inners and inners[0].is_call else None
            if function and any(self._value(each) is not None for each in node.inputs):
                return with_call_inlined(graph, node, function)
        switches = (node for node in self._needed if graph.family(node) is Family.SWITCH)
        taken = {
            n.name: int(bool(value)) for n in switches if (value := self._value(n.inputs[1])) is not None
        }
        return _without_switches(graph, taken) if taken else None

    def _value(self, name: str) -> int | None:
        """Of a single number that follows from the fixed tensors and constants alone."""
        name = _source(self.graph, name)
        if name in self._affected and name not in self._known:
            self._known[name], graph = None, self.graph
            findings = prepare(self._session, [name]).findings
            is_free = any(
                graph.family(node) in (Family.VARIABLE, Family.INPUT)
                or graph.dialect.trait(node) is Trait.VARYING
                or not {*graph.inputs}.isdisjoint(node.outputs)
                for node in findings.nodes
            )
            if not (is_free or findings.missing_feeds or findings.unsupported or findings.looped):
                value = self._session.run(name)
                is_number = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf"
                self._known[name] = (
                    int(value.item() if value.dtype.kind in "iu" else bool(value)) if is_number else None
                )
        return self._known.get(name)


def _source(graph: Graph, name: str) -> str:
    address: Address = origin(Scope(graph), name, (Family.IDENTITY, Family.ENTER, Family.SWITCH))
    return address.local_name


def _without_switches(graph: Graph, taken: Mapping[str, int]) -> Graph:
    """In TensorFlow 1, what reads or waits for the other side of a `Switch` is dead, up to a `Merge`."""
    dead_values = {graph.by_name[name].outputs[1 - side] for name, side in taken.items()}
    dead, count = set[str](), -1
    while count < len(dead):
        count = len(dead)
        for node in (node for node in sorted_nodes(graph) if node.name not in dead):
            forward = (v for v in node.inputs if not _is_back_edge(graph, v))
            test = all if graph.family(node) is Family.MERGE else any
            if test(each in dead_values for each in forward) or not dead.isdisjoint(node.control_inputs):
                dead.add(node.name)
                dead_values.update(node.outputs)
    moved = {f"{name}:1": f"{name}:0" for name in taken}

    def remaining(node: Node) -> Iterator[Node]:
        inputs = [moved.get(each, each) for each in node.inputs if each not in dead_values]
        is_settled = graph.family(node) is Family.MERGE and len(inputs) == 1
        if node.name in taken or is_settled:
            op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
            yield tf_node(node.name, op, inputs[:1], T=node.attributes["T"])._replace(
                control_inputs=node.control_inputs
            )
        else:
            yield node._replace(inputs=tuple(inputs))

    nodes = (new for node in graph.nodes if node.name not in dead for new in remaining(node))
    return replace(graph, nodes=tuple(nodes))


def _is_back_edge(graph: Graph, value: str) -> bool:
    node = graph.producers.get(value)
    return node is not None and graph.family(node) is Family.NEXT_ITERATION
