"""A model's summary as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ckptscope.analysis.inspect.entries import Entry, inner_constants, totals_by_role
from ckptscope.analysis.inspect.scopes import Scope
from ckptscope.errors import CkptscopeError
from ckptscope.model import Graph, Model, Role, Tensor

if TYPE_CHECKING:
    from ckptscope.render.inspect.scopes import StatsByName


def summary_json(
    model: Model, entries: list[Entry], tree: Scope, stats: StatsByName | None, *, by_size: bool
) -> dict[str, Any]:
    totals = totals_by_role(entries)
    listed = sorted(tree.entries(), key=lambda entry: -entry.tensor.nbytes) if by_size else tree.entries()
    return {
        "path": model.path,
        "format": model.format,
        "producer": model.producer,
        "step": model.step,
        "global_step": model.global_step,
        "parameters": totals[Role.PARAMETER].elements if Role.PARAMETER in totals else 0,
        "totals": {
            role: {"tensors": each.tensors, "elements": each.elements, "bytes": each.nbytes}
            for role, each in totals.items()
        },
        "tensors": [_entry_json(entry, stats) for entry in listed],
        "collections": {key: len(items) for key, items in model.collections.items()},
        "graph": model.graph and _graph_json(model, model.graph),
        "signatures": list(model.signatures),
        "metadata": model.metadata,
        "problems": model.problems,
    }


def _graph_json(model: Model, graph: Graph) -> dict[str, Any]:
    constants = [{"name": name, **_tensor_json(tensor)} for name, tensor in inner_constants(model)]
    return {"nodes": len(graph.nodes), "functions": len(graph.functions), "constants": constants}


def _tensor_json(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape, "bytes": tensor.nbytes}


def _entry_json(entry: Entry, stats: StatsByName | None) -> dict[str, Any]:
    tensor = entry.tensor
    described: dict[str, Any] = {"name": tensor.name, **_tensor_json(tensor), "role": entry.role}
    if entry.alias:
        described["variable"] = entry.alias
    if entry.owner:
        described["owner"] = entry.owner
    if entry.tied_to:
        described["tied_to"] = entry.tied_to
    if entry.quantization:
        described["quantization"] = entry.quantization
    if stats is not None:
        result = stats[tensor.name]
        failed = isinstance(result, CkptscopeError)
        described |= {"stats": None, "error": str(result)} if failed else {"stats": result}
    return described
