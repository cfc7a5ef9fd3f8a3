"""Reductions and scans."""

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import reductions
from ckptscope.runtime.kernels.axes import integers, scalar
from ckptscope.runtime.registry import tf_op


def _register_reduction(reducer: reductions.Reducer, *names: str) -> None:
    @tf_op(*names, host=("axes",))
    def reduce(ctx: OpContext, x: Array, axes: HostArray, *, keep_dims: bool = False) -> Array:
        return reducer(ctx.xp, x, reductions.distinct_axes(integers(axes), x.ndim), keep_dims)


_register_reduction(reductions.reduce_sum, "Sum")
_register_reduction(reductions.reduce_mean, "Mean")
_register_reduction(reductions.reduce_product, "Prod")
_register_reduction(reductions.reduce_max, "Max", "Any")
_register_reduction(reductions.reduce_min, "Min", "All")
_register_reduction(reductions.reduce_l2, "EuclideanNorm")


@tf_op("ArgMax", "ArgMin", host=("axis",))
def arg_extreme(ctx: OpContext, x: Array, axis: HostArray, *, output_type: DType = DTYPES["int64"]) -> Array:
    largest = ctx.node.op == "ArgMax"
    found = reductions.position_of_extreme(ctx.xp, x, scalar(axis, "the axis"), largest=largest)
    return found.astype(output_type.to_numpy(), copy=False)


def _register_scan(name: str, operation: reductions.Scan) -> None:
    @tf_op(name, host=("axis",), cpu_only=operation == "log_sum_exp")
    def scan(
        ctx: OpContext, x: Array, axis: HostArray, *, exclusive: bool = False, reverse: bool = False
    ) -> Array:
        at = scalar(axis, "the axis")
        return reductions.scan(ctx.xp, x, at, operation, exclusive=exclusive, reverse=reverse)


_register_scan("Cumsum", "sum")
_register_scan("Cumprod", "product")
_register_scan("CumulativeLogsumexp", "log_sum_exp")
