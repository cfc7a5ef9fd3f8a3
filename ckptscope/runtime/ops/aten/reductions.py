"""Reductions, scans and norms."""

import math
from typing import Any

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import reductions
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.ops.aten.promotion import axes_of, promoted
from ckptscope.runtime.registry import aten_op

_REDUCERS: dict[str, reductions.Reducer] = {
    "sum": reductions.reduce_sum,
    "mean": reductions.reduce_mean,
    "prod": reductions.reduce_product,
    "logsumexp": reductions.reduce_log_sum_exp,
    **dict.fromkeys(("amax", "any"), reductions.reduce_max),
    **dict.fromkeys(("amin", "all"), reductions.reduce_min),
}


@aten_op(*_REDUCERS, ignore=("dtype",))
def reduce(ctx: OpContext, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    (values,), axes = promoted(ctx, x), () if dim == () and ctx.node.op in ("any", "all") else axes_of(x, dim)
    return _REDUCERS[ctx.node.op](ctx.xp, values, axes, keepdim)


@aten_op("argmax", "argmin")
def position(ctx: OpContext, x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """A NaN is the extreme."""
    values = x.reshape(-1) if dim is None or not x.ndim else x
    found = ctx.xp.asarray((values.argmax if "max" in ctx.node.op else values.argmin)(axis=dim or 0))
    return (
        found.reshape([1 if at in axes_of(x, dim) else n for at, n in enumerate(x.shape)])
        if keepdim
        else found
    )


@aten_op("max", "min")
def extreme(
    ctx: OpContext, x: Array, dim: int | None = None, keepdim: bool = False, *, other: Array = None
) -> Any:
    if other is not None:
        return getattr(ctx.xp, f"{ctx.node.op}imum")(*promoted(ctx, x, other))
    values = _REDUCERS[f"a{ctx.node.op}"](ctx.xp, x, axes_of(x, dim), keepdim)
    return values, position(ctx, x, dim, keepdim) if ctx.wants(1) else None


@aten_op("var", "std", "var_mean", "std_mean")
def variance(
    ctx: OpContext,
    x: Array,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> tuple[Array, Array]:
    axes = axes_of(x, dim)
    mean = reductions.reduce_mean(ctx.xp, x, axes, True)
    count = math.prod(x.shape[axis] for axis in axes) - (unbiased if correction is None else correction)
    y = reductions.reduce_sum_square(ctx.xp, x - mean, axes, keepdim) / max(count, 0)
    return ctx.xp.sqrt(y) if ctx.node.op.startswith("std") else y, mean.reshape(y.shape)


@aten_op("linalg_vector_norm", "norm", ignore=("dtype",))
def vector_norm(
    ctx: OpContext,
    x: Array,
    ord: float = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    p: float | None = None,
) -> Array:
    xp, axes, order = ctx.xp, axes_of(x, dim), ord if p is None else p
    if math.isinf(order):
        return _REDUCERS["amax" if order > 0 else "amin"](xp, abs(x), axes, keepdim)
    if not order:
        return (x != 0).sum(axis=axes, keepdims=keepdim)
    return reductions.reduce_sum(xp, abs(x) ** order, axes, keepdim) ** (1 / order)


@aten_op("cosine_similarity")
def cosine(ctx: OpContext, x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    a, b = (
        each / vector_norm(ctx, each, 2, dim, True).clip(eps, None)
        for each in ctx.xp.broadcast_arrays(x1, x2)
    )
    return (a * b).sum(axis=dim)


@aten_op("cdist", "_cdist_forward", ignore=("compute_mode",))
def distances(ctx: OpContext, x1: Array, x2: Array, p: float = 2) -> Array:
    return vector_norm(ctx, x1[..., :, None, :] - x2[..., None, :, :], p, -1)


@aten_op("cumsum", "cumprod", ignore=("dtype",))
def cumulative(ctx: OpContext, x: Array, dim: int) -> Array:
    operation: reductions.Scan = "sum" if ctx.node.op == "cumsum" else "product"
    (values,) = promoted(ctx, x)
    return reductions.scan(ctx.xp, values, dim, operation, exclusive=False, reverse=False) if x.ndim else x


@aten_op("diff")
def difference(
    ctx: OpContext, x: Array, n: int = 1, dim: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    parts = promoted(ctx, *(each for each in (prepend, x, append) if each is not None))
    return ctx.xp.diff(ctx.xp.concatenate(parts, dim), n, normalize_axis(dim, x.ndim))


@aten_op("count_nonzero")
def count_nonzero(ctx: OpContext, x: Array, dim: Any = None) -> Array:
    return (x != 0).sum(axis=axes_of(x, dim))
