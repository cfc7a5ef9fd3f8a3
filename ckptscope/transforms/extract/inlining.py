"""Putting a body in place of its call or branch, so that a cut can pass through it."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

from ckptscope.dialects.onnx import ONNX
from ckptscope.errors import UnsupportedError, UsageError, quote_names
from ckptscope.model import AttributeRef, Family, Function, FunctionRef, Graph, Node
from ckptscope.model.graph import Attributes
from ckptscope.model.nesting import Address, Inner, inner_graphs
from ckptscope.model.walk import graphs_within
from ckptscope.transforms.extract.nodes import tf_node

_WRITING = {Family.ASSIGN, Family.UPDATE, Family.OPTIMIZER, Family.TABLE_UPDATE, Family.TABLE_FILL}
_READING = {Family.READ, Family.LOOKUP, Family.CALL, Family.BRANCH, Family.LOOP}


class Opened:
    """A graph whose calls and branches are opened up, as far as cuts have to pass through them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.warnings: list[str] = []
        self._bodies: dict[str, tuple[Inner, str]] = {}
        """By the name of each node that was opened: its body, and what went before its nodes' names."""

    def name_of(self, address: Address) -> str:
        """Its name once it is at the top level. Opening renames nodes, but keeps their order."""
        scopes = [address.scope]
        while scopes[0].caller is not None:
            scopes.insert(0, scopes[0].caller[0])
        body, prefix = scopes[0].graph, ""
        for outer, scope in pairwise(scopes):
            local_name, label = scope.path[-1]
            inner, prefix = self._open(
                prefix + body.nodes[outer.graph.positions[local_name]].name, label, address
            )
            body = inner.graph
        own = address.scope.graph
        if len(scopes) > 1 and (node := own.producers.get(address.local_name)):
            moved = self.graph.by_name[prefix + body.nodes[own.positions[node.name]].name]
            return moved.outputs[node.outputs.index(address.local_name)]
        names = (prefix + address.local_name, address.local_name)
        return next(filter(self.graph.defines, names), address.name)

    def _open(self, name: str, label: str, address: Address) -> tuple[Inner, str]:
        if name in self._bodies:
            if self._bodies[name][0].label != label:
                message = (
                    f"{address.name!r} and another tensor of the cut are in different branches of {name!r}"
                )
                raise UsageError(message, hint="Extract each branch by itself.")
            return self._bodies[name]
        graph, node = self.graph, self.graph.by_name[name]
        inner = next(each for each in inner_graphs(node, graph.functions) if each.label == label)
        if graph.family(node) is Family.BRANCH:
            self.graph = with_branch_inlined(graph, node, inner)
            self.warnings.append(f"the part always takes the {label} of {name!r}, whatever its condition")
        elif inner.function and (graph.family(node) is Family.CALL or not label):
            self.graph = with_call_inlined(graph, node, inner.function)
        else:
            raise UsageError(
                f"{address.name!r} is inside the {node.op} {name!r}, where it has no single value",
                hint=f"Cut at that node's inputs or outputs, such as {quote_names(node.outputs, 2)}.",
            )
        self._bodies[name] = inner, f"{name}/" if inner.function else inner.prefix
        return self._bodies[name]


def with_branch_inlined(graph: Graph, node: Node, taken: Inner) -> Graph:
    """The node gives way to one of its branches."""
    if taken.function is not None:
        types = {key: node.attributes.get(key, ()) for key in ("Tin", "Tout")}
        attributes = {**types, "f": FunctionRef(taken.function.name)}
        call = node._replace(op="StatefulPartitionedCall", inputs=node.inputs[1:], attributes=attributes)
        nodes = tuple(call if each is node else each for each in graph.nodes)
        return with_call_inlined(replace(graph, nodes=nodes), call, taken.function)
    # Its own values keep their names where they can.
    own = {*taken.graph.producers, *taken.graph.initializers}
    used = {
        v
        for each in graphs_within(graph, {})
        if each is not taken.graph
        for v in (*each.producers, *each.initializers)
    }

    def rename(value: str) -> str:
        return taken.prefix + value if value in own and value in used else value

    inner = _renamed(taken.graph, taken.prefix, rename, {})
    spliced = list(_splice_onnx(node._replace(inputs=()), inner))
    empty_lists = {**graph.details.get("empty_lists", {}), **inner.details["empty_lists"]}
    return replace(
        graph,
        nodes=tuple(new for each in graph.nodes for new in (spliced if each is node else [each])),
        initializers={**graph.initializers, **inner.initializers},
        details={**graph.details, "empty_lists": empty_lists},
    )


