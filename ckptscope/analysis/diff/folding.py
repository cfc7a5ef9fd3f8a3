"""Kernels into which a converter folded the batch normalization that follows them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family, Node, OpFacts
from ckptscope.model.storage.base import Values

_MAX_KERNEL_SIZE = 1 << 22
"""In elements, as both are read whole."""
_ROUNDING = 2e-6
"""Of folding in float32, as a relative L2 error."""


class Folds(NamedTuple):
    pairs: list[Pair]
    a: set[str]
    """The stored names of the biases and normalizations that the folds account for."""
    b: set[str]


class _Layer(NamedTuple):
    """By stored names."""

    kernel: str
    output_axis: int
    bias: list[str]
    """One or none."""
    norm: list[str]
    """Scale, shift, mean and variance, or none."""
    epsilon: float


def find_folds(a: Weights, b: Weights, pairs: Sequence[Pair]) -> Folds:
    """Marks the kernels whose layers are equal once folded, and unpairs the rest of those layers."""
    ours, theirs, folds = _Layers(a), _Layers(b), Folds([], set(), set())
    for pair in pairs:
        is_candidate = pair.status is Status.CHANGED and pair.a.tensor.size <= _MAX_KERNEL_SIZE
        x = ours.layer(pair.a.tensor.name) if is_candidate else None
        y = x and theirs.layer(pair.b.tensor.name)
        if x and y and bool(x.norm) != bool(y.norm) and _are_equal(pair, ours.folded(x), theirs.folded(y)):
            folds.a.update(x.bias, x.norm)
            folds.b.update(y.bias, y.norm)
            pair = replace(pair, status=Status.FOLDED)
        folds.pairs.append(pair)
    kept = [
        p for p in folds.pairs if p.equal or not (p.a.tensor.name in folds.a and p.b.tensor.name in folds.b)
    ]
    return folds._replace(pairs=kept)


def _are_equal(pair: Pair, ours: tuple[Values, Values], theirs: tuple[Values, Values]) -> bool:
    return all(
        x.size == y.size and np.linalg.norm(x.reshape(-1) - y.reshape(-1)) <= _ROUNDING * np.linalg.norm(x)
        for x, y in ((ours[0].transpose(pair.permutation), theirs[0]), (ours[1], theirs[1]))
    )


class _Layers:
    def __init__(self, side: Weights) -> None:
        self._side = side
        top_level = ((key, use) for key, uses in side.uses.items() for use in uses if len(use.position) == 2)
        self._stored = {(use.node.name, use.facts.operand(use.position[1])): key for key, use in top_level}

    def layer(self, kernel: str) -> _Layer | None:
        use = self._side.use(kernel)
        if use is None or use.axes is None or self._inputs(use.node, "kernel") != [kernel]:
            return None
        last, bias, axis = use.node, self._inputs(use.node, "bias"), use.axes.index("o")
        if not bias and (adder := self._reader(last, "bias")) and self._facts(adder).family is Family.ADD:
            last, bias = adder, self._inputs(adder, "bias")
        norm = self._reader(last, "variance")
        weights = self._inputs(norm, "gamma", "beta", "mean", "variance") if norm else []
        entries = self._side.entries
        fits = all(
            entries[key].tensor.shape == (entries[kernel].tensor.shape[axis],) for key in bias + weights
        )
        if not fits or (norm and len(weights) < 4):
            return None
        return _Layer(kernel, axis, bias, weights, self._facts(norm).epsilon if norm else 0.0)

    def folded(self, layer: _Layer) -> tuple[Values, Values]:
        """The kernel and the bias of one node that does what the layer does."""
        kernel = np.moveaxis(self._read(layer.kernel), layer.output_axis, -1)
        bias = self._read(layer.bias[0]) if layer.bias else np.zeros(kernel.shape[-1])
        if layer.norm:
            scale, shift, mean, variance = map(self._read, layer.norm)
            with np.errstate(all="ignore"):
                gain = scale / np.sqrt(variance + layer.epsilon)
                kernel *= gain
                bias = (bias - mean) * gain + shift
        return np.moveaxis(kernel, -1, layer.output_axis), bias

    def _read(self, key: str) -> Values:
        return self._side.entries[key].tensor.numpy().astype(np.float64)

    def _facts(self, node: Node) -> OpFacts:
        return self._side.model.require_graph().dialect.facts(node)

    def _inputs(self, node: Node, *operands: str) -> list[str]:
        return [self._stored[node.name, each] for each in operands if (node.name, each) in self._stored]

    def _reader(self, node: Node, operand: str) -> Node | None:
        """The node after this one that has such an operand."""
        readers = self._side.model.require_graph().consumers.get(node.outputs[0], ()) if node.outputs else ()
        return next((reader for reader in readers if operand in self._facts(reader).operands), None)
