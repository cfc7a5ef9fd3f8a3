"""A tensor's singular values, as a matrix with its first axis as rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckptscope.analysis.stats.slices import check_numbers
from ckptscope.errors import LimitError, UsageError
from ckptscope.model import Kind, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress
from ckptscope.runtime.kernels.casting import float_limits

_MAX_SIDE = 8192
_BAND_SIZE = 1 << 22
_ENERGY = 0.99


@dataclass(frozen=True)
class Spectrum:
    shape: tuple[int, int]
    values: Values
    """The largest first."""
    floor: float
    """What rounding the elements to their type could give on its own."""

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.values > self.floor))

    @property
    def main_rank(self) -> int:
        """How many hold 99% of the sum of squares."""
        energy = np.cumsum(np.square(self.values))
        return int(np.searchsorted(energy, _ENERGY * energy[-1])) + 1 if self.rank else 0

    def json(self) -> dict[str, Any]:
        return {"singular_values": self.values.tolist(), "rank": self.rank}


def spectrum_of(tensor: Tensor, on_progress: OnProgress | None = None) -> Spectrum:
    """A large one is read in bands, into its Gram matrix in float64, which resolves 1e-8 of the largest."""
    where = f"tensor {tensor.name!r}"
    check_numbers(tensor)
    if tensor.ndim < 2:
        raise UsageError("has too few axes for a matrix", where=where, hint="Ask for its statistics.")
    rows, width = tensor.shape[0], tensor.size // tensor.shape[0]
    if (side := min(rows, width)) > _MAX_SIDE:
        message = f"is {rows:,} x {width:,}; a spectrum needs one side of at most {_MAX_SIDE:,}"
        raise LimitError(message, where=where, hint=f"Index a part, such as [:{_MAX_SIDE}].")
    matrix, wide = (
        tensor.reshaped((rows, width)),
        np.complex128 if tensor.dtype.kind is Kind.COMPLEX else np.float64,
    )

    def band(index: Any) -> Values:
        values: Values = matrix[index].astype(wide)
        if not np.isfinite(values).all():
            raise UsageError("has NaN or Inf, so it has no spectrum", where=where, hint="See its statistics.")
        return values

    if tensor.size <= _BAND_SIZE:
        values, least = np.linalg.svd(band(...), compute_uv=False), 1e-15
    else:
        gram, step = np.zeros((side, side), wide), _BAND_SIZE // side
        for first in range(0, max(rows, width), step):
            part = (
                band(np.s_[first : first + step]) if rows >= width else band(np.s_[:, first : first + step]).T
            )
            gram += part.T.conj() @ part if wide is np.complex128 else part.T @ part
            if on_progress is not None:
                on_progress(first, max(rows, width))
        values, least = np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0)), 1e-7
    is_float = tensor.dtype.kind is Kind.FLOAT
    step_size = float(float_limits(tensor.dtype.to_numpy()).eps) if is_float else 0.0
    noise = (
        step_size
        * float(np.linalg.norm(values))
        * (math.sqrt(rows) + math.sqrt(width))
        / math.sqrt(tensor.size)
    )
    return Spectrum((rows, width), values, max(noise, least * float(values[0])))
