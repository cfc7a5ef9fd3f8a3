"""The largest values, the distinct ones, and where values fall among others."""

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import sorting
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.registry import tf_op

_INT32 = DTYPES["int32"]


# Without `sorted` any order is allowed, so the sorted one will do.
@tf_op("TopK", ignore=("sorted",))
def top_k(ctx: OpContext, x: Array, *, k: int) -> tuple[Array, Array]:
    return top_k_v2(ctx, x, np.array(k))


@tf_op("TopKV2", host=("k",), ignore=("sorted", "Tk"))
def top_k_v2(ctx: OpContext, x: Array, k: HostArray, *, index_type: DType = _INT32) -> tuple[Array, Array]:
    values, indices = sorting.top_k(ctx.xp, x, scalar(k, "k"))
    return values, indices.astype(index_type.to_numpy())


@tf_op("NthElement", host=("n",))
def nth_element(ctx: OpContext, x: Array, n: HostArray, *, reverse: bool = False) -> Array:
    return sorting.top_k(ctx.xp, x, scalar(n, "n") + 1, largest=reverse)[0][..., -1]


@tf_op("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", cpu_only=True)
def unique(
    ctx: OpContext, x: HostArray, axis: HostArray | None = None, *, out_idx: DType = _INT32
) -> tuple[HostArray, ...]:
    if axis is not None and axis.size:
        at = scalar(axis, "the axis")
    elif x.ndim == 1:
        at = 0
    else:
        raise OpError("without an axis, its input must be a vector")
    values, _, inverse, counts = sorting.unique(x, at, in_order_of_value=False)
    return values, inverse.astype(out_idx.to_numpy()), counts.astype(out_idx.to_numpy())


@tf_op("LowerBound", "UpperBound", cpu_only=True)
def search_sorted(
    ctx: OpContext, rows: HostArray, values: HostArray, *, out_type: DType = _INT32
) -> HostArray:
    if rows.ndim != 2 or values.ndim != 2 or len(rows) != len(values):
        raise OpError("its inputs must be matrices with equally many rows")
    is_lower = ctx.node.op == "LowerBound"
    found = [
        row.searchsorted(each, "left" if is_lower else "right")
        for row, each in zip(rows, values, strict=True)
    ]
    return np.array(found, out_type.to_numpy()).reshape(values.shape)


@tf_op("Bucketize", cpu_only=True)
def bucketize(ctx: OpContext, x: HostArray, *, boundaries: tuple[float, ...] = ()) -> HostArray:
    if list(boundaries) != sorted(boundaries):
        raise OpError("its boundaries are not in order")
    # C++ compares an integer with a float32 boundary in float32.
    values = x if x.dtype == np.float64 else x.astype(np.float32)
    return np.searchsorted(np.array(boundaries, np.float32), values, "right").astype(np.int32)
