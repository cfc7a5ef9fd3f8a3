"""The error function and its relatives, which numpy lacks."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray
from ckptscope.runtime.kernels.fusion import can_fuse, fused

_BLOCK_SIZE = 1 << 16
"""Elements at a time, so that a polynomial's many passes stay in the CPU's cache."""

_ERF_POLYNOMIAL = (
    *(5.42160972e-09, 2.75759763e-08, -4.79460497e-06, 8.4596587e-05),
    *(-0.000614838259, -0.000195288138, 0.102769864, 1.12837925),
)
"""P in erf(x) = tanh(x P(x²)), highest power first: a minimax fit of erf's relative error on [0, 4.3].
P grows beyond that, so tanh gives 1 there by itself. In float32 the result is within 3 ulp."""

_NODES_PER_UNIT = 256
_MAX_ARGUMENT = 28
"""Beyond this, erf and erfc are constant in float64."""


def erf(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Array:
    if can_fuse(xp, x):
        return fused(xp, "erf(x)", x=x)
    if x.dtype == np.float32:
        return _in_blocks(xp, _erf_float32, x, out)
    return _from_table(xp, x, math.erf, terms=7)


def erfc(xp: ArrayModule, x: Array) -> Array:
    """1 - erf(x), without the cancellation that would lose its tail."""
    return _from_table(xp, x, math.erfc, terms=5 if x.dtype == np.float32 else 11)


def _erf_float32(x: Array) -> Array:
    square = x * x
    total = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.tanh(total, out=total)


def _from_table(xp: ArrayModule, x: Array, function: Callable[[float], float], terms: int) -> Array:
    """A Taylor series about the nearest of many nodes."""
    table = xp.asarray(_taylor_table(function, terms))

    def evaluate(block: Array) -> Array:
        offset = xp.clip(block.astype(np.float64), -_MAX_ARGUMENT, _MAX_ARGUMENT)
        node = xp.rint(offset * _NODES_PER_UNIT)
        offset -= node / _NODES_PER_UNIT
        # NaN may take any row, as its offset is NaN too.
        row = xp.fmax(node + _MAX_ARGUMENT * _NODES_PER_UNIT, 0).astype(np.intp)
        total = table[-1].take(row)
        for power in reversed(range(terms - 1)):
            total *= offset
            total += table[power].take(row)
        return total.astype(x.dtype, copy=False)

    return _in_blocks(xp, evaluate, x)


@cache
def _taylor_table(function: Callable[[float], float], terms: int) -> HostArray:
    """The coefficients of erf or erfc, by power and node. Both satisfy f'' = -2x f'."""
    nodes = np.arange(-_MAX_ARGUMENT * _NODES_PER_UNIT, _MAX_ARGUMENT * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    slope = (2 if function is math.erf else -2) / math.sqrt(math.pi) * np.exp(-nodes * nodes)
    rows = [np.array([function(node) for node in nodes.tolist()]), slope]
    for n in range(terms - 2):
        rows.append(-2 * ((n + 1) * nodes * rows[n + 1] + n * rows[n]) / ((n + 1) * (n + 2)))
    return np.array(rows)


def _in_blocks(
    xp: ArrayModule, function: Callable[[Array], Array], x: Array, out: Array | None = None
) -> Array:
    flat = x.reshape(-1)
    if xp is not np or flat.size <= _BLOCK_SIZE:
        return function(flat).reshape(x.shape)
    result = np.empty_like(flat) if out is None or not out.flags.c_contiguous else out.reshape(-1)
    for start in range(0, flat.size, _BLOCK_SIZE):
        result[start : start + _BLOCK_SIZE] = function(flat[start : start + _BLOCK_SIZE])
    return result.reshape(x.shape)
