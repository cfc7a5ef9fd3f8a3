"""GraphDef and its function library -> `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.tensorflow.ops import is_file_name
from ckptscope.errors import quote_names
from ckptscope.limits import check_limit
from ckptscope.model import Function, FunctionKey, Graph, Node, Problem, ValueType
from ckptscope.readers.tensorflow.attributes import Attributes, Origin, decode_attribute
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.op_signatures import OpSignatures
from ckptscope.readers.tensorflow.schema import Message, text
from ckptscope.readers.tensorflow.tensor_proto import with_payloads
from ckptscope.readers.tensorflow.value_types import PLACEHOLDER_OPS, ValueTypes, listed_shapes

META_GRAPH = "meta_graph"
"""The key in a graph's `details` of the message that it came from, which has its saver and object graph."""
_MAX_LISTED_OUTPUTS = 1 << 22
"""In all of a graph's nodes whose number of outputs is a matter of their attributes."""
_MAX_INDEX_DIGITS = 9


@dataclass(frozen=True)
class _Context:
    origin: Origin
    signatures: OpSignatures
    producer: int


def value_name(name: str) -> str:
    """`node:index` for a name that may leave out `:0`."""
    return name if _is_index(name.rpartition(":")[2]) and ":" in name else f"{name}:0"


def node_name(value: str) -> str:
    return value_name(value).rpartition(":")[0]


