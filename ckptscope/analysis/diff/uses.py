"""Where a graph uses each stored tensor, and what the op there takes its axes to mean."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptscope.analysis.pairing.axes import Permutation, identity, inverse, permuted
from ckptscope.analysis.run.uses import constant_of, small_numbers
from ckptscope.limits import MAX_NESTING
from ckptscope.model import Graph, Model, Node
from ckptscope.model.nesting import inner_graphs

_PASSING = frozenset(
    {"Identity", "ReadVariableOp", "Cast", "Enter", "RefEnter", "Switch", "RefSwitch", "DequantizeLinear"}
)
_RESHAPING = frozenset({"Reshape", "ExpandDims", "Unsqueeze", "Squeeze"})
_HOUSEKEEPING = re.compile(r".*(Assign|Save|Restore|Apply|Initialized|Summary|Shape|L2Loss|DisableCopy)")
_PRODUCTS = frozenset({"MatMul", "Gemm", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "_FusedMatMul"})
_TRANSPOSING = (("transpose_a", "transA", "adj_x"), ("transpose_b", "transB", "adj_y"))
_KERNELS = {
    "Conv": "oi{}",
    "ConvTranspose": "io{}",
    "Conv2D": "{}io",
    "Conv3D": "{}io",
    "Conv2DBackpropInput": "{}oi",
    "DepthwiseConv2dNative": "{}oi",
}
_MAX_STEPS = 1000
"""From one tensor: functions that each call the next one twice make exponentially many."""


class Use(NamedTuple):
    position: tuple[int, ...]
    """Sorts tensors in the order in which the graph uses them."""
    node: Node
    axes: str | None
    """A letter for each stored axis: `i` for inputs, `o` for outputs, and `d`, `h` and `w` for space."""


def graph_values(model: Model) -> dict[str, str]:
    """The name in the graph of each stored tensor that it has."""
    graph = model.graph
    if graph is None:
        return {}
    if model.variables:
        return {v.key: v.name for v in model.variables if v.key is not None and v.key in model.tensors}
    return {key: name for key in model.tensors for name in (f"{key}:0", key) if graph.defines(name)}


def uses_of(model: Model) -> dict[str, list[Use]]:
    """By stored name, in the graph's order."""
    if model.graph is None:
        return {}
    finder = _Finder(model.graph)
    found = {
        key: list(finder.uses(name, model.tensors[key].ndim)) for key, name in graph_values(model).items()
    }
    return {key: sorted(uses, key=lambda use: use.position) for key, uses in found.items() if uses}


def main_use(uses: list[Use]) -> Use:
    """A layer comes before its gradients, but may come after a regularizer."""
    return next((use for use in uses if use.axes), uses[0])


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._numbers: dict[Graph, dict[str, int]] = {}

    def uses(self, name: str, rank: int) -> Iterator[Use]:
        queue: list[tuple[Graph, tuple[int, ...], str, Permutation | None]] = []
        queue.append((self._graph, (), name, identity(rank)))
        for graph, path, value, order in queue:
            for node in graph.consumers.get(value, ()) if len(queue) < _MAX_STEPS else ():
                if value not in node.inputs or _HOUSEKEEPING.match(node.op):
                    continue
                slot, here = node.inputs.index(value), (*path, self._number(graph, node))
                if slot == 0 and (node.op in _PASSING or node.op in _RESHAPING or node.op == "Transpose"):
                    queue += [
                        (graph, path, output, _order_after(graph, node, order)) for output in node.outputs
                    ]
                elif (body := self._called(node)) and slot < len(body.inputs) and len(path) < MAX_NESTING:
                    queue.append((body, here, body.inputs[slot], order))
                else:
                    yield Use((*here, slot), node, _stored_axes(node, slot, order))

    def _number(self, graph: Graph, node: Node) -> int:
        if graph not in self._numbers:
            self._numbers[graph] = {each.name: at for at, each in enumerate(graph.nodes)}
        return self._numbers[graph][node.name]

    def _called(self, node: Node) -> Graph | None:
        bodies = inner_graphs(node, self._graph.functions)
        return bodies[0].graph if len(bodies) == 1 and bodies[0].label in ("", "f") else None


def _order_after(graph: Graph, node: Node, order: Permutation | None) -> Permutation | None:
    """Which stored axis each axis of the node's output is."""
    if order is None or node.op in _RESHAPING:
        return None
    if node.op != "Transpose":
        return order
    permutation = node.attributes.get("perm", identity(len(order))[::-1])
    if len(node.inputs) > 1:
        permutation = [int(axis) for axis in small_numbers(constant_of(graph, node.inputs[1]))]
    is_sound = isinstance(permutation, tuple | list) and tuple(sorted(permutation)) == identity(len(order))
    return permuted(order, tuple(permutation)) if is_sound else None


def _stored_axes(node: Node, slot: int, order: Permutation | None) -> str | None:
    if order is None:
        return None
    if node.op in _PRODUCTS and slot < 2 and len(order) == 2:
        is_transposed = any(node.attributes.get(name) for name in _TRANSPOSING[slot])
        axes = "io" if bool(slot) != is_transposed else "oi"
    elif node.op in _KERNELS and slot == 1 and 3 <= len(order) <= 5:
        axes = _KERNELS[node.op].format("dhw"[5 - len(order) :])
    else:
        return None
    return "".join(axes[at] for at in inverse(order))
