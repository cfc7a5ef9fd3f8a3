"""What a graph does with an input, which tells what values and sizes suit it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ckptscope.model import Family, Model, Tensor
from ckptscope.model.facts import Trait
from ckptscope.model.nesting import Address, scopes
from ckptscope.model.walk import Use, small_numbers, uses

_SAME_SHAPE = (Family.ADD, Family.SUBTRACT, Family.MULTIPLY, Family.DIVIDE, Family.ACTIVATION)
_SAME_ELEMENTS = (Family.RESHAPE, Family.TRANSPOSE, Family.SLICE)


class InputUses:
    def __init__(self, model: Model, name: str) -> None:
        self.model = model
        self._variables = {variable.name: variable for variable in model.variables}
        self._start = model.address(name)

    def table_size(self) -> int | None:
        """The rows of the smallest table that the input's values are looked up in."""
        sizes = []
        for use in (use for use in self._uses(*_SAME_ELEMENTS, Family.SELECT) if use.operand == "indices"):
            if use.facts.family is Family.LOOKUP:
                axis, *_ = small_numbers(use.source("axis").constant) or [use.facts.axis]
                shape = self._shape(use.source("data"))
                sizes += [shape[int(axis)]] if -len(shape) <= axis < len(shape) else []
            else:
                sizes += map(int, small_numbers(use.source("depth").constant)[:1])
        return min(filter(None, sizes), default=None)

    def vocabulary(self) -> Tensor | None:
        """The keys of the table that the input is looked up in, if the graph holds them."""
        for use in self._uses(*_SAME_ELEMENTS):
            if use.facts.family is Family.TABLE_LOOKUP and use.operand == "keys":
                for other in uses(use.source("data"), lambda each: False):
                    keys = other.source("keys").constant if other.facts.family is Family.TABLE_FILL else None
                    if keys is not None and keys.size:
                        return keys
        return None

    def dropout_off(self) -> float | None:
        """The value that turns dropout off, if the input controls it: 1 to keep, or 0 to drop."""
        for use in self._uses():
            node, graph, family = use.node, use.scope.graph, use.facts.family
            is_complement = sum(map(_takes_complement, use.via)) % 2
            later = {
                graph.family(reader) for value in node.outputs for reader in graph.consumers.get(value, ())
            }
            if family is Family.ADD and Family.FLOOR in later:  # floor(keep_prob + uniform)
                return float(not is_complement)
            is_drawn = family is Family.AT_LEAST and use.position == 1 and "random_uniform" in node.inputs[0]
            if is_drawn or use.operand == "rate":
                return float(is_complement)
        return None

    def parsers(self) -> list[Use]:
        """The nodes that parse the input as `tf.Example` records."""
        return [use for use in self._uses(*_SAME_ELEMENTS) if use.facts.family is Family.PARSE]

    def is_decoded(self) -> bool:
        """Whether it may be a picture's or a sound's bytes. The way there may lead through a loop's lists."""
        graphs = dict.fromkeys(scope.graph for scope in scopes(self.model.require_graph()))
        return not self.is_file_name() and any(
            graph.dialect.trait(n) is Trait.DECODER for graph in graphs for n in graph.nodes
        )

    def is_file_name(self) -> bool:
        return any(
            use.scope.graph.dialect.trait(use.node) is Trait.FILE for use in self._uses(*_SAME_ELEMENTS)
        )

    def reshaped_to(self) -> list[int]:
        """The first shape that the input is given; empty if it keeps its own."""
        shapes = (small_numbers(use.source("shape").constant) for use in self._uses(*_SAME_SHAPE))
        return [int(size) for size in next(filter(None, shapes), [])]

    def needed_shape(self) -> tuple[int | None, ...] | None:
        """The shape that the first layer takes, for an input that does not declare all of it."""
        for use in (use for use in self._uses(*_SAME_SHAPE) if use.position == 0):
            facts, kernel = use.facts, self._shape(use.source(1))
            data, axes = facts.layout(0, len(kernel)), facts.layout(1, len(kernel))
            if data and axes:
                shared = "i" if "i" in data else "o"  # A depthwise kernel has an output for each channel.
                size = kernel[axes.index(shared)]
                return tuple(size * facts.groups if size and each == shared else None for each in data)
            if (target := small_numbers(use.source("shape").constant))[:1] == [-1]:
                return None, int(math.prod(target[1:]))
        return None

    def _uses(self, *through: Family) -> Iterator[Use]:
        def goes_on(use: Use) -> bool:
            is_passed = use.position == 0 and use.facts.family in through
            if use.facts.family is Family.SELECT:  # As in `where(ids < 0, ids + rows, ids)`.
                is_passed = use.position > 0 and Family.SELECT in through
            return is_passed or use.is_forwarded or _takes_complement(use)

        return uses(self._start, goes_on)

    def _shape(self, source: Address) -> tuple[int | None, ...]:
        known = source.constant or (None if source.scope.path else self._variables.get(source.local_name))
        return (known.shape if known else None) or ()


def _takes_complement(use: Use) -> bool:
    """Whether the node makes the value one minus itself."""
    is_subtracted = use.facts.family is Family.SUBTRACT and use.position == 1
    return is_subtracted and small_numbers(use.source(0).constant) == [1]
