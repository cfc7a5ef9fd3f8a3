"""Matrix products, and parts of matrices."""

import math
from collections.abc import Sequence

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.creation import zeros
from ckptscope.runtime.stored import Stored


def matmul(xp: ArrayModule, a: Array, b: Array) -> Array:
    """The product as numpy defines it, arranged so that BLAS computes it."""
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise OpError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices")
    if a.ndim > 2 and b.ndim == 2:  # One large product is much faster than many small ones.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(xp, rows, b).reshape(*a.shape[:-1], b.shape[1])
    if isinstance(b, Stored):
        if b.ndim == 2:
            return b.multiplied(a.reshape(-1, a.shape[-1])).reshape(*a.shape[:-1], b.shape[1])
        b = np.asarray(b)
    return np.matmul(_for_blas(a), _for_blas(b)) if xp is np else xp.matmul(a, b)


def _for_blas(x: Array) -> Array:
    """BLAS needs adjacent rows or columns; without them numpy may fall back to a slow loop."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def einsum(xp: ArrayModule, equation: str, operands: Sequence[Array]) -> Array:
    # With `optimize`, contractions become matrix products.
    result = xp.einsum(equation.replace(" ", ""), *operands, optimize=len(operands) > 1)
    return result.astype(operands[0].dtype, copy=False)


def check_matrices(x: Array, *, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise OpError(f"shape {list(x.shape)} is not that of {'square ' if square else ''}matrices")


def band(xp: ArrayModule, x: Array, lowest: int | None, highest: int | None) -> Array:
    """Matrices with zeros outside these diagonals. The main one is 0, and those above it are positive."""
    check_matrices(x)
    diagonal = xp.arange(x.shape[-1]) - xp.arange(x.shape[-2])[:, None]
    kept = xp.ones(diagonal.shape, bool)
    if lowest is not None:
        kept &= diagonal >= lowest
    if highest is not None:
        kept &= diagonal <= highest
    return xp.where(kept, x, zeros(xp, (), x.dtype))
