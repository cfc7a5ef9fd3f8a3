"""Making a TensorFlow graph read values where it read variables.

A variable flows through a graph as a handle or a reference. Each op that it reaches, in any function,
gives way to its counterpart for plain values. A variable that reaches an op with none stays `unfrozen`.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import (
    DType,
    Family,
    Function,
    FunctionKey,
    FunctionRef,
    Graph,
    Node,
    Shape,
    Tensor,
    ValueType,
)
from ckptscope.model.dtypes import DTYPES
from ckptscope.transforms.extract.nodes import sorted_nodes, tf_constant, tf_node, unused_name

_MAX_FUNCTIONS = 100_000


class Frozen(NamedTuple):
    """A variable whose values now flow in its place."""

    name: str
    dtype: DType
    is_resource: bool


_Flow: TypeAlias = tuple[Frozen | None, ...]
"""For each of a node's inputs or outputs, the variable that it carried."""


class Freezer:
    def __init__(self, functions: Mapping[FunctionKey, Function]) -> None:
        self.functions: dict[FunctionKey, Function] = {}
        """The functions that the frozen graphs use: a copy for each set of variables passed to one."""
        self.unfrozen: set[str] = set()
        """With any name in here, the results are of no use: freeze again without these."""
        self._stored = functions
        self._copies: dict[tuple[str, _Flow], tuple[str, _Flow]] = {}
        self._names: set[str] = set()
        self._depth = 0

    def freeze(self, graph: Graph, sources: Mapping[str, Frozen]) -> Graph:
        """`graph`, given that the values `sources` are no longer variables."""
        return self._graph(graph, dict(sources))

    def _graph(self, graph: Graph, carried: dict[str, Frozen]) -> Graph:
        replacements = {}
        for node in sorted_nodes(graph):
            replacements[node.name], results = self._node(node, tuple(map(carried.get, node.inputs)), graph)
            carried.update((value, each) for value, each in zip(node.outputs, results, strict=False) if each)
        types = {value: ValueType(each.dtype) for value, each in carried.items()}
        nodes = tuple(replacement for node in graph.nodes for replacement in replacements[node.name])
        return replace(graph, nodes=nodes, types=ChainMap(types, cast("dict[str, Any]", graph.types)))

    def _node(self, node: Node, flow: _Flow, graph: Graph) -> tuple[list[Node], _Flow]:
        # A reference that is passed to a function is read there and then.
        handles = tuple(each if each and each.is_resource else None for each in flow)
        if node.function_key in self._stored:
            name, results = self._function(node.op, handles)
            return [node._replace(op=name)], results
        facts = graph.dialect.facts(node)
        if facts.family in (Family.CALL, Family.BRANCH, Family.LOOP):
            return self._control(node, facts.family, handles)
        if node.op == "IdentityN":
            return [_with(node, T=_retyped(node.attributes.get("T", ()), handles))], handles
        if flow and (first := flow[0]):
            op = node.op if first.is_resource else node.op.removeprefix("Ref")
            if facts.family in (Family.IDENTITY, Family.SWITCH, Family.ENTER) and (
                first.is_resource or op != node.op
            ):
                return [_with(node._replace(op=op), T=first.dtype)], (first,) * len(node.outputs)
            if replacement := _reading_nodes(node, first.dtype, graph):
                return replacement, ()
        self._exclude(handles)
        needs_all = facts.family is Family.OPTIMIZER or node.op.startswith("Ref")
        self._exclude(flow if needs_all else [each for at, each in enumerate(flow) if at in facts.writes])
        return [self._with_functions(node, ())[0]], ()

    def _control(self, node: Node, family: Family, handles: _Flow) -> tuple[list[Node], _Flow]:
        arguments = handles[1:] if family is Family.BRANCH else handles
        node, returned = self._with_functions(node, arguments)
        if family is Family.LOOP:
            flows = [arguments, *returned.get("body", ())]
        else:
            flows = [flow for each in returned.values() for flow in each]
        for candidates in zip(*flows, strict=False):
            if len(set(candidates)) > 1:  # Which variable comes out depends on the run.
                self._exclude(candidates)
        results = flows[0] if flows else ()
        stored = node.attributes
        changes: dict[str, Any] = {k: _retyped(stored[k], arguments) for k in ("T", "Tin") if k in stored}
        if "Tout" in stored:
            changes["Tout"] = _retyped(stored["Tout"], results)
        if "output_shapes" in stored:  # A handle's shape is that of a scalar.
            shapes = zip(stored["output_shapes"], results, strict=False)
            changes["output_shapes"] = tuple(Shape(None) if each else shape for shape, each in shapes)
        return [_with(node, **changes)], results

    def _with_functions(self, node: Node, arguments: _Flow) -> tuple[Node, dict[str, list[_Flow]]]:
        """`node`, naming the copies of its functions; and by attribute, what each of them returns."""
        changes: dict[str, Any] = {}
        returned = {}
        for key, value in node.attributes.items():
            references = value if isinstance(value, tuple) else (value,)
            if references and isinstance(references[0], FunctionRef) and not key.startswith("_"):
                copies = [self._function(reference.name, arguments) for reference in references]
                named = tuple(replace(r, name=name) for r, (name, _) in zip(references, copies, strict=True))
                changes[key] = named if isinstance(value, tuple) else named[0]
                returned[key] = [results for _, results in copies]
        return _with(node, **changes), returned

    def _function(self, name: str, arguments: _Flow) -> tuple[str, _Flow]:
        """The name of the function's copy for these arguments, and what its results carry."""
        function = self._stored.get(("", name, ""))
        if function is None:  # An op may stand for a function.
            self._exclude(arguments)
            return name, ()
        key = name, arguments if any(arguments) else ()
        if key not in self._copies:
            check_limit("the nesting of calls", self._depth, MAX_NESTING)
            check_limit("the number of functions", len(self._copies), _MAX_FUNCTIONS)
            copy = f"{name}_frozen_{len(self._copies)}" if name in self._names else name
            self._names.add(name)
            self._copies[key] = copy, ()  # For a call to itself.
            carried = {v: each for v, each in zip(function.body.inputs, arguments, strict=False) if each}
            self._depth += 1
            body = self._graph(function.body, carried)
            self._depth -= 1
            self.functions["", copy, ""] = replace(function, name=copy, body=body)
            self._copies[key] = copy, tuple(map(carried.get, body.outputs))
        return self._copies[key]

    def _exclude(self, flow: Sequence[Frozen | None]) -> None:
        self.unfrozen.update(each.name for each in flow if each)


