"""Reductions over the rows that share an id, and counts of values."""

from typing import Any

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError, is_narrow_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import indexing
from ckptscope.runtime.kernels.arithmetic import divide
from ckptscope.runtime.kernels.axes import scalar, sizes
from ckptscope.runtime.kernels.casting import float_limits
from ckptscope.runtime.kernels.reductions import extremes
from ckptscope.runtime.registry import tf_op

_REDUCTIONS: dict[str, indexing.Reduction] = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _reduce(xp: ArrayModule, rows: Array, ids: Array, count: int, how: str, start: Any) -> Array:
    result = xp.full((count, *rows.shape[1:]), start, rows.dtype)
    return indexing.scatter_rows(xp, result, ids, rows, _REDUCTIONS[how])


def _finite_start(how: str, dtype: np.dtype[Any]) -> Any:
    """What an empty segment has: for Max and Min, the type's last finite value."""
    if how in ("Sum", "Prod"):
        return int(how == "Prod")
    if dtype.kind in "iu":
        return extremes(dtype)[how == "Min"]
    limits = float_limits(dtype)
    return float(limits.max if how == "Min" else limits.min)


def _members(xp: ArrayModule, ids: Array, count: int, rank: int) -> Array:
    """How many rows each segment has, shaped to broadcast against the result."""
    ones = xp.ones(ids.shape, np.int32)
    return _reduce(xp, ones, ids, count, "Sum", 0).reshape((count,) + (1,) * (rank - 1))


def _divisors(xp: ArrayModule, ids: Array, count: int, how: str, like: Array) -> Array:
    members = xp.maximum(_members(xp, ids, count, like.ndim), 1).astype(like.dtype)
    return xp.sqrt(members) if how == "SqrtN" else members


def _count_sorted(x: Array, ids: Array, count: HostArray | None) -> int:
    """The number of segments, for ids that must be in order."""
    if ids.shape != x.shape[:1] or ids.ndim != 1:
        raise OpError("it needs one segment id for each row")
    if (ids[1:] < ids[:-1]).any():
        raise OpError("the segment ids are not in order")
    if count is not None:
        return sizes([scalar(count, "num_segments")])[0]
    return max(int(ids[-1]) + 1, 0) if ids.size else 0


def _reduce_sorted(xp: ArrayModule, x: Array, ids: Array, count: int, how: str) -> Array:
    """An empty segment has 0, or 1 if it is a product."""
    if how in ("Mean", "SqrtN"):
        return divide(xp, _reduce(xp, x, ids, count, "Sum", 0), _divisors(xp, ids, count, how, x))
    if how in ("Sum", "Prod"):
        return _reduce(xp, x, ids, count, how, int(how == "Prod"))
    result = _reduce(xp, x, ids, count, how, extremes(x.dtype)[how == "Min"])
    return xp.where(_members(xp, ids, count, x.ndim) > 0, result, xp.zeros((), x.dtype))


def _register_sorted(how: str) -> None:
    @tf_op(f"Segment{how}")
    def segment(ctx: OpContext, x: Array, ids: Array) -> Array:
        return _reduce_sorted(ctx.xp, x, ids, _count_sorted(x, ids, None), how)


def _register_unsorted(how: str) -> None:
    # These widen narrow floats by themselves, as an empty segment's value goes by the type.
    @tf_op(f"UnsortedSegment{how}", host=("count",), widen=False)
    def segment(ctx: OpContext, x: Array, ids: Array, count: HostArray) -> Array:
        rows, ids = indexing.rows_by_id(x, ids), ids.reshape(-1)
        if is_narrow_float(x.dtype):
            rows = rows.astype(np.float32)
        kept = ids >= 0  # A negative id drops its row.
        if not kept.all():
            rows, ids = rows[kept], ids[kept]
        (size,) = sizes([scalar(count, "num_segments")])
        return _reduce(ctx.xp, rows, ids, size, how, _finite_start(how, x.dtype)).astype(x.dtype, copy=False)


def _register_sparse(how: str) -> None:
    name = f"SparseSegment{how}"

    @tf_op(name, f"{name}WithNumSegments", host=("count",), ignore=("sparse_gradient",))
    def segment(
        ctx: OpContext, x: Array, indices: Array, ids: Array, count: HostArray | None = None
    ) -> Array:
        rows = indexing.gather(ctx.xp, x, indices)
        return _reduce_sorted(ctx.xp, rows, ids, _count_sorted(rows, ids, count), how)

    @tf_op(f"{name}Grad", host=("count",))
    def gradient(ctx: OpContext, dy: Array, indices: Array, ids: Array, count: HostArray) -> Array:
        if how != "Sum":
            dy = dy / _divisors(ctx.xp, ids, len(dy), how, dy)
        return _reduce(ctx.xp, indexing.gather(ctx.xp, dy, ids), indices, scalar(count, "the size"), "Sum", 0)

    @tf_op(f"{name}GradV2", cpu_only=True)
    def sparse_gradient(
        ctx: OpContext, dy: HostArray, indices: HostArray, ids: HostArray, count: HostArray
    ) -> tuple[HostArray, HostArray]:
        indexing.checked_indices(np, indices, scalar(count, "the size"))
        touched, positions = np.unique(indices, return_inverse=True)
        return gradient(ctx, dy, positions, ids, np.array(touched.size)), touched


for _how in _REDUCTIONS:
    _register_unsorted(_how)
for _how in (*_REDUCTIONS, "Mean"):
    _register_sorted(_how)
for _how in ("Sum", "Mean", "SqrtN"):
    _register_sparse(_how)


@tf_op("Bincount", cpu_only=True)
def bincount(ctx: OpContext, values: HostArray, size: HostArray, weights: HostArray) -> HostArray:
    if weights.size and weights.shape != values.shape:
        raise OpError("it needs one weight for each value, or none")
    return dense_bincount(ctx, values.reshape(-1), size, weights.reshape(-1))


@tf_op("DenseBincount", cpu_only=True)
def dense_bincount(
    ctx: OpContext, values: HostArray, size: HostArray, weights: HostArray, *, binary_output: bool = False
) -> HostArray:
    """The counts of a vector, or of each row of a matrix. Values past the last bin are left out."""
    if values.ndim > 2 or (weights.size and weights.shape != values.shape):
        raise OpError("it needs a vector or a matrix, and one weight for each value or none")
    if binary_output or not weights.size:
        weights = np.ones(values.shape, weights.dtype)
    counts = np.zeros(values.shape[:-1] + sizes([scalar(size, "the size")]), weights.dtype)
    kept = np.atleast_1d(values < counts.shape[-1])
    indices = np.argwhere(kept)
    indices[:, -1] = np.atleast_1d(values)[kept]
    return indexing.scatter_nd(
        np, counts, indices, np.atleast_1d(weights)[kept], "none" if binary_output else "add"
    )


@tf_op("HistogramFixedWidth", cpu_only=True)
def histogram(
    ctx: OpContext, values: HostArray, ends: HostArray, bins: HostArray, *, dtype: DType = DTYPES["int32"]
) -> HostArray:
    """Values beyond the ends count in the first or the last bin."""
    count = scalar(bins, "nbins")
    if ends.shape != (2,) or not ends[0] < ends[1] or count < 1 or np.isnan(values).any():
        raise OpError("it needs two ends in order, at least one bin, and values that are not NaN")
    width = float(ends[1] - ends[0]) / count
    positions = (np.maximum(values, ends[0]) - ends[0]).astype(np.float64) / width
    return np.bincount(np.minimum(positions, count - 1).astype(np.intp).ravel(), minlength=count).astype(
        dtype.to_numpy()
    )
