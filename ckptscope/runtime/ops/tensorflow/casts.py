"""Changing a tensor's type."""

from typing import Any

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError, is_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import casting
from ckptscope.runtime.registry import tf_op


@tf_op("Cast", widen=False, ignore=("SrcT",))
def cast(ctx: OpContext, x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    dtype = DstT.to_numpy()
    if (x.dtype.kind == "O") != (dtype.kind == "O"):
        raise OpError("it cannot convert to or from strings")
    if (
        Truncate
        and dtype.itemsize < x.itemsize
        and all(t.kind == "c" or is_float(t) for t in (x.dtype, dtype))
    ):
        x = _truncated(ctx.host(x), dtype)
    return casting.cast(x if casting.is_native(dtype) else ctx.host(x), dtype)


def _truncated(x: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """`x` without the low bits of its mantissas, which `dtype` has no room for."""
    dropped = max(casting.float_limits(x.dtype).nmant - casting.float_limits(dtype).nmant, 0)
    bits = x.ravel().view(f"u{x.real.itemsize}")
    return np.where(np.isnan(x), x, (bits >> dropped << dropped).view(x.dtype).reshape(x.shape))


@tf_op("Bitcast", widen=False, cpu_only=True)
def bitcast(ctx: OpContext, x: HostArray, *, type: DType) -> HostArray:
    """A narrower type adds a last axis, and a wider one takes it away."""
    dtype, shape = type.to_numpy(), x.shape
    if dtype.itemsize < x.itemsize:
        shape += (x.itemsize // dtype.itemsize,)
    elif dtype.itemsize > x.itemsize:
        if shape[-1:] != (dtype.itemsize // x.itemsize,):
            raise OpError(f"the last axis must have size {dtype.itemsize // x.itemsize} to make {type}")
        shape = shape[:-1]
    return x.ravel().view(dtype).reshape(shape)
