"""Lazy tensors that are functions of a graph's constants, and that can be made again from other values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ckptscope.model import Family, Graph, Kind, QuantizedWeight, Tensor
from ckptscope.model.nesting import Address
from ckptscope.model.walk import Use

_NUMBERS = (Kind.FLOAT, Kind.INT, Kind.UINT)


class UnknownSchemeError(Exception):
    """Codes whose real values cannot be told, and why."""


class Recipe(NamedTuple):
    result: Tensor
    function: Callable[..., Tensor] | None = None
    """None for a constant."""
    arguments: tuple[Recipe | None, ...] = ()
    scheme: str = ""
    bits: int = 0

    def named(self, scheme: str, bits: int) -> Recipe:
        return self._replace(scheme=scheme, bits=bits)

    def constants(self) -> Iterator[Tensor]:
        if self.function is None:
            yield self.result
        for each in filter(None, self.arguments):
            yield from each.constants()

    def made_from(self, replaced: Mapping[Tensor, Tensor]) -> Tensor:
        if self.function is None:
            return replaced.get(self.result, self.result)
        return self.function(*(each and each.made_from(replaced) for each in self.arguments))

    def weight(self, graph: Graph) -> QuantizedWeight:
        """Constants in nodes and subgraphs are no stored tensors, so they stay inside it."""
        stored = [t for t in dict.fromkeys(self.constants()) if graph.initializers.get(t.name) is t]

        def decode(*given: Tensor) -> Tensor:
            return self.made_from(dict(zip(stored, given, strict=True)))

        return QuantizedWeight(self.scheme, self.bits, tuple(each.name for each in stored), decode)


def recipe_of(function: Callable[..., Tensor], *arguments: Recipe | Tensor | None) -> Recipe:
    recipes = tuple(Recipe(each) if isinstance(each, Tensor) else each for each in arguments)
    return Recipe(function(*(each and each.result for each in recipes)), function, recipes)


def operand(source: Address) -> Recipe:
    """A scale, a zero point or an index."""
    constant, graph = source.constant, source.scope.graph
    node = graph.producers.get(source.local_name)
    if constant is None and node and graph.family(node) is Family.CONSTANT:
        keys = ("value_float", "value_floats")
        floats = next((node.attributes[key] for key in keys if key in node.attributes), None)
        constant = None if floats is None else Tensor.from_array(source.name, floats)
    if constant is None or constant.dtype.kind not in _NUMBERS:
        raise UnknownSchemeError(f"its scale or zero point {source.name!r} is no constant number")
    return Recipe(constant)


def optional(use: Use, position: int) -> Recipe | None:
    return operand(use.source(position)) if any(use.node.inputs[position : position + 1]) else None


def integer(use: Use, attribute: str, default: int | None = None) -> int:
    value = use.node.attributes.get(attribute, default)
    if not isinstance(value, int):
        raise UnknownSchemeError(f"its {attribute} is not stated as an integer")
    return value
