"""Tensors that only one model has, and whether that makes the models differ."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import shape_class, squeezed
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import Weights, is_weight
from ckptscope.analysis.pairing.sketch import sketch_all
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.describe import stats
from ckptscope.errors import CkptscopeError
from ckptscope.model import Family, Kind, Model, Tensor
from ckptscope.model.nesting import scopes

_LAYER_OPERANDS = ("kernel", "recurrent", "bias", "gamma", "beta", "mean", "variance")
_LEARNED = re.compile(r"bias|\.weight$|/alpha$", re.I)
_MAX_TABLE_SIZE = 1 << 24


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
    is_converted = side.is_converted or not side.model.shares_format(other)
    is_narrowed = _is_narrow(side.model) != _is_narrow(other) or len(side.model.quantized) != len(
        other.quantized
    )
    weights = [entry.tensor for entry in entries if is_weight(entry) and entry.tensor.name in mattering]
    if is_converted or (is_narrowed and side.model.graph is not None):
        neutral = {tensor.name for tensor in weights if _is_neutral(side, tensor, scanner)}
        constants = _constants(side, weights, other, scanner)
        constants |= {tensor.name for tensor in weights if is_converted and _is_generated(side, tensor)}
        constants |= {key for key in side.constants if not _is_layers(side, key)}
        kept = {tensor.name for tensor in weights} - neutral - constants
    else:
        kept = {key for key in mattering if not (is_narrowed and _is_activation_scale(side.model, key))}
        if side.model.graph and side.model.graph.dialect.keeps_layers:  # Its formats differ in the rest.
            kept = {tensor.name for tensor in weights}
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


def _is_generated(side: Weights, tensor: Tensor) -> bool:
    """A causal mask or, in an export, a table of sines and cosines, whose first position has only 0 and 1."""
    shape = squeezed(tensor.shape)
    if len(shape) < 2 or not 0 < tensor.size <= _MAX_TABLE_SIZE or _is_layers(side, tensor.name):
        return False
    if tensor.dtype.kind is Kind.COMPLEX:
        return False
    import numpy as np

    try:
        values = tensor.numpy().astype(np.float64).reshape(-1, *shape[-2:])
    except (CkptscopeError, TypeError, ValueError):
        return False
    below, above = values[0, -1, 0], values[0, 0, -1]
    if below != above and (values == np.where(np.tri(shape[-2], shape[-1]), below, above)).all():
        return True
    is_bounded = 0 < np.abs(values).max() <= 1 and values[0, 0].size > 3
    use = side.use(tensor.name)
    is_table = not side.names_layers and use is not None and use.facts.family in (Family.MULTIPLY, Family.ADD)
    return bool(is_table and is_bounded and np.isin(values[0, 0], (0, 1)).all())


def _constants(side: Weights, tensors: Sequence[Tensor], other: Model, scanner: Scanner) -> set[str]:
    """A graph that stores its constants among its weights has some that the other model keeps in its code."""
    if side.model.graph is None or side.model.variables or not tensors:
        return set()
    graphs = [scope.graph for scope in scopes(other.graph)] if other.graph and other.variables else []
    stated = filter(None, (graph.constant(value) for graph in graphs for value in graph.producers))
    classes = {shape_class(tensor.shape) for tensor in tensors}
    known = _contents([tensor for tensor in stated if shape_class(tensor.shape) in classes], scanner)
    classes = {shape_class(tensor.shape) for tensor in known}
    ours = _contents([tensor for tensor in tensors if shape_class(tensor.shape) in classes], scanner)
    contents = set(known.values())
    found = {tensor.name for tensor, content in ours.items() if content in contents}
    singles = (tensor.name for tensor in tensors if tensor.size <= 1 and not _is_layers(side, tensor.name))
    return found | {
        key for key in singles if _is_fill(side, key) or not _LEARNED.search(side.items[key].label)
    }


def _is_fill(side: Weights, key: str) -> bool:
    """What a mask puts in the place of a score."""
    return {use.facts.family for use in side.uses.get(key, ())} == {Family.SELECT}


def _contents(tensors: Sequence[Tensor], scanner: Scanner) -> dict[Tensor, Hashable]:
    sketches = zip(tensors, sketch_all(tensors, scanner), strict=True)
    return {tensor: (shape_class(tensor.shape), sketch.fingerprint) for tensor, sketch in sketches if sketch}
