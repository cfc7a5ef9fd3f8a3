"""Graphs of operations, with all that it takes to run them and to write them back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

from ckptscope.model.dtypes import DType
from ckptscope.model.facts import Family, NodeRole, OpFacts, Trait
from ckptscope.model.quantization import Quantization
from ckptscope.model.tensor import Tensor

Dim: TypeAlias = int | str | None
"""A size, the name of a size that varies, or unknown."""
FunctionKey: TypeAlias = tuple[str, str, str]
"""Domain, name and overload. In TensorFlow, only the name is not empty."""
Attributes: TypeAlias = Mapping[str, Any]
"""Values are bool, int, float, str, DType, Shape, Tensor, Graph, ValueType, FunctionRef, AttributeRef or
InputRef, or a tuple of these. Bytes that are not UTF-8 are kept in a str by `surrogateescape`."""

NO_ATTRIBUTES: Attributes = MappingProxyType({})
REFUSAL = "cannot run"
"""The attribute in which a reader says why a node must not be run."""


UNREAD, LOSS = "nothing in the model reads it", "a loss or metric"
"""Reasons to take a value for an output."""


def _fits(pattern: str, name: str) -> bool:
    """Compiling a whole table would slow every start, so a pattern that lacks the name's letters is not."""
    letters = set(pattern)
    return bool(letters & {*".*+-\\"} or letters >= {*name}) and re.fullmatch(pattern, name) is not None


class Dialect(str):
    """Whose ops a graph is made of, and what they mean. It equals its name."""

    table: Mapping[str, OpFacts] = MappingProxyType({})
    """By a pattern for the op's name, with any domain before it. The first that fits counts."""
    traits: Mapping[str, Trait] = MappingProxyType({})
    """By a pattern for that name in lower case, with no underscores."""
    channels_first = False
    """Whether pictures usually have their channels before their height."""
    nodes_are_layers = False
    """Whether each node is a layer as its author wrote it."""
    names_nodes = True
    """False where only the values have names in the file."""
    kernel_layout = ""
    """How convolutions' kernels are stored, in the letters of `OpFacts.layouts`."""
    captures_values = False
    """Whether subgraphs read the values around them. Otherwise they take all they need as arguments."""
    has_stable_names = False
    """Whether a name that is only a number in a series still means the same node in another save."""
    names_arguments = False
    """Whether a node's attributes are all of its arguments, with an `InputRef` for each input."""
    keeps_layers = False
    """Whether its graphs are a framework's own, with every weight under its layer's name."""
    default_domain: str | None = None
    """What the domain "" is called, where ops have versions by domain."""

    def __init__(self, name: str) -> None:
        self._known: dict[tuple[str, str], OpFacts] = {}
        self._traits: dict[str, Trait | None] = {}

    def op_facts(self, op: str, domain: str = "") -> OpFacts:
        """What holds for every node of an op."""
        if (domain, op) not in self._known:
            name = f"{domain}.{op}" if domain else op
            fitting = (facts for pattern, facts in self.table.items() if _fits(pattern, name))
            self._known[domain, op] = next(fitting, OpFacts())
        return self._known[domain, op]

    def facts(self, node: Node) -> OpFacts:
        """With what the node's attributes say."""
        return self.op_facts(node.op, node.domain)

    def trait(self, node: Node) -> Trait | None:
        if (name := node.qualified_op) not in self._traits:
            plain = name.lower().replace("_", "")
            self._traits[name] = next((t for key, t in self.traits.items() if re.fullmatch(key, plain)), None)
        return self._traits[name]

    def implementation(self, node: Node) -> tuple[Dialect, str, str]:
        """The dialect, domain and name of the op that does this node's work."""
        return self, node.domain, node.op

    def why_not_run(self, node: Node) -> str | None:
        """For an op that has no adapter, where there is more to say than that."""
        return None

    def as_compared(self, graph: Graph) -> Graph:
        """Without what two saves of one computation may differ in."""
        return graph

    def unquantized(self, node: Node) -> Node:
        """The node that a quantizer would have replaced by this one, with the settings that the two share."""
        return node

    def only_clips(self, op: str) -> bool:
        """Whether the range of a quantized value can do this activation's work."""
        return op.lower() in ("relu", "relu6", "clip")

    def roles(self, graph: Graph) -> Sequence[NodeRole]:
        """For each node."""
        return [self.op_facts(node.op, node.domain).role for node in graph.nodes]

    def guess_outputs(self, graph: Graph) -> Sequence[tuple[str, str]]:
        """For a graph that declares none: values, the likeliest first, each with the reason."""
        return [(value, UNREAD) for value in reversed([*graph.producers]) if value not in graph.consumers]


