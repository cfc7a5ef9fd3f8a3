"""Matrix products, determinants and triangles."""

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import linalg
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.ops.direct import binary
from ckptscope.runtime.registry import fresh, onnx_op

onnx_op("MatMul", streamed=("y",))(fresh(binary(linalg.matmul)))


# Before opset 7, `broadcast` only permitted what is now always permitted.
@onnx_op("Gemm", ignore=("broadcast",), streamed=("b",))
@fresh
def gemm(
    ctx: OpContext,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2:
        raise OpError("B must be a matrix")
    y = linalg.matmul(ctx.xp, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        if np.broadcast_shapes(y.shape, c.shape) != y.shape:
            raise OpError(f"C does not broadcast to the product's shape, {list(y.shape)}")
        y = y + (c if beta == 1 else c * beta)
    return y.astype(a.dtype, copy=False)


@onnx_op("Einsum")
def einsum(ctx: OpContext, first: Array, *others: Array, equation: str) -> Array:
    return linalg.einsum(ctx.xp, equation, (first, *others))


@onnx_op("Det")
def det(ctx: OpContext, x: Array) -> Array:
    linalg.check_matrices(x, square=True)
    return ctx.xp.linalg.det(x)


@onnx_op("Trilu", host=("k",), widen=False)
def trilu(ctx: OpContext, x: Array, k: HostArray | None = None, *, upper: int = 1) -> Array:
    diagonal = 0 if k is None else scalar(k, "k")
    return linalg.band(ctx.xp, x, *((diagonal, None) if upper else (None, diagonal)))