def _with(node: Node, **changes: Any) -> Node:
    return node._replace(attributes={**node.attributes, **changes}) if changes else node


def _retyped(types: Sequence[DType], flow: _Flow) -> tuple[DType, ...]:
    padded = (*flow, *[None] * len(types))
    return tuple(each.dtype if each else dtype for dtype, each in zip(types, padded, strict=False))


def _reading_nodes(node: Node, dtype: DType, graph: Graph) -> list[Node]:
    """The nodes that do for values what `node` does for a variable; none if it does more than read."""
    stored = node.attributes
    producer = graph.producers.get(node.inputs[0])
    # A constant belongs to the loop of what it waits for.
    in_same_loop = (producer.name,) if producer else ()

    def replacement(op: str, *inputs: str, **attributes: Any) -> Node:
        return node._replace(op=op, inputs=inputs, attributes=attributes)

    match node.op:
        case "ReadVariableOp":
            return [replacement("Identity", *node.inputs, T=dtype)]
        case "VariableShape":
            return [
                replacement("Shape", *node.inputs, T=dtype, out_type=stored.get("out_type", DTYPES["int32"]))
            ]
        case "ResourceGatherNd":
            return [replacement("GatherNd", *node.inputs, Tparams=dtype, Tindices=stored["Tindices"])]
        case "ResourceGather" if (batch_dims := stored.get("batch_dims", 0)) >= 0:
            name = unused_name(f"{node.name}/axis", graph.by_name)
            axis = tf_constant(name, Tensor.from_array(name, np.int32(batch_dims)))
            types = {"Tparams": dtype, "Tindices": stored["Tindices"], "Taxis": DTYPES["int32"]}
            batch = {"batch_dims": batch_dims} if batch_dims else {}
            gather = replacement("GatherV2", *node.inputs, *axis.outputs, **types, **batch)
            return [axis._replace(control_inputs=in_same_loop), gather]
        case "VarIsInitializedOp" | "IsVariableInitialized":
            true = tf_constant(node.name, Tensor.from_array(node.name, True))
            return [true._replace(control_inputs=node.control_inputs + in_same_loop)]
        case "DisableCopyOnRead":
            return [tf_node(node.name, "NoOp", count=0)._replace(control_inputs=node.control_inputs)]
    return []