def shapes_agree(a: Sequence[Dim] | None, b: Sequence[Dim] | None) -> bool:
    """Whether they may be the same. An unknown rank, or a size that is no number, agrees with any."""
    if a is None or b is None:
        return True
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(x == y for x, y in pairs if isinstance(x, int) and isinstance(y, int))


@dataclass(frozen=True, slots=True)
class ValueType:
    """What a file says about a value; None stands for unknown."""

    dtype: DType | None = None
    shape: tuple[Dim, ...] | None = None
    container: Literal["sequence", "optional", "map", "sparse"] | None = None
    """None for a plain tensor. A map's `dtype` is that of its keys."""
    element: ValueType | None = None
    """What a sequence, optional or map holds."""
    quantization: Quantization | None = None

    @property
    def is_quantized(self) -> bool:
        """Wide integers that have a scale are biases, or mean nothing by it."""
        return self.quantization is not None and self.dtype is not None and self.dtype.bits <= 16

    @property
    def is_known(self) -> bool:
        return self.container is not None or not (self.dtype is None or self.shape is None)


@dataclass(frozen=True, slots=True)
class Shape:
    """A shape as an attribute's value; `dims` is None where the rank is unknown."""

    dims: tuple[int | None, ...] | None


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """An attribute that names a function, with values for that function's own attributes."""

    name: str
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AttributeRef:
    """In a function's body: whatever the caller gives for the attribute `name`."""

    name: str
    kind: int = 0
    """The format's code for the attribute's type, kept for writing it back."""


@dataclass(frozen=True, slots=True)
class InputRef:
    """Where a dialect's arguments go by name, each is an attribute. This stands for an input among them."""

    position: int
    is_number: bool = False
    """Whether it is a size or the like, and no tensor."""

    def __str__(self) -> str:
        return f"input {self.position}"


def input_refs(value: Any) -> Iterator[InputRef]:
    """Those in an attribute's value."""
    if isinstance(value, InputRef):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from input_refs(item)


class Node(NamedTuple):
    """One operation. A tuple, as graphs have up to hundreds of thousands and this is quickest to make."""

    name: str
    """Unique in its graph. Readers name the nodes that a file leaves nameless."""
    op: str
    inputs: tuple[str, ...] = ()
    """Names of values, which in TensorFlow are always `node:index`. "" is an omitted input."""
    outputs: tuple[str, ...] = ()
    attributes: Attributes = NO_ATTRIBUTES
    control_inputs: tuple[str, ...] = ()
    """Names of nodes that must run first."""
    domain: str = ""
    device: str = ""
    overload: str = ""

    @property
    def function_key(self) -> FunctionKey:
        """The function that this node calls, if its op is one of the graph's functions."""
        return self.domain, self.op, self.overload

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op