def _is_index(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= _MAX_INDEX_DIGITS


def build_graph(meta: Message, origin: Origin) -> tuple[Graph, list[Problem]]:
    """The graph of a MetaGraphDef, and what is wrong with its edges."""
    graph_def, op_defs = meta.graph_def, meta.meta_info_def.stripped_op_list.op
    functions = list(graph_def.library.function)
    signatures = OpSignatures([*op_defs, *(function.signature for function in functions)])
    context = _Context(origin, signatures, graph_def.versions.producer or graph_def.version)
    node_defs = list(graph_def.node)
    names, repeated = _unique_names(node_defs)
    edges = [_top_level_inputs(node_def) for node_def in node_defs]
    nodes = _build_nodes(node_defs, names, edges, (), context)
    graph = Graph(
        TENSORFLOW,
        nodes,
        inputs=tuple(v for n in nodes if n.op in PLACEHOLDER_OPS and not is_file_name(n) for v in n.outputs),
        types=ValueTypes(nodes, node_defs, signatures, context.producer, {}),
        opsets={"": context.producer},
        functions=_Functions(functions, context),
        details={"min_consumer": graph_def.versions.min_consumer, META_GRAPH: meta},
    )
    return graph, list(_edge_problems(graph, repeated, origin.path))


def _unique_names(node_defs: Sequence[Message]) -> tuple[list[str], list[str]]:
    """A name for each node, and the names that come more than once. The first node of a name keeps it."""
    names = [text(node_def.name) or f"unnamed_{at}" for at, node_def in enumerate(node_defs)]
    taken, seen = set(names), set()
    repeated = {}
    if len(taken) < len(names):
        for at, name in enumerate(names):
            if name in seen:
                repeated[name] = True
                while names[at] in taken:
                    names[at] += f"_{at}"
                taken.add(names[at])
            seen.add(name)
    return names, list(repeated)


_Edges = tuple[tuple[str, ...], tuple[str, ...]]
"""A node's inputs and its control inputs."""


def _top_level_inputs(node_def: Message) -> _Edges:
    inputs, controls = [], []
    for name in map(text, node_def.input):
        if name[:1] == "^":
            controls.append(name[1:])
        else:
            inputs.append(value_name(name) if ":" in name else name + ":0")
    return tuple(inputs), tuple(controls)


def _build_nodes(
    node_defs: Sequence[Message],
    names: Sequence[str],
    edges: Sequence[_Edges],
    results: Sequence[str],
    context: _Context,
) -> tuple[Node, ...]:
    ops = [text(node_def.op) for node_def in node_defs]
    signatures = {op: context.signatures[op] for op in set(ops)}
    fixed = {op: signature.fixed_count for op, signature in signatures.items() if signature}
    read = _counts_read([results, *(inputs for inputs, _ in edges)]) if len(fixed) < len(signatures) else {}
    nodes = []
    listed = 0
    for node_def, name, op, (inputs, controls) in zip(node_defs, names, ops, edges, strict=True):
        if (count := fixed.get(op)) is None:
            signature = signatures[op]
            count = signature.output_count(node_def) if signature else read.get(name, 1)
            listed += count
            check_limit("the number of node outputs", listed, _MAX_LISTED_OUTPUTS, where=context.origin.path)
        outputs = (name + ":0",) if count == 1 else tuple([f"{name}:{index}" for index in range(count)])
        attributes = Attributes(node_def, name, context.origin)
        nodes.append(Node(name, op, inputs, outputs, attributes, controls, "", text(node_def.device)))
    return tuple(nodes)


def _counts_read(reads: Iterable[Sequence[str]]) -> dict[str, int]:
    """For each node, how many outputs it must have for all that is read from it to exist."""
    counts: dict[str, int] = {}
    for values in reads:
        for value in values:
            name, _, index = value.rpartition(":")
            if index != "0" and _is_index(index):
                counts[name] = max(counts.get(name, 1), int(index) + 1)
    return counts


def _edge_problems(graph: Graph, repeated: list[str], path: str) -> Iterator[Problem]:
    if repeated:
        yield Problem(
            "duplicate-node",
            f"{path}: more than one node is named {quote_names(repeated)}",
            "Inputs are taken to mean the first of each name; the others got a number after their name.",
        )
    producers, nodes = graph.producers, graph.by_name
    absent = [value for node in graph.nodes for value in node.inputs if value not in producers]
    absent += [f"^{name}" for node in graph.nodes for name in node.control_inputs if name not in nodes]
    if absent:
        yield Problem(
            "dangling-input",
            f"{path}: nodes read {quote_names(dict.fromkeys(absent))}, which the graph does not have",
            "The graph was cut short or edited. The parts that do not need these still run.",
        )


class _Functions(Mapping[FunctionKey, Function]):
    """Each is built when it is first needed: a SavedModel has hundreds, and a run calls a few."""

    def __init__(self, function_defs: Iterable[Message], context: _Context) -> None:
        self._defs = {("", text(function.signature.name), ""): function for function in function_defs}
        self._built: dict[FunctionKey, Function] = {}
        self._context = context

    def __getitem__(self, key: FunctionKey) -> Function:
        if key not in self._built:
            self._built[key] = _build_function(self._defs[key], self._context)
        return self._built[key]

    def __contains__(self, key: object) -> bool:
        return key in self._defs

    def __iter__(self) -> Iterator[FunctionKey]:
        return iter(self._defs)

    def __len__(self) -> int:
        return len(self._defs)


def _build_function(function_def: Message, context: _Context) -> Function:
    signature = function_def.signature
    name = text(signature.name)
    node_defs = list(function_def.node_def)
    names, _ = _unique_names(node_defs)
    resolver = _BodyNames(node_defs, context.signatures)
    edges = [resolver.inputs_of(node_def) for node_def in node_defs]
    returned = {text(key): text(value) for key, value in function_def.ret.items()}
    output_names = [text(arg.name) for arg in signature.output_arg]
    outputs = tuple(value for key in output_names for value in resolver.values(returned.get(key, key)))
    nodes = _build_nodes(node_defs, names, edges, outputs, context)
    arguments = _argument_types(function_def)
    body = Graph(
        TENSORFLOW,
        nodes,
        name=name,
        inputs=tuple(arguments),
        outputs=outputs,
        types=ValueTypes(nodes, node_defs, context.signatures, context.producer, arguments),
        opsets={"": context.producer},
        details={"read_function_def": partial(_whole_function_def, function_def, context.origin)},
    )
    defaults = {text(a.name): decode_attribute(a.default_value, name, context.origin) for a in signature.attr}
    effects = _control_outputs(function_def, nodes, context.signatures)
    return Function(name, body, attributes=defaults, control_outputs=effects)


def _argument_types(function_def: Message) -> dict[str, ValueType]:
    shapes = listed_shapes(function_def.attr, "_input_shapes")
    types = {}
    for at, arg in enumerate(function_def.signature.input_arg):
        own = (
            listed_shapes(function_def.arg_attr[at].attr, "_output_shapes")
            if at in function_def.arg_attr
            else []
        )
        shape = next(iter(own + shapes[at : at + 1]), None)
        types[f"{text(arg.name)}:0"] = ValueType(dtype_of(arg.type) if arg.type else None, shape)
    return types


def _control_outputs(
    function_def: Message, nodes: Sequence[Node], signatures: OpSignatures
) -> tuple[str, ...]:
    if function_def.control_ret:
        wanted = set(map(text, function_def.control_ret.values()))
        return tuple(node.name for node in nodes if node.name in wanted)
    return tuple(node.name for node in nodes if (known := signatures[node.op]) and known.is_stateful)


def _whole_function_def(function_def: Message, origin: Origin) -> Message:
    """A copy for writing back, with the constants that were left in the file."""
    whole = type(function_def).FromString(function_def.SerializeToString())
    for node_def in whole.node_def:
        for value in node_def.attr.values():
            if left := origin.outline.payloads(value.tensor):
                value.tensor.CopyFrom(with_payloads(value.tensor, left, origin.path))
    return whole


class _BodyNames:
    """In a function, `x` is an argument, `node:arg:i` is one value and `node:arg` is all of that list."""

    def __init__(self, node_defs: Sequence[Message], signatures: OpSignatures) -> None:
        self._node_defs = {text(node_def.name): node_def for node_def in reversed(node_defs)}
        self._signatures = signatures
        self._guessed: dict[str, dict[str, int]] = {}

    def inputs_of(self, node_def: Message) -> _Edges:
        names = [text(name) for name in node_def.input]
        inputs = tuple(value for name in names if name[:1] != "^" for value in self.values(name))
        return inputs, tuple(name[1:] for name in names if name[:1] == "^")

    def values(self, reference: str) -> list[str]:
        name, _, output = reference.partition(":")
        argument, _, index = output.partition(":")
        node_def = self._node_defs.get(name)
        if node_def is None or not output or _is_index(output):
            return [value_name(reference)]
        signature = self._signatures[text(node_def.op)]
        if signature is None:
            # The order of an unknown op's outputs is unknown too: number them as they are met.
            guessed = self._guessed.setdefault(name, {})
            return [f"{name}:{guessed.setdefault(output, len(guessed))}"]
        indices = signature.indices_of(argument, node_def)[:_MAX_LISTED_OUTPUTS]
        if index:
            indices = indices[int(index) : int(index) + 1] if _is_index(index) else range(0)
        # A reference that leads nowhere stays as it is, for the error of a run to name.
        return [f"{name}:{at}" for at in indices] or [reference]
