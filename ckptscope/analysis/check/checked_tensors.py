"""The tensors to check, each with what its values are expected to be like."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import entries_of, inner_constants
from ckptscope.model import Graph, Model, Role, Tensor

_VARIANCE = re.compile(r"(moving|running|pop|population)_?var(iance)?(_[0-9]+)?(:0)?$", re.IGNORECASE)
_VARIANCE_INPUT = 4
"""In ONNX's `BatchNormalization` and in TensorFlow's `FusedBatchNorm`s alike."""
_MAX_HOPS = 8


class CheckedTensor(NamedTuple):
    name: str
    label: str
    """Its variable's name where it has one, which says more of what it is for."""
    tensor: Tensor
    role: Role
    is_variance: bool = False
    is_trained: bool | None = None
    """None where the files do not say. False for a graph's constant that is not listed as a tensor."""


def checked_tensors(model: Model) -> list[CheckedTensor]:
    """The stored tensors in order, and then the constants that only the graph's nodes hold."""
    trained = {variable.key: variable.trainable for variable in model.variables}
    variances = set(_variance_inputs(model.graph)) if model.graph else set()
    variances |= {variable.key or "" for variable in model.variables if variable.node in variances}
    checked = []
    for entry in entries_of(model):
        name, label = entry.tensor.name, entry.alias or entry.name
        is_variance = name in variances or _VARIANCE.search(label) is not None
        checked.append(CheckedTensor(name, label, entry.tensor, entry.role, is_variance, trained.get(name)))
    checked += (
        CheckedTensor(name, name, tensor, Role.OTHER, name in variances, is_trained=False)
        for name, tensor in inner_constants(model)
    )
    return checked


def _variance_inputs(graph: Graph) -> Iterator[str]:
    """The names that what batch normalization takes as its variance may be stored under."""
    for node in graph.nodes:
        is_batch_norm = node.op == "BatchNormalization" or re.fullmatch(r"FusedBatchNorm(V[23])?", node.op)
        if is_batch_norm and len(node.inputs) > _VARIANCE_INPUT:
            value = node.inputs[_VARIANCE_INPUT]
            for _ in range(_MAX_HOPS):
                producer = graph.producers.get(value)
                if (
                    producer is None
                    or producer.op not in ("Identity", "ReadVariableOp")
                    or not producer.inputs
                ):
                    break
                value = producer.inputs[0]
            yield from (value, value.removesuffix(":0"))