def operands_by_name(node: Node, meanings: Mapping[str, str]) -> tuple[str, ...]:
    """`OpFacts.operands`, from what each of a node's arguments means."""
    names = {ref.position: name for name, value in node.attributes.items() for ref in input_refs(value)}
    return tuple(meanings.get(names.get(at, ""), "") for at in range(len(node.inputs)))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    dialect: Dialect
    nodes: tuple[Node, ...]
    name: str = ""
    inputs: tuple[str, ...] = ()
    """What is fed: a function's or subgraph's arguments, or the model's inputs. Weights are not listed."""
    outputs: tuple[str, ...] = ()
    """The declared outputs. In TensorFlow, only functions and a SavedModel's signature declare any."""
    initializers: Mapping[str, Tensor] = field(default_factory=dict)
    types: Mapping[str, ValueType] = field(default_factory=dict)
    opsets: Mapping[str, int] = field(default_factory=dict)
    """The version of each domain; "" is the default one. In TensorFlow, the GraphDef's producer version.
    A subgraph, or a function that does not state a domain, goes by the enclosing graph."""
    functions: Mapping[FunctionKey, Function] = field(default_factory=dict)
    """All functions of the model; only the top-level graph has them."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What only a writer of the same dialect needs, such as ONNX's IR version."""
    infer_types: Callable[[], Mapping[str, ValueType]] | None = None
    """Works out the types that the file does not state, where the dialect has a way to."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names by which users know its values."""
    ranges: Mapping[str, range] = field(default_factory=dict)
    """The sizes that a named dimension may have, where the file says."""

    def __repr__(self) -> str:
        return f"<{self.dialect} graph of {len(self.nodes):,} nodes>"

    @cached_property
    def by_name(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        """The node that makes each value."""
        return {value: node for node in self.nodes for value in node.outputs if value}

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """Of each node, by its name."""
        return {node.name: at for at, node in enumerate(self.nodes)}

    @cached_property
    def roles(self) -> Mapping[str, NodeRole]:
        """Of each node, by its name."""
        return dict(zip(self.by_name, self.dialect.roles(self), strict=True))

    @property
    def declared_inputs(self) -> Sequence[str]:
        """With the initializers that the file lists as inputs too, which may be fed."""
        declared: Sequence[str] = self.details.get("inputs", self.inputs)
        return declared

    def family(self, node: Node | None) -> Family:
        return self.dialect.op_facts(node.op, node.domain).family if node else Family.OTHER

    def constant(self, value: str) -> Tensor | None:
        """The tensor of an initializer or of a constant's node."""
        node = self.producers.get(value)
        held = node.attributes.get("value") if node and self.family(node) is Family.CONSTANT else None
        return held if isinstance(held, Tensor) else self.initializers.get(value)

    def with_constants(self, new: Mapping[Tensor, Tensor]) -> Graph:
        """A copy in which these tensors are replaced, in its functions too."""

        def changed(node: Node) -> Node:
            held = self.constant(node.outputs[0]) if node.outputs else None
            return (
                node._replace(attributes={**node.attributes, "value": new[held]})
                if held and held in new
                else node
            )

        return replace(
            self,
            nodes=tuple(map(changed, self.nodes)),
            initializers={name: new.get(tensor, tensor) for name, tensor in self.initializers.items()},
            functions={key: replace(f, body=f.body.with_constants(new)) for key, f in self.functions.items()},
        )

    @cached_property
    def _declared(self) -> frozenset[str]:
        return frozenset((*self.inputs, *self.initializers))

    @cached_property
    def _inferred_types(self) -> Mapping[str, ValueType]:
        return self.infer_types() if self.infer_types else {}

    def type_of(self, value: str) -> ValueType:
        """A value's type as the file states it, or else as far as it can be inferred."""
        if (stated := self.types.get(value)) is not None and (stated.dtype or stated.container):
            return stated
        if (tensor := self.initializers.get(value)) is not None:
            return ValueType(tensor.dtype, tensor.shape)
        return self._inferred_types.get(value) or stated or ValueType()

    def defines(self, value: str) -> bool:
        return value in self.producers or value in self._declared

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values of enclosing graphs that this one reads."""
        read = [value for node in self.nodes for value in self.reads(node)]
        return tuple(dict.fromkeys(value for value in (*read, *self.outputs) if not self.defines(value)))

    def reads(self, node: Node) -> tuple[str, ...]:
        """Every value that `node` reads: its inputs, and what its subgraphs capture."""
        values = tuple(filter(None, node.inputs))
        if self.dialect.captures_values:
            for attribute in node.attributes.values():
                for item in attribute if isinstance(attribute, tuple) else (attribute,):
                    if not isinstance(item, Graph):
                        break
                    values += item.captures
        return values

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each value. A value that none reads is absent."""
        consumers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(self.reads(node)):
                consumers.setdefault(value, []).append(node)
        return consumers

    @cached_property
    def _control_consumers(self) -> Mapping[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.control_inputs:
                found.setdefault(name, []).append(node)
        return found

    def predecessors(self, node: Node) -> list[Node]:
        """The nodes that make what it reads, and then those that it waits for."""
        found = (*map(self.producers.get, self.reads(node)), *map(self.by_name.get, node.control_inputs))
        return list(filter(None, found))

    def successors(self, node: Node) -> list[Node]:
        """The nodes that read its values, and then those that wait for it."""
        readers = [reader for value in node.outputs for reader in self.consumers.get(value, ())]
        return readers + self._control_consumers.get(node.name, [])


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    body: Graph
    domain: str = ""
    overload: str = ""
    attributes: Attributes = field(default_factory=dict)
    """The attributes that callers may give, each with its default, or None."""
    control_outputs: tuple[str, ...] = ()
    """Nodes that every call runs for their effects."""

    @property
    def key(self) -> FunctionKey:
        return self.domain, self.name, self.overload
