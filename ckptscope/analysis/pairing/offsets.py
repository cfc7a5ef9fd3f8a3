"""The vectors that are left of a normalization and a bias, in each of the forms that converters give them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.norms import Norm
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values

_FAR, _NEAR = 0.7, 0.1
_MAX_KERNEL_SIZE = 1 << 26
"""For a fold on the side of its inputs, whose bias takes the whole kernel to work out."""


class _Vector(NamedTuple):
    key: str
    """The tensor that it is named after."""
    terms: Sequence[Values]
    """What it is the sum of."""
    neutral: float = 0.0
    """The value at which a converter would leave it out."""

    @property
    def values(self) -> Values:
        total: Values = np.sum(self.terms, axis=0)
        return total


class _Form(NamedTuple):
    vectors: list[_Vector]
    bias: str | None = None
    """The layer's own, which they account for too."""


class Vectors:
    def __init__(self, source: Weights, converted: Weights, layer_norms: Sequence[Norm] = ()) -> None:
        self._source, self._converted = source, converted
        self._shifting = grouped((each for each in layer_norms if each.offset.any()), lambda each: each.size)
        self._ours, self._theirs = _by_size(source), _by_size(converted)
        self.absorbed: set[str] = set()
        """The biases that are accounted for."""
        self.derived: set[str] = set()
        """The tensors whose place a vector has taken."""

    def nearest(self, values: Values) -> tuple[float, str | None]:
        """Equal constants are stored once, so one that is taken serves again only if it is the same."""
        size, found = np.linalg.norm(values), [(_FAR, False, "")]
        for key in self._theirs.get(len(values), ()) if size else ():
            apart, is_taken = (
                float(np.linalg.norm(self._converted.vector(key) - values) / size),
                key in self._converted.taken,
            )
            if apart < (1e-3 if is_taken else _FAR):
                found.append((round(apart, 5), is_taken, key))
        apart, _, key = min(found)
        return apart, key or None

    def of_fold(
        self, kernel: str, norm: Norm | None, axis: int, factor: float, text: str, is_lossless: bool
    ) -> list[tuple[str, str]]:
        """A normalization after the layer, or one before it."""
        source, shape = self._source, self._source.shape(kernel)
        forms: list[_Form] = []
        for bias in self._biases(kernel, shape[axis]) if norm and norm.is_batch else ():
            assert norm is not None
            forms += _after(norm, bias, source, is_folded=True)
        outputs = [at for at in {0, len(shape) - 1} if at != axis or norm is None]
        for at in outputs if math.prod(shape) <= _MAX_KERNEL_SIZE or norm is None else ():
            forms += (self._before(kernel, norm, axis, at, bias) for bias in self._biases(kernel, shape[at]))
        forms += self._shifted(kernel) if norm is None else ()
        if own := source.bias_of(kernel):
            forms = [form for form in forms if form.bias == own] or forms
        scaled = [
            f._replace(vectors=[v._replace(terms=[t * factor for t in v.terms]) for v in f.vectors])
            for f in forms
        ]
        # A factor on the layer's inputs leaves its bias alone.
        return self._take(min([*scaled, *forms], key=self._cost), text, is_lossless) if forms else []

    def of_shift(self, kernel: str) -> list[tuple[str, str]]:
        """Where a layer norm has other readers too, TFLite folds in its shift and leaves the kernel alone."""
        source, bias = self._source, self._source.bias_of(kernel)
        if bias is None or bias in self.absorbed or bias in source.taken or not self._shifting:
            return []
        if (before := self.nearest(source.vector(bias))[0]) < 1e-3:
            return []
        best = min(self._shifted(kernel), key=self._cost, default=None)
        if best is not None and self._cost(best) < _NEAR * before:
            return self._take(best, "with a layer normalization's shift folded in", False)
        return []

    def _shifted(self, kernel: str) -> Iterator[_Form]:
        """The bias with the shift of each layer norm that could come before the kernel."""
        source, bias = self._source, self._source.bias_of(kernel)
        tensor = source.entries[kernel].tensor
        if bias is None or tensor.size > _MAX_KERNEL_SIZE:
            return
        own = source.vector(bias)
        for axis in (0, -1):
            norms = self._shifting.get(size := tensor.shape[axis], ())
            if norms and size * len(own) == tensor.size:
                matrix = np.moveaxis(tensor.numpy().astype(np.float64), axis, 0).reshape(size, -1)
                shifts = np.array([norm.offset for norm in norms])
                for total, extent in zip(shifts @ matrix, np.abs(shifts) @ np.abs(matrix), strict=True):
                    # The positive and the negative products apart, since rounding is a share of both.
                    yield _Form([_Vector(bias, [own, (total + extent) / 2, (total - extent) / 2])], bias)

    def _biases(self, kernel: str, size: int) -> list[str | None]:
        """Where names and ops do not say which is the kernel's, any may be."""
        if own := self._source.bias_of(kernel):
            return [own] if self._source.entries[own].tensor.size == size else []
        return [None] if self._source.names_layers else [None, *self._free_biases(size)]

    def _free_biases(self, size: int) -> list[str]:
        source = self._source
        keys = (
            key for key in self._ours.get(size, ()) if key not in source.taken and key not in self.absorbed
        )
        return [key for key in keys if source.is_bias(key)]

    def _before(self, kernel: str, norm: Norm | None, axis: int, output: int, bias: str | None) -> _Form:
        terms = [self._source.vector(bias)] if bias else []
        if norm is not None:
            values = np.moveaxis(self._source.entries[kernel].tensor.numpy(), (axis, output), (0, 1))
            matrix = values.reshape(*values.shape[:2], -1).sum(axis=2, dtype=np.float64)
            terms += list(norm.offset[:, None] * matrix)
        key = bias or (norm.keys.get("beta") or next(iter(norm.keys.values())) if norm else kernel)
        return _Form([_Vector(key, terms)] if terms else [], bias)

    def of_norm(self, norm: Norm) -> list[tuple[str, str]]:
        """One that stays apart from any kernel, as a factor and an offset."""
        gamma, deviation, variance = (
            norm.keys.get("gamma", norm.keys["variance"]),
            norm.deviation,
            norm.keys["variance"],
        )
        scale = _Vector(gamma, [norm.values["gamma"]], 1)
        factors = [
            [_Vector(gamma, [norm.gain], 1)],
            *([_Vector(variance, [deviation**power], 1), scale] for power in (-1, 1, 2)),
        ]
        best = min(map(_Form, factors), key=self._cost)
        if self._cost(best) >= _FAR:
            return []
        biases = [None, *self._free_biases(norm.size)]
        forms = [form for bias in biases for form in _after(norm, bias, self._source, is_folded=False)]
        offsets = min(forms, key=self._cost)
        text = "as a factor and an offset"
        return self._take(offsets._replace(vectors=best.vectors + offsets.vectors), text, True)

    def _cost(self, form: _Form) -> float:
        """That of its worst vector. Of forms that fit alike, the one with fewer vectors is the likelier."""
        costs = (self.nearest(each.values)[0] for each in form.vectors if (each.values != each.neutral).any())
        return max(costs, default=0) + 1e-4 * len(form.vectors) + 1e-5 * (form.bias is not None)

    def _take(self, form: _Form, text: str, is_lossless: bool) -> list[tuple[str, str]]:
        pairs = []
        for vector in form.vectors:
            values, size = vector.values, float(np.linalg.norm(np.abs(vector.terms).sum(axis=0)))
            if (values == vector.neutral).all():
                continue
            tensor = Tensor.from_array(vector.key, values)
            # A layer norm may stay, and fresh batch norms may share their tensors.
            is_shared = vector.key in self.derived or (vector.key != form.bias and not is_lossless)
            index = f"#{len(self.derived)}" if is_shared else ""
            self.derived.add(vector.key + index)
            key = self._source.derive(vector.key, tensor, text, index, is_lossless=is_lossless, terms=size)
            if partner := self.nearest(values)[1]:
                self._converted.taken.add(partner)
                pairs.append((key, partner))
        self.absorbed |= {form.bias} if form.bias else set()
        return pairs


def _by_size(side: Weights) -> dict[int, list[str]]:
    return grouped(filter(side.is_vector, side.free()), lambda key: side.entries[key].tensor.size)


def _after(norm: Norm, bias: str | None, source: Weights, *, is_folded: bool) -> Iterator[_Form]:
    """Where the kernel is scaled, so must all be that is added before the shift."""
    gain, mean, beta = norm.gain, norm.values["mean"], norm.values["beta"]
    own = source.vector(bias) if bias else np.zeros(norm.size)
    of_mean, of_beta = norm.keys["mean"], norm.keys.get("beta", norm.keys["mean"])
    of_bias, shift = bias or of_beta, _Vector(of_beta, [beta])
    yield _Form([_Vector(of_bias, [own * gain, beta, -mean * gain])], bias)
    scale = gain if is_folded else 1.0
    if bias:
        yield _Form([_Vector(bias, [own * scale]), _Vector(of_beta, [beta, -mean * gain])], bias)
    for sign in (1, -1):
        yield _Form([_Vector(bias or of_mean, [sign * own * scale, -sign * mean * scale]), shift], bias)
        if bias:
            yield _Form([_Vector(bias, [own * scale]), _Vector(of_mean, [sign * mean * scale]), shift], bias)