def with_call_inlined(graph: Graph, call: Node, function: Function) -> Graph:
    body, prefix = function.body, f"{call.name}/"
    given = call.attributes["f"].attributes if graph.family(call) is Family.CALL else call.attributes
    passed = dict(zip(body.inputs, call.inputs, strict=False))

    def rename(value: str) -> str:
        is_omitted = not value or (value in body.inputs and not passed.get(value))
        return "" if is_omitted else prefix + value

    inner = _renamed(body, prefix, rename, {**function.attributes, **given})
    is_onnx = graph.dialect is ONNX
    nodes = list(_splice_onnx(call, inner) if is_onnx else _splice_tensorflow(graph, call, function, inner))
    if clashes := [node.name for node in nodes if node.name != call.name and node.name in graph.by_name]:
        message = f"the call {call.name!r} cannot be opened up: there is another {quote_names(clashes)}"
        raise UnsupportedError(message, hint="Cut at the call's inputs or outputs.")
    empty_lists = {**graph.details.get("empty_lists", {}), **inner.details["empty_lists"]}
    return replace(
        graph,
        nodes=tuple(new for node in graph.nodes for new in (nodes if node is call else [node])),
        types=ChainMap(dict(inner.types), cast("dict[str, Any]", graph.types)),
        opsets={**body.opsets, **graph.opsets},
        details={**graph.details, "empty_lists": empty_lists},
    )


def _renamed(graph: Graph, prefix: str, rename: Callable[[str], str], given: Attributes) -> Graph:
    """With the caller's attributes filled in. Subgraphs nest no deeper than protobuf's parser allows."""
    empty_lists = {(prefix + n, key): kind for (n, key), kind in graph.details.get("empty_lists", {}).items()}

    def attributes(node: Node) -> Iterator[tuple[str, Any]]:
        for key, value in node.attributes.items():
            if isinstance(value, Graph):
                yield key, _renamed(value, prefix, rename, given)
            elif not isinstance(value, AttributeRef):
                yield key, value
            elif given.get(value.name) is not None:
                empty_lists[prefix + node.name, key] = value.kind
                yield key, given[value.name]

    nodes = [
        node._replace(
            name=prefix + node.name,
            inputs=tuple(map(rename, node.inputs)),
            outputs=tuple(map(rename, node.outputs)),
            attributes=dict(attributes(node)),
            control_inputs=tuple(prefix + name for name in node.control_inputs),
        )
        for node in graph.nodes
    ]
    return replace(
        graph,
        nodes=tuple(nodes),
        inputs=tuple(map(rename, graph.inputs)),
        outputs=tuple(map(rename, graph.outputs)),
        initializers={rename(name): tensor for name, tensor in graph.initializers.items()},
        types={rename(name): declared for name, declared in graph.types.items() if rename(name)},
        details={"empty_lists": empty_lists},
    )


def _splice_onnx(call: Node, inner: Graph) -> Iterator[Node]:
    for at, (passed, argument) in enumerate(zip(call.inputs, inner.inputs, strict=False)):
        if passed:
            yield Node(f"{call.name}/input:{at}", "Identity", (passed,), (argument,))
    yield from inner.nodes
    for at, (result, output) in enumerate(zip(inner.outputs, call.outputs, strict=False)):
        if output:
            yield Node(f"{call.name}/output:{at}", "Identity", (result,), (output,))


def _splice_tensorflow(graph: Graph, call: Node, function: Function, inner: Graph) -> Iterator[Node]:
    # TensorFlow makes a function's results wait for all its reads of variables. Where nothing writes,
    # that order means nothing, and it would pull the whole body into every cut.
    within = (node for each in graphs_within(function.body, graph.functions) for node in each.nodes)
    writes = not _WRITING.isdisjoint(map(graph.family, within))
    idle = set() if writes else {node.name for node in inner.nodes if graph.family(node) in _READING}
    for passed, argument in zip(call.inputs, inner.inputs, strict=False):
        node = tf_node(argument.removesuffix(":0"), "Identity", [passed], T=graph.type_of(passed).dtype)
        yield node._replace(control_inputs=call.control_inputs)
    for node in inner.nodes:
        waits_for = tuple(name for name in node.control_inputs if name not in idle)
        yield node._replace(control_inputs=waits_for if node.inputs else waits_for + call.control_inputs)
    types = tuple(graph.type_of(value).dtype for value in call.outputs)
    end = (
        tf_node(call.name, "IdentityN", inner.outputs, len(types), T=types)
        if types
        else Node(call.name, "NoOp")
    )
    effects = (f"{call.name}/{name}" for name in function.control_outputs)
    yield end._replace(control_inputs=tuple(name for name in effects if name not in idle))
