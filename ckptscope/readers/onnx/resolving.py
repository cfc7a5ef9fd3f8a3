"""Whether onnxruntime would load a graph: its nodes in any order, each checked and inferred on its own.

ONNX's inference of a whole model will not do. It stops at a stale shape, and is silent after an unknown op.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager, nullcontext, suppress

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    defs,
    helper,
    inliner,
    shape_inference,
)

from ckptscope.model.walk import in_order
from ckptscope.readers.onnx.runtime_ops import RuntimeOp, runtime_op

FAILURES = (checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError)
_LATEST = 1 << 30
_MAX_SHAPE_SIZE = 1 << 10
_CONFLICTS = ("unsupported type", "inconsistent type", "type mismatch", "elem type differs", "differ in rank")
_Types = ChainMap[str, TypeProto]
"""An empty type is one that could not be inferred."""


class RefusalError(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Resolver:
    def __init__(self, model: ModelProto) -> None:
        self._repeated = repeated_node_name(model.graph)  # Inlining would hide it.
        self._model = model = _inlined(model) if model.functions else model
        self._opsets = {_domain(each.domain): each.version for each in model.opset_import}
        self._functions = {(each.domain, each.name) for each in model.functions}
        self.unknown_ops: dict[str, None] = {}
        """Those of other libraries, or of a later version than is known here."""

    def resolve(self) -> None:
        """Raises `RefusalError` for the first reason not to load it."""
        if self._repeated:
            raise RefusalError("invalid-graph", f"two nodes are named {self._repeated!r}")
        self._graph(self._model.graph, ChainMap(), ChainMap())

    def _graph(self, graph: GraphProto, outer: _Types, outer_values: ChainMap[str, TensorProto]) -> None:
        types, values = outer.new_child(), outer_values.new_child()
        self._add_sources(graph, types, values, is_top=len(types.maps) == 2)
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for node in _sorted(graph, types):
            try:
                inferred = self._node(node, types, values)
            except FAILURES as error:
                kind = "type-conflict" if "type" in str(error).lower() else "invalid-graph"
                raise RefusalError(kind, f"{_label(node)}: {error}") from None
            for name in filter(None, node.output):
                types[name] = _merged(
                    node, name, inferred.get(name), None if node.op_type == "Constant" else declared.get(name)
                )
            if node.op_type == "Constant" and node.attribute and _is_small(node.attribute[0].t):
                values[node.output[0]] = node.attribute[0].t
        for output in (each.name for each in graph.output if each.name not in types):
            raise RefusalError("invalid-graph", f"nothing makes its output {output!r}")

    def _add_sources(
        self, graph: GraphProto, types: _Types, values: MutableMapping[str, TensorProto], *, is_top: bool
    ) -> None:
        fed = {each.name: each.type for each in graph.input}
        types.update(fed)
        stored = [(each, each.dims) for each in graph.initializer]
        for tensor, dims in (*stored, *((each.values, each.dims) for each in graph.sparse_initializer)):
            stated = fed.get(tensor.name, TypeProto()).tensor_type.elem_type
            if stated not in (0, tensor.data_type):
                message = (
                    f"{tensor.name!r} is stored as {_name(tensor.data_type)}, but declared as {_name(stated)}"
                )
                raise RefusalError("type-conflict", message)
            if not stated or self._model.ir_version < 4:  # From then on, one that is an input can be fed.
                types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, list(dims))
                values.update({tensor.name: tensor} if _is_small(tensor) and dims == tensor.dims else {})
        for name in (name for name in fed if is_top and not types[name].WhichOneof("value")):
            raise RefusalError("invalid-graph", f"its input {name!r} has no type")

    def _node(
        self, node: NodeProto, types: _Types, values: ChainMap[str, TensorProto]
    ) -> Mapping[str, TypeProto]:
        domain, bodies = _domain(node.domain), list(_bodies(node))
        for body in bodies:
            self._graph(body, types, values)
            _forget_shapes(body)
        opset, schema = self._opsets.get(domain, _LATEST), None
        with suppress(defs.SchemaError):
            schema = defs.get_schema(node.op_type, min(opset, _LATEST), domain)
        if (own := runtime_op(domain, node.op_type, opset)) and own.since >= (
            schema.since_version if schema else 0
        ):
            return _runtime_outputs(node, own, types)
        if schema is None or schema.deprecated:
            if (node.domain, node.op_type) in self._functions:
                return {}
            if not domain and opset <= defs.onnx_opset_version():
                raise RefusalError("invalid-graph", f"{_label(node)}: there is no such op at opset {opset}")
            self.unknown_ops[f"{domain}.{node.op_type}".lstrip(".")] = None
            return {}
        read = [name for name in dict.fromkeys(_reads(node)) if name in types]
        given = {name: types[name] for name in read}
        if node.op_type == "Constant":
            del node.attribute[1:]
        for name in {each.name for each in node.attribute} - {*schema.attributes} if bodies else ():
            raise RefusalError("invalid-graph", f"{_label(node)} has the unknown attribute {name!r}")
        if not bodies:
            context = checker.C.CheckerContext()
            context.ir_version, context.opset_imports = (
                self._model.ir_version,
                {node.domain: schema.since_version},
            )
            with _ignoring_withheld():
                checker.check_node(node, context)
        if not all(each.WhichOneof("value") for each in given.values()):
            return _outputs_by_variable(node, schema, types)
        known = {name: values[name] for name in read if name in values}
        with _ignoring_withheld(), _only_conflicts() if bodies else nullcontext():
            return shape_inference.infer_node_outputs(
                schema, node, given, known, opset_imports=[*self._model.opset_import]
            )
        return {}


@contextmanager
def _ignoring_withheld() -> Iterator[None]:
    """The large values of a `Constant` are left out, and the checker looks for their file."""
    try:
        yield
    except FAILURES as error:
        if not any(word in str(error) for word in ("#withheld", "external")):
            raise


@contextmanager
def _only_conflicts() -> Iterator[None]:
    """A body has had its own check. ONNX's inference also fails on one that is unsorted or has other ops."""
    try:
        yield
    except FAILURES as error:
        if any(word in str(error) for word in _CONFLICTS):
            raise


