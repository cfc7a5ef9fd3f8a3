"""Tensors that only one model has, and whether that makes the models differ."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import Weights, is_weight
from ckptscope.analysis.pairing.sketch import sketch_all
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.describe import stats
from ckptscope.errors import CkptscopeError
from ckptscope.model import Family, Kind, Model, Tensor
from ckptscope.model.nesting import scopes

_LAYER_OPERANDS = ("kernel", "recurrent", "bias", "gamma", "beta", "mean", "variance")


class Unpaired(NamedTuple):
    entry: Entry
    matters: bool
    """False across formats for what converters drop and add: optimizer state, counters and constants."""
    is_neutral: bool = False
    """Zeros that are only added and ones that only multiply, which converters drop and add."""
    is_folded: bool = False
    """Whether a pair with a normalization folded in accounts for it."""
    is_of_narrowing: bool = False
    """Whether quantization adds or drops such a tensor: an activation's scale, or a graph's constant."""


def unpaired(side: Weights, keys: Iterable[str], other: Model, scanner: Scanner) -> list[Unpaired]:
    entries = sorted(map(side.entries.__getitem__, keys), key=lambda entry: natural_key(entry.name))
    mattering, neutral = {entry.tensor.name for entry in entries} - side.folded, set[str]()
    is_converted = not side.model.shares_format(other)
    is_narrowed = _is_narrow(side.model) != _is_narrow(other) or len(side.model.quantized) != len(
        other.quantized
    )
    weights = [entry.tensor for entry in entries if is_weight(entry) and entry.tensor.name in mattering]
    if is_converted or (is_narrowed and side.model.graph is not None):
        neutral = {tensor.name for tensor in weights if _is_neutral(side, tensor, scanner)}
        constants = _constants(side.model, weights, other, scanner)
        constants |= {key for key in side.constants if not _is_layers(side, key)}
        kept = {tensor.name for tensor in weights} - neutral - constants
    else:
        kept = {key for key in mattering if not (is_narrowed and _is_activation_scale(side.model, key))}
    return [
        Unpaired(
            entry,
            key in (kept if is_converted else mattering),
            key in neutral,
            key in side.folded,
            key not in kept,
        )
        for entry in entries
        for key in [entry.tensor.name]
    ]


def _is_narrow(model: Model) -> bool:
    return any(each.dtype.kind is Kind.FLOAT and each.dtype.bits <= 16 for each in model.weights.values())


def _is_activation_scale(model: Model, key: str) -> bool:
    return key in model.usage and model.usage[key].is_activation_scale


def _is_layers(side: Weights, key: str) -> bool:
    """Whether a constant in a node is a layer's weight, and no mask or table that the source computes."""
    return key in side.entries and any(use.operand in _LAYER_OPERANDS for use in side.uses.get(key, ()))


def _is_neutral(side: Weights, tensor: Tensor, scanner: Scanner) -> bool:
    """A kernel of zeros is not: it would make its layer's output zero."""
    key, use = tensor.name, side.use(tensor.name)
    part = parse_name(side.items[key].label).part if side.names_layers else ""
    is_scale = part == "gamma" or (part == "kernel" and tensor.ndim == 1)
    if use and use.operand in ("mean", "variance"):
        wanted: tuple[int, ...] = (int(use.operand == "variance"),)
    elif side.names_layers and use is None:
        wanted = (
            (1,) if is_scale else (0,) if part in ("bias", "beta") or "bias" in side.items[key].label else ()
        )
    elif is_scale or (use and (use.operand == "gamma" or use.facts.family is Family.MULTIPLY)):
        wanted = (1,)
    else:
        wanted = () if use and use.operand in ("kernel", "recurrent") else (0,)
    try:
        found = stats(tensor, distribution=False, scanner=scanner) if wanted else None
    except CkptscopeError:
        return False
    return found is not None and not (found.nan or found.inf) and (found.min, found.max) == 2 * wanted


def _constants(model: Model, tensors: Sequence[Tensor], other: Model, scanner: Scanner) -> set[str]:
    """A graph that stores its constants among its weights has some that the other model keeps in its code."""
    if model.graph is None or model.variables or not tensors:
        return set()
    graphs = [scope.graph for scope in scopes(other.graph)] if other.graph and other.variables else []
    stated = filter(None, (graph.constant(value) for graph in graphs for value in graph.producers))
    classes = {shape_class(tensor.shape) for tensor in tensors}
    known = _contents([tensor for tensor in stated if shape_class(tensor.shape) in classes], scanner)
    classes = {shape_class(tensor.shape) for tensor in known}
    ours = _contents([tensor for tensor in tensors if shape_class(tensor.shape) in classes], scanner)
    contents = set(known.values())
    found = {tensor.name for tensor, content in ours.items() if content in contents}
    return found | {tensor.name for tensor in tensors if tensor.size <= 1}


def _contents(tensors: Sequence[Tensor], scanner: Scanner) -> dict[Tensor, Hashable]:
    sketches = zip(tensors, sketch_all(tensors, scanner), strict=True)
    return {tensor: (shape_class(tensor.shape), sketch.fingerprint) for tensor, sketch in sketches if sketch}
