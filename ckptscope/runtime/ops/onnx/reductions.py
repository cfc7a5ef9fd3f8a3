"""Reductions, scans, and the largest or distinct values."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import reductions, sorting
from ckptscope.runtime.kernels.axes import along, integers, scalar
from ckptscope.runtime.registry import onnx_op


def _register_reduction(name: str, reducer: reductions.Reducer, axes_as_input_since: int = 18) -> None:
    @onnx_op(name)
    def with_attribute(ctx: OpContext, x: Array, *, axes: tuple[int, ...] = (), keepdims: int = 1) -> Array:
        if x.ndim == 0 and axes in ((0,), (-1,)):  # PyTorch allows this, and so does onnxruntime.
            axes = ()
        return reducer(ctx.xp, x, reductions.distinct_axes(axes or range(x.ndim), x.ndim), bool(keepdims))

    @onnx_op(name, since=axes_as_input_since, host=("axes",))
    def with_input(
        ctx: OpContext,
        x: Array,
        axes: HostArray | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Array:
        chosen = () if axes is None else integers(axes)
        if noop_with_empty_axes and not chosen:
            # Only the reducing is left out: ReduceSumSquare still squares.
            return reducer(ctx.xp, x, (), False)
        return with_attribute(ctx, x, axes=chosen, keepdims=keepdims)


_register_reduction("ReduceSum", reductions.reduce_sum, axes_as_input_since=13)
_register_reduction("ReduceMean", reductions.reduce_mean)
_register_reduction("ReduceProd", reductions.reduce_product)
_register_reduction("ReduceMax", reductions.reduce_max)
_register_reduction("ReduceMin", reductions.reduce_min)
_register_reduction("ReduceL1", reductions.reduce_l1)
_register_reduction("ReduceL2", reductions.reduce_l2)
_register_reduction("ReduceSumSquare", reductions.reduce_sum_square)
_register_reduction("ReduceLogSum", reductions.reduce_log_sum)
_register_reduction("ReduceLogSumExp", reductions.reduce_log_sum_exp)


@onnx_op("ArgMax", "ArgMin")
def arg_extreme(
    ctx: OpContext, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    largest = ctx.node.op == "ArgMax"
    found = reductions.position_of_extreme(ctx.xp, x, axis, largest=largest, last=bool(select_last_index))
    if x.dtype.kind == "f":  # onnxruntime starts from the first value, and nothing compares above a NaN.
        found = found * ~ctx.xp.isnan(x[along(axis % x.ndim, 0)])
    return (ctx.xp.expand_dims(found, axis) if keepdims else found).astype(np.int64, copy=False)


@onnx_op("CumSum", "CumProd", host=("axis",))
def cumulative(ctx: OpContext, x: Array, axis: HostArray, *, exclusive: int = 0, reverse: int = 0) -> Array:
    operation: reductions.Scan = "sum" if ctx.node.op == "CumSum" else "product"
    return reductions.scan(
        ctx.xp, x, scalar(axis, "axis"), operation, exclusive=bool(exclusive), reverse=bool(reverse)
    )


@onnx_op("LogCumSumExp", cpu_only=True)
def log_cum_sum_exp(ctx: OpContext, x: HostArray, *, axis: int = 0) -> HostArray:
    return reductions.scan(np, x, axis, "log_sum_exp", exclusive=False, reverse=False)


@onnx_op("TopK")
def top_k_v1(ctx: OpContext, x: Array, *, k: int, axis: int = -1) -> tuple[Array, Array]:
    return sorting.top_k(ctx.xp, x, k, axis)


# Without `sorted` any order is allowed, so the sorted one will do.
@onnx_op("TopK", since=10, host=("k",), ignore=("sorted",))
def top_k_v10(
    ctx: OpContext, x: Array, k: HostArray, *, axis: int = -1, largest: int = 1
) -> tuple[Array, Array]:
    return sorting.top_k(ctx.xp, x, scalar(k, "k"), axis, largest=bool(largest))


@onnx_op("Unique", cpu_only=True)
def unique(
    ctx: OpContext, x: HostArray, *, axis: int | None = None, sorted: Literal[0, 1] = 1
) -> tuple[HostArray, ...]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    return sorting.unique(x, axis, in_order_of_value=bool(sorted))
