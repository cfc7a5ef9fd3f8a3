"""The report of what a model stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ckptscope.analysis.inspect.entries import Entry, entries_of, inner_constants, totals_by_role
from ckptscope.analysis.inspect.scopes import Order, Scope
from ckptscope.analysis.report import tensor_json
from ckptscope.errors import CkptscopeError
from ckptscope.model import Graph, Kind, Model, QuantizedWeight, Role, Tensor

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import Stats

StatsByTensor: TypeAlias = Mapping[Tensor, "Stats | CkptscopeError"]


@dataclass(frozen=True)
class Listing:
    model: Model
    entries: list[Entry]
    tree: Scope
    """Of the entries that were asked for."""
    order: Order
    stats: StatsByTensor | None = None

    @property
    def errors(self) -> list[CkptscopeError]:
        """Why statistics are missing, but for types that have none."""
        asked = (e.tensor for e in self.tree.entries() if e.tensor.dtype.kind is not Kind.OPAQUE)
        results = (self.stats[tensor] for tensor in asked) if self.stats else ()
        return [result for result in results if isinstance(result, CkptscopeError)]

    def json(self) -> dict[str, Any]:
        model = self.model
        totals = totals_by_role(self.entries)
        weights = list(self.tree.entries())
        listed = stored_entries(model, weights)
        if self.order == "size":
            weights, listed = (sorted(each, key=lambda entry: -entry.nbytes) for each in (weights, listed))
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
            "tensors": [_entry_json(entry, self.stats) for entry in listed],
            "weights": [_weight_json(entry, entry.scheme, self.stats) for entry in weights if entry.scheme],
            "collections": {key: len(items) for key, items in model.collections.items()},
            "graph": model.graph and _graph_json(model, model.graph),
            "signatures": list(model.signatures),
            "metadata": model.metadata,
            "problems": model.problems,
        }


def stored_entries(model: Model, weights: Iterable[Entry]) -> list[Entry]:
    """What the files store for these weights, in their order."""
    if not model.quantized:
        return list(weights)
    by_tensor = {entry.tensor: entry for entry in entries_of(model)}
    stored = (tensor for entry in weights for tensor in entry.stored or [entry.tensor])
    return [by_tensor[tensor] for tensor in dict.fromkeys(stored)]


def _graph_json(model: Model, graph: Graph) -> dict[str, Any]:
    constants = [
        {**tensor_json(tensor), "name": name, "bytes": tensor.nbytes}
        for name, tensor in inner_constants(model)
    ]
    return {"nodes": len(graph.nodes), "functions": len(graph.functions), "constants": constants}


def _entry_json(entry: Entry, stats: StatsByTensor | None) -> dict[str, Any]:
    tensor = entry.tensor
    described: dict[str, Any] = {**tensor_json(tensor), "bytes": tensor.nbytes, "role": entry.role}
    if entry.alias:
        described["variable"] = entry.alias
    if entry.owner:
        described["owner"] = entry.owner
    if entry.tied_to:
        described["tied_to"] = entry.tied_to
    if entry.quantization:
        described["quantization"] = entry.quantization
    return described | _stats_json(tensor, stats)


def _weight_json(entry: Entry, scheme: QuantizedWeight, stats: StatsByTensor | None) -> dict[str, Any]:
    tensor = entry.tensor
    described = {
        "name": tensor.name,
        "shape": tensor.shape,
        "scheme": scheme.scheme,
        "bits": scheme.bits or None,
    }
    return described | {"stored": scheme.stored, "bytes": entry.nbytes} | _stats_json(tensor, stats)


def _stats_json(tensor: Tensor, stats: StatsByTensor | None) -> dict[str, Any]:
    if stats is None:
        return {}
    result = stats[tensor]
    return {"stats": None, "error": str(result)} if isinstance(result, CkptscopeError) else {"stats": result}
