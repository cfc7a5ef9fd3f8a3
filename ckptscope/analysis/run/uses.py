"""What a graph does with an input, which tells what values and sizes suit it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ckptscope.errors import CkptscopeError
from ckptscope.model import Dialect, Graph, Kind, Model, Node, Tensor
from ckptscope.model.nesting import inner_graphs, resolve

_SAME_VALUE = frozenset({"Identity", "StopGradient", "Cast", "Enter", "Switch", "ReadVariableOp"})
_SAME_SHAPE = _SAME_VALUE | {"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Relu", "Tanh", "Sigmoid"}
_SAME_ELEMENTS = _SAME_VALUE | {
    *("Reshape", "Flatten", "ExpandDims", "Unsqueeze", "Squeeze", "Transpose"),
    *("Slice", "StridedSlice", "Unpack", "Split"),
}
_MAX_USES = 200


@dataclass(frozen=True)
class _Place:
    """A graph, with the call that led into it."""

    graph: Graph
    call: tuple[_Place, Node] | None = None


@dataclass(frozen=True)
class _Use:
    place: _Place
    node: Node
    position: int
    is_complement: bool
    """Whether the value has become one minus itself on the way."""


class InputUses:
    def __init__(self, model: Model, name: str) -> None:
        self._top = model.require_graph()
        self._variables = {variable.name: variable for variable in model.variables}
        address = resolve(self._top, name)
        self._start = _Place(address.scope.graph), address.local_name

    def table_size(self) -> int | None:
        """The rows of the smallest table that the input's values are looked up in."""
        sizes = []
        for use in self._uses(_SAME_ELEMENTS):
            node = use.node
            if node.op in ("Gather", "GatherV2", "ResourceGather") and use.position == 1:
                axis = self._numbers(use, 2) or [node.attributes.get("axis", 0)]
                shape = self._shape(use, 0)
                sizes += [shape[int(axis[0])]] if -len(shape) <= axis[0] < len(shape) else []
            elif node.op == "OneHot" and use.position == 0:
                sizes += map(int, self._numbers(use, 1)[:1])
        return min(filter(None, sizes), default=None)

    def vocabulary(self) -> Tensor | None:
        """The keys of the table that the input is looked up in, if the graph holds them."""
        for use in self._uses(_SAME_ELEMENTS):
            if use.node.op.startswith("LookupTableFind") and use.position == 1:
                graph, table = self._origin(use, 0)
                for node in graph.consumers.get(table, ()):
                    fills = (
                        node.op.startswith(("InitializeTable", "LookupTableImport")) and len(node.inputs) == 3
                    )
                    if fills and (keys := constant_of(graph, node.inputs[1])) is not None and keys.size:
                        return keys
        return None

    def dropout_off(self) -> float | None:
        """The value that turns dropout off, if the input controls it: 1 to keep, or 0 to drop."""
        for use in self._uses(_SAME_VALUE):
            node, graph = use.node, use.place.graph
            later = {reader.op for value in node.outputs for reader in graph.consumers.get(value, ())}
            if node.op in ("Add", "AddV2") and "Floor" in later:  # floor(keep_prob + uniform)
                return float(not use.is_complement)
            draw = graph.producers.get(node.inputs[0])
            is_rate = node.op == "GreaterEqual" and draw is not None and "random_uniform" in draw.name
            if use.position == 1 and (is_rate or node.op == "Dropout"):
                return float(use.is_complement)
        return None

    def is_parsed_as_example(self) -> bool:
        return any(use.node.op.startswith("Parse") for use in self._uses(_SAME_ELEMENTS))

    def needed_shape(self) -> tuple[int | None, ...] | None:
        """The shape that the first layer takes, for an input that does not declare all of it."""
        for use in self._uses(_SAME_SHAPE):
            node, weights = use.node, self._shape(use, 1)
            if use.position != 0:
                continue
            if node.op in ("MatMul", "Gemm") and len(weights) == 2:
                return None, weights[
                    bool(node.attributes.get("transpose_b") or node.attributes.get("transB"))
                ]
            if node.op in ("Conv2D", "DepthwiseConv2dNative") and len(weights) == 4:
                channels_first = node.attributes.get("data_format") == "NCHW"
                return (None, weights[2], None, None) if channels_first else (None, None, None, weights[2])
            if node.op == "Conv" and len(weights) > 2 and weights[1]:
                return None, weights[1] * node.attributes.get("group", 1), *[None] * (len(weights) - 2)
            if node.op == "Reshape" and (target := self._numbers(use, 1))[:1] == [-1]:
                return None, int(math.prod(target[1:]))
        return None

    def _uses(self, through: frozenset[str]) -> Iterator[_Use]:
        """The nearest readers of the input, going on through calls and the ops in `through`."""
        queue = deque([(*self._start, False)])
        for _ in range(_MAX_USES):
            if not queue:
                return
            place, value, is_complement = queue.popleft()
            for node in place.graph.consumers.get(value, ()):
                for position in (at for at, name in enumerate(node.inputs) if name == value):
                    use = _Use(place, node, position, is_complement)
                    yield use
                    if node.op == "Sub" and position == 1 and self._numbers(use, 0) == [1]:
                        queue.append((place, node.outputs[0], not is_complement))
                    elif node.op in through and position == 0:
                        queue.extend((place, output, is_complement) for output in node.outputs)
                    for inner in inner_graphs(node, self._top.functions):
                        if inner.function and len(inner.graph.inputs) == len(node.inputs):
                            inside = _Place(inner.graph, (place, node))
                            queue.append((inside, inner.graph.inputs[position], is_complement))

    def _origin(self, use: _Use, position: int) -> tuple[Graph, str]:
        """Where another input of the same node comes from."""
        place, value = use.place, use.node.inputs[position] if position < len(use.node.inputs) else ""
        for _ in range(_MAX_USES):
            node = place.graph.producers.get(value)
            if node is not None and node.op in _SAME_VALUE and node.inputs:
                value = node.inputs[0]
            elif place.call is not None and value in place.graph.inputs:
                at = place.graph.inputs.index(value)
                place, call = place.call
                value = call.inputs[at]
            else:
                break
        return place.graph, value

    def _shape(self, use: _Use, position: int) -> tuple[int | None, ...]:
        graph, value = self._origin(use, position)
        if graph is self._top and value in self._variables:
            return self._variables[value].shape or ()
        tensor = constant_of(graph, value)
        return () if tensor is None else tensor.shape

    def _numbers(self, use: _Use, position: int) -> list[float]:
        return small_numbers(constant_of(*self._origin(use, position)))


def constant_of(graph: Graph, value: str) -> Tensor | None:
    node = graph.producers.get(value)
    if node is not None and node.op == ("Const" if graph.dialect is Dialect.TENSORFLOW else "Constant"):
        tensor = node.attributes.get("value")
        return tensor if isinstance(tensor, Tensor) else None
    return graph.initializers.get(value)


def small_numbers(tensor: Tensor | None) -> list[float]:
    """The values of a constant that may be a shape or a scalar; none for any other."""
    if tensor is None or tensor.size > 8 or tensor.dtype.kind not in (Kind.INT, Kind.UINT, Kind.FLOAT):
        return []
    try:
        return [number for number in map(float, tensor.numpy().flat) if math.isfinite(number)]
    except CkptscopeError:  # The run reports it, if it needs that constant.
        return []
