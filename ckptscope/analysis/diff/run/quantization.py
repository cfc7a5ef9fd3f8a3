"""The scales of activations, in a graph that states them as operands and not as types."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ckptscope.model import Family, Graph, Model, Node, Quantization, ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.walk import small_numbers


def with_activation_scales(model: Model) -> Model:
    """A copy whose runs see quantized activations as the real values that they stand for."""
    graph = model.require_graph()
    found = {
        value: stated
        for node in graph.nodes
        for value, at in _scaled_values(graph, node)
        if graph.constant(value) is None and (stated := _type_by(graph, *node.inputs[at : at + 2]))
        if value not in graph.inputs and value not in graph.outputs
    }
    return replace(model, graph=replace(graph, types={**graph.types, **found})) if found else model


def _scaled_values(graph: Graph, node: Node) -> Iterator[tuple[str, int]]:
    """Each with the position of its scale, which its zero point follows."""
    facts = graph.dialect.op_facts(node.op, node.domain)
    for at in (at for at, each in enumerate(facts.operands[: len(node.inputs)]) if each == "scale"):
        is_of_input = (
            at and facts.operands[at - 1] in ("data", "kernel") and facts.family is not Family.QUANTIZE
        )
        yield node.inputs[at - 1] if is_of_input else node.outputs[0], at


def _type_by(graph: Graph, scale: str, zero_point: str = "") -> ValueType | None:
    scales, zero = small_numbers(graph.constant(scale)), graph.constant(zero_point)
    if len(scales) != 1 or scales[0] <= 0 or (zero_point and (zero is None or "int" not in zero.dtype.name)):
        return None
    zeros = tuple(map(int, small_numbers(zero))) or (0,)
    return ValueType(
        zero.dtype if zero else DTYPES["uint8"], None, quantization=Quantization((scales[0],), zeros, None)
    )


def quantized_input(model: Model, name: str) -> ValueType | None:
    """The type that an input has, or is given at once, if that is quantized."""
    graph = model.require_graph()
    readers = (node for node in graph.consumers.get(name, ()) if graph.family(node) is Family.QUANTIZE)
    types = (graph.types.get(value) for value in (name, *(node.outputs[0] for node in readers)))
    return next((each for each in types if each and each.is_quantized), None)


def real_range(declared: ValueType) -> tuple[float, float] | None:
    """Of a quantized type with one scale."""
    how, dtype = declared.quantization, declared.dtype
    if not declared.is_quantized or how is None or dtype is None or len(how.scales) != 1:
        return None
    low = 0 if dtype.name.startswith("u") else -(1 << dtype.bits - 1)
    first = low - sum(how.zero_points[:1])
    return first * how.scales[0], (first + (1 << dtype.bits) - 1) * how.scales[0]


def schemes_of(model: Model) -> frozenset[str]:
    return frozenset(weight.scheme for weight in model.quantized.values())
