"""What a graph does with each variable, which tells its role more surely than its name does."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping

from ckptscope.model import DType, Family, Graph, Kind, Node, Role, Shape
from ckptscope.readers.tensorflow.saver import FORWARDING, variable_behind

_AVERAGING_SCOPE = re.compile(r"AssignMovingAvg|ExponentialMovingAverage")


class Evidence:
    """All by the names of variables' nodes."""

    def __init__(
        self, graph: Graph, trainable: Mapping[str, bool | None], global_steps: Container[str]
    ) -> None:
        self.trainable = trainable
        self.global_steps = global_steps
        self.owners: dict[str, str] = {}
        """For an optimizer's slot, the variable that it belongs to."""
        self._graph = graph
        self._optimized: set[str] = set()
        self._used_as: dict[str, Role] = {}
        for node in graph.nodes if trainable else ():
            family = graph.family(node)
            if family is Family.OPTIMIZER and node.inputs:
                self._note_optimizer(node)
            elif family is Family.NORM:
                named = zip(node.inputs, graph.dialect.facts(node).operands, strict=False)
                self._note(
                    tuple(value for value, what in named if what in ("mean", "variance")), Role.STATISTIC
                )
            elif node.op.startswith("AssignSub") and _AVERAGING_SCOPE.search(node.name):
                self._note(node.inputs[:1], Role.STATISTIC)
            elif node.op.startswith("AssignAdd"):
                self._note(node.inputs[:1], Role.COUNTER)

    def _note(self, values: tuple[str, ...], role: Role) -> None:
        for value in values:
            if name := variable_behind(self._graph, value, (*FORWARDING, Family.READ, Family.CAST)):
                self._used_as[name] = role

    def _note_optimizer(self, node: Node) -> None:
        """Its inputs are the variable, then its slots, then settings and the gradient."""
        target = variable_behind(self._graph, node.inputs[0])
        if target is None:
            return
        self._optimized.add(target)
        for at, value in enumerate(node.inputs[1:], 1):
            # It gets its slots as variables, but its settings as values, through an Identity.
            slot = variable_behind(self._graph, value, (Family.SWITCH, Family.ENTER))
            if slot is None:
                self._note(node.inputs[at:], Role.OPTIMIZER)
                break
            self.owners[slot] = target

    def role(self, name: str, guess: Role) -> Role:
        """The role of a variable whose name suggests `guess`."""
        attributes = self._graph.by_name[name].attributes
        dtype = attributes.get("dtype")
        is_real = isinstance(dtype, DType) and dtype.kind in (Kind.FLOAT, Kind.COMPLEX)
        is_scalar = attributes.get("shape") in (Shape(()), Shape((1,)))
        if name in self.global_steps:
            return Role.COUNTER
        if name in self._optimized:
            return Role.PARAMETER
        if name in self.owners:
            return Role.OPTIMIZER
        used_as = self._used_as.get(name)
        if guess is Role.PARAMETER and used_as and (is_scalar or used_as is Role.STATISTIC):
            return used_as
        # People leave counters and moving averages trainable by oversight, but no optimizer's slots.
        if guess is Role.OPTIMIZER and self.trainable[name] and is_real and not is_scalar:
            return Role.PARAMETER
        return guess
