"""Reading and writing the diagonals of matrices. The main one is 0, and those above it are positive."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, linalg
from ckptscope.runtime.kernels.axes import integers, scalar
from ckptscope.runtime.registry import tf_op

_Align = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
"""Which way short diagonals are packed: first those above the main one, then those below."""


@tf_op("MatrixBandPart", "BatchMatrixBandPart", host=("below", "above"), widen=False, ignore=("Tindex",))
def band_part(ctx: OpContext, x: Array, below: HostArray, above: HostArray) -> Array:
    linalg.check_matrices(x)
    lower, upper = scalar(below, "num_lower"), scalar(above, "num_upper")
    if lower > x.shape[-2] or upper > x.shape[-1]:
        raise OpError(f"a band of {lower} below and {upper} above is wider than the matrices")
    return linalg.band(ctx.xp, x, None if lower < 0 else -lower, None if upper < 0 else upper)


@tf_op("Diag", widen=False)
def diag(ctx: OpContext, x: Array) -> Array:
    if x.ndim == 0:
        raise OpError("its input cannot be a scalar")
    return ctx.xp.diag(x.reshape(-1)).reshape(x.shape * 2)


@tf_op("DiagPart", widen=False)
def diag_part(ctx: OpContext, x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    if not half or x.shape != half * 2:
        raise OpError("the two halves of its input's shape must be the same")
    size = int(np.prod(half))
    return x.reshape(size, size).diagonal().reshape(half)


class _Band:
    """Where the values of some diagonals are, both in a matrix and when packed as rows, the highest first."""

    def __init__(self, k: HostArray | None, matrix: tuple[int, ...], align: str) -> None:
        lowest, highest = _span(k)
        height, width = matrix
        longest = min(height + min(highest, 0), width - max(lowest, 0))
        self.packed_shape = (longest,) if lowest == highest else (highest - lowest + 1, longest)

        numbers = np.arange(highest, lowest - 1, -1)[:, None]
        lengths = np.minimum(height + np.minimum(numbers, 0), width - np.maximum(numbers, 0))
        above, below = (side == "LEFT" for side in align.split("_"))
        is_left = ((numbers >= 0) & above) | ((numbers <= 0) & below)
        steps = np.arange(longest) - np.where(is_left, 0, longest - lengths)
        used = (steps >= 0) & (steps < lengths)
        self.in_packed = (..., used.reshape(self.packed_shape))
        self.in_matrix = (..., (steps - np.minimum(numbers, 0))[used], (steps + np.maximum(numbers, 0))[used])

    def pack(self, x: HostArray, padding: HostArray | None) -> HostArray:
        packed = _filled(x.shape[:-2] + self.packed_shape, x, padding)
        packed[self.in_packed] = x[self.in_matrix]
        return packed

    def unpack(self, packed: HostArray, *, into: HostArray) -> HostArray:
        if packed.shape != into.shape[:-2] + self.packed_shape:
            raise OpError(f"the diagonals must have shape {list(into.shape[:-2] + self.packed_shape)}")
        into[self.in_matrix] = packed[self.in_packed]
        return into


def _span(k: HostArray | None) -> tuple[int, int]:
    numbers = (0,) if k is None else integers(k)
    if len(numbers) not in (1, 2) or numbers[0] > numbers[-1]:
        raise OpError(f"k must be one diagonal, or the lowest and the highest, but is {list(numbers)}")
    return numbers[0], numbers[-1]


def _check_span(x: HostArray, k: HostArray | None) -> None:
    linalg.check_matrices(x)
    for number in _span(k):
        if number and not -x.shape[-2] < number < x.shape[-1]:
            raise OpError(f"a matrix of shape {list(x.shape[-2:])} has no diagonal {number}")


def _alignment(ctx: OpContext, align: _Align) -> _Align:
    return align if ctx.node.op.endswith("V3") else "LEFT_LEFT"


def _filled(shape: tuple[int, ...], like: HostArray, value: HostArray | None) -> HostArray:
    return creation.zeros(np, shape, like.dtype) if value is None else creation.full(np, shape, value)


def _versions(name: str) -> tuple[str, ...]:
    return name, f"Batch{name}", f"{name}V2", f"{name}V3"


@tf_op(*_versions("MatrixDiagPart"), widen=False, cpu_only=True)
def matrix_diag_part(
    ctx: OpContext,
    x: HostArray,
    k: HostArray | None = None,
    padding: HostArray | None = None,
    *,
    align: _Align = "RIGHT_LEFT",
) -> HostArray:
    _check_span(x, k)
    return _Band(k, x.shape[-2:], _alignment(ctx, align)).pack(x, padding)


@tf_op(*_versions("MatrixSetDiag"), widen=False, cpu_only=True)
def matrix_set_diag(
    ctx: OpContext,
    x: HostArray,
    packed: HostArray,
    k: HostArray | None = None,
    *,
    align: _Align = "RIGHT_LEFT",
) -> HostArray:
    _check_span(x, k)
    return _Band(k, x.shape[-2:], _alignment(ctx, align)).unpack(packed, into=x.copy())


@tf_op(*_versions("MatrixDiag"), widen=False, cpu_only=True)
def matrix_diag(
    ctx: OpContext,
    packed: HostArray,
    k: HostArray | None = None,
    rows: HostArray | None = None,
    columns: HostArray | None = None,
    padding: HostArray | None = None,
    *,
    align: _Align = "RIGHT_LEFT",
) -> HostArray:
    """A size of -1 is the least that holds the diagonals. If both are, the matrices are square."""
    if packed.ndim == 0:
        raise OpError("the diagonals cannot be a scalar")
    lowest, highest = _span(k)
    least = packed.shape[-1] - min(highest, 0), packed.shape[-1] + max(lowest, 0)
    given = [-1 if size is None else scalar(size, "a size") for size in (rows, columns)]
    if given == [-1, -1]:
        given = [max(least)] * 2
    matrix = tuple(enough if size == -1 else size for size, enough in zip(given, least, strict=True))
    batch = packed.shape[: -1 if lowest == highest else -2]
    return _Band(k, matrix, _alignment(ctx, align)).unpack(
        packed, into=_filled(batch + matrix, packed, padding)
    )