def _forget_shapes(body: GraphProto) -> None:
    """Those that it states may be stale."""
    for value in (*body.value_info, *body.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _inlined(model: ModelProto) -> ModelProto:
    """ONNX's inliner leaves out the defaults of attributes, so each call is given them first."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += (inner for body in _bodies(node) for inner in body.node)
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in own if each.name not in given)
    with suppress(*FAILURES):
        return inliner.inline_local_functions(model)
    return model


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _label(node: NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def _name(code: int) -> str:
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else str(code)
    return {"float": "float32", "double": "float64"}.get(name, name)


def _is_small(tensor: TensorProto) -> bool:
    is_here = tensor.data_type and tensor.data_location != TensorProto.EXTERNAL
    return bool(is_here) and len(tensor.dims) < 2 and max(tensor.dims, default=0) <= _MAX_SHAPE_SIZE


def _bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from filter(None, node.input)
    for body in _bodies(node):
        own = {each.name for each in body.input} | {each.name for each in body.initializer}
        own.update(
            (each.values.name for each in body.sparse_initializer), *(each.output for each in body.node)
        )
        read = (
            *(name for inner in body.node for name in _reads(inner)),
            *(each.name for each in body.output),
        )
        yield from (name for name in read if name not in own)


def repeated_node_name(graph: GraphProto) -> str | None:
    """ONNX allows it, and onnxruntime does not. But that makes constants into initializers first."""
    counts = Counter(node.name for node in graph.node if node.name and node.op_type != "Constant")
    return next((name for name, count in counts.items() if count > 1), None)


def _sorted(graph: GraphProto, types: _Types) -> list[NodeProto]:
    nodes, makers = list(graph.node), dict[str, int]()
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in types.maps[0]:
                raise RefusalError("invalid-graph", f"{name!r} is defined twice")
            makers[name] = at
    for node in nodes:
        for name in (name for name in _reads(node) if name not in makers and name not in types):
            raise RefusalError("invalid-graph", f"{_label(node)} reads {name!r}, which nothing makes")
    order = in_order([[makers[name] for name in _reads(node) if name in makers] for node in nodes])
    if len(order) < len(nodes):
        stuck = nodes[min({*range(len(nodes))} - {*order})]
        raise RefusalError("invalid-graph", f"its nodes form a cycle, at or before the {_label(stuck)}")
    return [nodes[at] for at in order]


def _runtime_outputs(node: NodeProto, op: RuntimeOp, types: _Types) -> dict[str, TypeProto]:
    """Their element types, where a type variable ties them to an input's."""
    bound: dict[str, int] = {}
    for at, variable in enumerate(op.inputs):
        name = node.input[at] if at < len(node.input) else ""
        if not name and variable[-1] not in "?*":
            raise RefusalError("invalid-graph", f"{_label(node)} lacks its input {at}")
        code = types[name].tensor_type.elem_type if name else 0
        variable, _, allowed = variable.removesuffix("?").partition("=")
        if code and allowed and str(code) not in allowed.rstrip("*").split(","):
            raise RefusalError("type-conflict", f"{_label(node)} cannot take {name!r} as {_name(code)}")
        if code and allowed and "*" not in allowed and bound.setdefault(variable, code) != code:
            message = f"{_label(node)} has inputs of both {_name(bound[variable])} and {_name(code)}"
            raise RefusalError("type-conflict", message)
    outputs = zip(node.output, (each.partition("=")[0] for each in op.outputs), strict=False)
    return {name: helper.make_tensor_type_proto(bound[each], None) for name, each in outputs if each in bound}


def _outputs_by_variable(node: NodeProto, schema: defs.OpSchema, types: _Types) -> dict[str, TypeProto]:
    """Where some input's type is unknown: the outputs that share a type variable with one that is known."""
    inputs = zip(schema.inputs, node.input, strict=False)
    bound = {each.type_str: types[name].tensor_type.elem_type for each, name in inputs if name}
    return {
        name: helper.make_tensor_type_proto(code, None)
        for each, name in zip(schema.outputs, node.output, strict=False)
        if each.is_homogeneous and (code := bound.get(each.type_str))
    }


def _merged(node: NodeProto, name: str, inferred: TypeProto | None, declared: TypeProto | None) -> TypeProto:
    """A declared shape may be stale, and is not used. A declared type must be the right one."""
    got, stated = (each.tensor_type.elem_type if each else 0 for each in (inferred, declared))
    if got and stated and got != stated:
        message = f"{_label(node)} gives {name!r} as {_name(got)}, but it is declared as {_name(stated)}"
        raise RefusalError("type-conflict", message)
    if inferred and (got or inferred.WhichOneof("value") not in (None, "tensor_type")):
        return inferred
    return helper.make_tensor_type_proto(stated, None) if stated else TypeProto()
