"""The tensors to check, each with what its values are expected to be like."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import entries_of, inner_constants
from ckptscope.model import Family, Graph, Model, Role, Tensor
from ckptscope.model.nesting import Scope
from ckptscope.model.walk import origin

_VARIANCE = re.compile(r"(moving|running|pop|population)_?var(iance)?(_[0-9]+)?(:0)?$", re.IGNORECASE)


class CheckedTensor(NamedTuple):
    name: str
    label: str
    """Its variable's name where it has one, which says more of what it is for."""
    tensor: Tensor
    role: Role
    is_variance: bool = False
    is_trained: bool | None = None
    """None where the files do not say. False for a graph's constant that is not listed as a tensor."""
    is_fill_value: bool = False
    """Whether the graph only chooses it in place of a result, as for a label that is out of range."""


def checked_tensors(model: Model) -> list[CheckedTensor]:
    """The weights in order, and then the constants that only the graph's nodes hold."""
    trained = {variable.key: variable.trainable for variable in model.variables}
    variances = set(_variance_inputs(model.graph)) if model.graph else set()
    variances |= {key for key, values in model.graph_values.items() if not variances.isdisjoint(values)}
    checked = []
    for entry in entries_of(model, real=True):
        name, label = entry.tensor.name, entry.alias or entry.name
        is_variance = name in variances or _VARIANCE.search(label) is not None
        role, is_fill_value = entry.role, _is_only_selected(model, name)
        checked.append(
            CheckedTensor(name, label, entry.tensor, role, is_variance, trained.get(name), is_fill_value)
        )
    checked += (
        CheckedTensor(name, name, tensor, Role.OTHER, name in variances, is_trained=False)
        for name, tensor in inner_constants(model)
    )
    return checked


def _is_only_selected(model: Model, name: str) -> bool:
    if model.graph is None or model.variables or name not in model.graph_values:
        return False
    readers = model.graph.consumers.get(model.graph_values[name][0], ())
    return {model.graph.family(node) for node in readers} == {Family.SELECT}


def _variance_inputs(graph: Graph) -> Iterator[str]:
    """Where the values come from that normalizations take as their variance."""
    for node in (node for node in graph.nodes if graph.family(node) is Family.NORM):
        for value, operand in zip(node.inputs, graph.dialect.facts(node).operands, strict=False):
            if operand == "variance":
                yield origin(Scope(graph), value).local_name
