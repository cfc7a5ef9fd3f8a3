"""Joins a graph to a checkpoint: each variable gets the values that restoring would give it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptscope.errors import CorruptFileError, quote_names
from ckptscope.model import MissingStorage, Model, Problem, Role, Tensor, TensorMap, Usage, Variable
from ckptscope.model.graph import shapes_agree
from ckptscope.readers.tensorflow.object_graph import keys_by_object
from ckptscope.readers.tensorflow.saver import Part, Stored
from ckptscope.readers.tensorflow.variables import Declarations


def attach(checkpoint: Model, graph_model: Model) -> Model:
    """`checkpoint`, with the graph and all that goes with it."""
    declarations = Declarations(graph_model.require_graph())
    places, by_saver = declarations.stored(checkpoint.tensors)
    if not by_saver:
        places = _by_other_names(places, checkpoint)
    if unplaced := {n: at for n, at in declarations.object_ids.items() if not by_saver or n not in places}:
        keys = keys_by_object(checkpoint.tensors)
        places |= {name: Stored(keys[at]) for name, at in unplaced.items() if at in keys}
    variables = {name: _bind(name, places.get(name), declarations, checkpoint) for name in declarations.nodes}
    collections = {
        key: tuple(variables[item.node] if isinstance(item, Variable) else item for item in items)
        for key, items in graph_model.collections.items()
    }
    held = {variable.name: variable.tensor for variable in variables.values() if variable.tensor}
    return replace(
        checkpoint,
        tensors=TensorMap(checkpoint.tensors.values(), checkpoint.tensors.aliases, held),
        usage=_refined_usage(checkpoint, variables, declarations),
        graph=graph_model.graph,
        variables=tuple(variables.values()),
        collections=collections,
        signatures=graph_model.signatures,
        setup_ops=graph_model.setup_ops,
        assets=graph_model.assets,
        tables=dict(_tables(places, checkpoint)),
        producer=graph_model.producer or checkpoint.producer,
        problems=(
            *checkpoint.problems,
            *graph_model.problems,
            *_disagreements(variables, checkpoint, graph_model.path),
        ),
        notes=(*checkpoint.notes, *graph_model.notes),
        sources=(*checkpoint.sources, *graph_model.sources),
    )


def _by_other_names(places: Mapping[str, Stored], checkpoint: Model) -> dict[str, Stored]:
    """With no saver to go by, a variable is also found under `name:0`, or as an object of that name."""
    keys: dict[str, list[str]] = {}
    for key, alias in checkpoint.tensors.aliases.items():
        keys.setdefault(alias.removesuffix(":0"), []).append(key)
    found = {}
    for name, place in places.items():
        named = keys.get(place.key, [])
        choices = (place.key, f"{place.key}:0", *(named if len(named) == 1 else ()))
        found[name] = place._replace(key=next((k for k in choices if k in checkpoint.tensors), place.key))
    return found


def _tables(places: Mapping[str, Stored], checkpoint: Model) -> Iterator[tuple[str, tuple[Tensor, Tensor]]]:
    tensors = checkpoint.tensors
    for name, place in places.items():
        if place.key in tensors and place.values_key is not None and place.values_key in tensors:
            yield name, (tensors[place.key], tensors[place.values_key])


def _bind(name: str, place: Stored | None, declarations: Declarations, checkpoint: Model) -> Variable:
    if place is None or place.key not in checkpoint.tensors:
        return declarations.variable(name, place)
    variable = declarations.variable(name, place, checkpoint.role(place.key))
    tensor = whole = checkpoint.tensors[place.key]
    if place.part is not None:
        if not _lies_within(place.part, whole.shape):
            return _misfit(variable, whole, place.part.full_shape, checkpoint.path)
        box = [slice(at, at + size) for at, size in zip(place.part.offsets, place.part.shape, strict=True)]
        tensor = whole if place.part.shape == whole.shape else replace(whole.sliced(box), name=name)
    if declarations.nodes[name].op == "Variable" and variable.shape == ():
        variable = replace(variable, shape=tensor.shape)  # This op writes an unknown shape as a scalar's.
    if place.is_reshaped and variable.shape is not None and None not in variable.shape:
        wanted = tuple(size or 0 for size in variable.shape)
        tensor = replace(tensor, shape=wanted) if math.prod(wanted) == tensor.size else tensor
    same_type = variable.dtype is None or variable.dtype.name == tensor.dtype.name
    if not same_type or not shapes_agree(tensor.shape, variable.shape):
        return _misfit(variable, whole, variable.shape, checkpoint.path)
    return replace(variable, tensor=tensor)


def _lies_within(part: Part, shape: tuple[int, ...]) -> bool:
    if part.full_shape != shape or not len(part.offsets) == len(part.shape) == len(shape):
        return False
    return all(0 <= at <= at + n <= size for at, n, size in zip(part.offsets, part.shape, shape, strict=True))


class _MisfitError(CorruptFileError):
    """Stored values of another type or shape than their variable's."""


def _misfit(variable: Variable, stored: Tensor, shape: tuple[int | None, ...] | None, path: str) -> Variable:
    """The variable, with values that refuse to be read."""
    error = _MisfitError(
        f"is {stored.dtype} {list(stored.shape)}, but the graph's variable {variable.node!r} needs"
        f" {variable.dtype}{'' if shape is None else f' {list(shape)}'}",
        where=f"{path}, tensor {stored.name!r}",
        hint="The graph and the checkpoint are of different models.",
    )
    return replace(variable, tensor=replace(stored, storage=MissingStorage(error)))


def _disagreements(
    variables: Mapping[str, Variable], checkpoint: Model, graph_path: str
) -> Iterator[Problem]:
    hint = "To compare the two, use check with `restore_into=GRAPH`."
    stored = [variable for variable in variables.values() if variable.key is not None]
    if misfits := {
        v.key or "": None for v in stored if v.tensor and isinstance(v.tensor.storage.fault, _MisfitError)
    }:
        message = f"{graph_path}: needs another type or shape than is stored for {quote_names(misfits)}"
        yield Problem("graph-mismatch", message, hint, tuple(misfits))
    # A checkpoint that lists nothing has a problem of its own.
    if checkpoint.tensors and (absent := [variable.node for variable in stored if variable.tensor is None]):
        message = f"{graph_path}: the checkpoint has no values for {quote_names(absent)}"
        yield Problem("missing-variable", message, hint, is_warning=True)


def _refined_usage(
    checkpoint: Model, variables: Mapping[str, Variable], declarations: Declarations
) -> dict[str, Usage]:
    usage = dict(checkpoint.usage)
    for name, variable in variables.items():
        if variable.key is None or variable.tensor is None:
            continue
        owner = variables.get(declarations.evidence.owners.get(name, ""))
        if variable.role is Role.PARAMETER:
            usage.pop(variable.key, None)
        elif variable.role is Role.OPTIMIZER and owner is not None and owner.tensor is not None:
            usage[variable.key] = Usage(Role.OPTIMIZER, owner.key)
        elif variable.role is not checkpoint.role(variable.key):
            usage[variable.key] = Usage(variable.role)
    return usage
