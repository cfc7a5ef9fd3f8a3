"""Constants, and tensors that are made from a few numbers."""

from typing import Literal

import numpy as np

from ckptscope.model import Tensor
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import casting, creation
from ckptscope.runtime.kernels.axes import scalar, sizes
from ckptscope.runtime.ops.onnx.strings import strings
from ckptscope.runtime.ops.onnx.type_codes import numpy_type
from ckptscope.runtime.registry import onnx_op


@onnx_op("Identity", passes_inputs_through=True)
def identity(ctx: OpContext, x: Value) -> Value:
    return x


@onnx_op("Constant", passes_inputs_through=True)
def constant(
    ctx: OpContext,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Array:
    for tensor in (value, sparse_value):
        if tensor is not None:
            return ctx.constant(tensor)
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    if value_string is not None:
        return strings([value_string]).reshape(())
    if value_strings is not None:
        return strings(value_strings)
    raise OpError("it has no value")


@onnx_op("ConstantOfShape", host=("shape",))
def constant_of_shape(ctx: OpContext, shape: HostArray, *, value: Tensor | None = None) -> HostArray:
    fill = np.zeros((), np.float32) if value is None else ctx.host(ctx.constant(value))
    return creation.full(np, sizes(shape), fill)


@onnx_op("Range", cpu_only=True)
def range_(
    ctx: OpContext, start: HostArray, limit: HostArray, delta: HostArray, *, stash_type: Literal[1] = 1
) -> HostArray:
    return creation.arange(start, limit, delta, count_in_float64=True)


@onnx_op("EyeLike", passes_inputs_through=True)
def eye_like(ctx: OpContext, x: Array, *, dtype: int | None = None, k: int = 0) -> HostArray:
    if x.ndim != 2:
        raise OpError("its input must be a matrix")
    rows, columns = x.shape
    return casting.cast(np.eye(rows, columns, k, bool), x.dtype if dtype is None else numpy_type(dtype))


@onnx_op("OneHot", host=("depth",), widen=False)
def one_hot(ctx: OpContext, indices: Array, depth: HostArray, values: Array, *, axis: int = -1) -> Array:
    if values.shape != (2,):
        raise OpError("its values must be two: off and on")
    count = int(scalar(depth, "depth"))
    indices = indices.astype(np.int64)
    if ctx.opsets[""] >= 11:  # Until then, a negative index was out of range.
        indices = ctx.xp.where(indices < 0, indices + count, indices)
    return creation.one_hot(ctx.xp, indices, count, axis, off=values[:1], on=values[1:])
