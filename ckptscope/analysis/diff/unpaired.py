"""Tensors that only one model has, and whether that makes the models differ."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.side import Weights, is_weight
from ckptscope.analysis.pairing.sketch import sketch_all
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.model import Family, Model, Tensor
from ckptscope.model.nesting import scopes


class Unpaired(NamedTuple):
    entry: Entry
    matters: bool
    """False across formats for what converters drop and add: optimizer state, counters and constants."""
    is_zero_bias: bool = False
    """Across formats: zeros that the graph only adds, which converters drop too."""
    is_folded: bool = False
    """Whether a pair with `Status.FOLDED` accounts for it."""


def unpaired(
    side: Weights, keys: Iterable[str], folded: set[str], other: Model, scanner: Scanner
) -> list[Unpaired]:
    entries = sorted(map(side.entries.__getitem__, keys), key=lambda entry: natural_key(entry.name))
    mattering, zeros = {entry.tensor.name for entry in entries} - folded, set[str]()
    if not side.model.shares_format(other):
        weights = [entry.tensor for entry in entries if is_weight(entry) and entry.tensor.name in mattering]
        zeros = _zero_biases(side, weights, scanner)
        mattering = (
            {tensor.name for tensor in weights} - zeros - _constants(side.model, weights, other, scanner)
        )
    return [Unpaired(e, *(e.tensor.name in names for names in (mattering, zeros, folded))) for e in entries]


def _zero_biases(side: Weights, tensors: Sequence[Tensor], scanner: Scanner) -> set[str]:
    added = [
        tensor for tensor in tensors if (use := side.use(tensor.name)) and use.facts.family is Family.ADD
    ]
    sketches = sketch_all(added, scanner)
    return {tensor.name for tensor, sketch in zip(added, sketches, strict=True) if sketch and sketch.is_zero}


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
