"""What a graph does with each variable, which tells its role more surely than its name does."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping

from ckptscope.model import DType, Graph, Kind, Node, Role, Shape
from ckptscope.readers.tensorflow.saver import FORWARDING_OPS, variable_behind

_OPTIMIZER_OP = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")
_READING_OPS = FORWARDING_OPS | {"ReadVariableOp", "Cast"}
_PASSING_OPS = FORWARDING_OPS - {"Identity"}
"""These hand on the variable itself, which is how an optimizer gets its slots but not its settings."""
_BATCH_NORM_OPS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_DECAYING_OPS = frozenset({"AssignSub", "AssignSubVariableOp"})
_COUNTING_OPS = frozenset({"AssignAdd", "AssignAddVariableOp"})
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
        optimizer_ops = {op for op in {node.op for node in graph.nodes} if _OPTIMIZER_OP.match(op)}
        for node in graph.nodes if trainable else ():
            if node.op in optimizer_ops and node.inputs:
                self._note_optimizer(node)
            elif node.op in _BATCH_NORM_OPS:
                self._note(node.inputs[3:5], Role.STATISTIC)
            elif node.op in _DECAYING_OPS and _AVERAGING_SCOPE.search(node.name):
                self._note(node.inputs[:1], Role.STATISTIC)
            elif node.op in _COUNTING_OPS:
                self._note(node.inputs[:1], Role.COUNTER)

    def _note(self, values: tuple[str, ...], role: Role) -> None:
        for value in values:
            if name := variable_behind(self._graph, value, _READING_OPS):
                self._used_as[name] = role

    def _note_optimizer(self, node: Node) -> None:
        """Its inputs are the variable, then its slots, then settings and the gradient."""
        target = variable_behind(self._graph, node.inputs[0])
        if target is None:
            return
        self._optimized.add(target)
        for at, value in enumerate(node.inputs[1:], 1):
            slot = variable_behind(self._graph, value, _PASSING_OPS)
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
