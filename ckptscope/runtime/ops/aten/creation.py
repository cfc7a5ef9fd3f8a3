"""New tensors, copies and casts. Each result is cast to the type that the program states."""

import math
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, is_array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, linalg
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.ops.aten.promotion import in_dtype, result_dtype
from ckptscope.runtime.registry import aten_op

_TYPE = ("dtype",)


@aten_op(
    "alias",
    "detach",
    "clone",
    "contiguous",
    "lift_fresh",
    "lift_fresh_copy",
    "alias_copy",
    "detach_copy",
    widen=False,
)
@aten_op(
    "to", "_to_copy", "type_as", "resolve_conj", "resolve_neg", widen=False, ignore=("dtype", "copy", "other")
)
def same_values(ctx: OpContext, x: Array) -> Array:
    return x


@aten_op("copy")
def copy(ctx: OpContext, x: Array, src: Array) -> Array:
    return ctx.xp.broadcast_to(src, x.shape)


@aten_op(
    "zeros",
    "ones",
    "empty",
    "full",
    "empty_strided",
    "empty_permuted",
    ignore=(*_TYPE, "stride", "physical_layout"),
)
def full(ctx: OpContext, size: tuple[int, ...], fill_value: Any = None) -> Array:
    """What PyTorch leaves uninitialized is zeros here."""
    value = int("ones" in ctx.node.op) if fill_value is None else fill_value
    return creation.full(ctx.xp, size, in_dtype(ctx, value, result_dtype(ctx)))


@aten_op("new_zeros", "new_ones", "new_empty", "new_full", widen=False, ignore=_TYPE)
def new_full(ctx: OpContext, x: Array, size: tuple[int, ...], fill_value: Any = None) -> Array:
    return full(ctx, size, fill_value)


@aten_op("zeros_like", "ones_like", "empty_like", "full_like", "zero", "fill", ignore=_TYPE)
def full_like(ctx: OpContext, x: Array, fill_value: Any = None, *, value: Any = None) -> Array:
    return full(ctx, x.shape, value if fill_value is None else fill_value)


@aten_op("scalar_tensor", ignore=_TYPE)
def scalar_tensor(ctx: OpContext, s: Any) -> Array:
    return full(ctx, (), s)


@aten_op("arange", ignore=_TYPE)
def arange(ctx: OpContext, end: Any, start: Any = 0, step: Any = 1) -> Array:
    return start + np.arange(max(math.ceil((end - start) / step), 0)) * step


@aten_op("linspace", ignore=_TYPE, host=("start", "end"))
def linspace(ctx: OpContext, start: Any, end: Any, steps: int) -> Array:
    return np.linspace(start, end, steps)


@aten_op("eye", ignore=_TYPE)
def eye(ctx: OpContext, n: int, m: int | None = None) -> Array:
    return np.eye(n, m)


@aten_op("hann_window", "hamming_window", ignore=_TYPE)
def window(ctx: OpContext, window_length: int, periodic: bool = True) -> Array:
    whole = (np.hanning if ctx.node.op == "hann_window" else np.hamming)(window_length + periodic)
    return whole[:window_length] if window_length > 1 else np.ones(window_length)


@aten_op("rand", "randn", "rand_like", "randn_like", ignore=_TYPE, cpu_only=True)
def random(ctx: OpContext, x: Any = None, *, size: tuple[int, ...] = ()) -> Array:
    rng = ctx.state.rng
    return np.asarray(
        (rng.standard_normal if "randn" in ctx.node.op else rng.random)(x.shape if is_array(x) else size)
    )


@aten_op("tril", "triu")
def triangle(ctx: OpContext, x: Array, diagonal: int = 0) -> Array:
    return linalg.band(ctx.xp, x, *((None, diagonal) if ctx.node.op == "tril" else (diagonal, None)))


@aten_op("one_hot")
def one_hot(ctx: OpContext, x: Array, num_classes: int = -1) -> Array:
    return x[..., None] == ctx.xp.arange(int(x.max()) + 1 if num_classes < 0 else num_classes)


@aten_op("sym_size", widen=False)
def size_of(ctx: OpContext, x: Array, dim: int) -> int:
    return int(x.shape[dim])


@aten_op("sym_numel", widen=False)
def count_of(ctx: OpContext, x: Array) -> int:
    return int(x.size)


@aten_op("item", "_local_scalar_dense", host=("x",))
def item(ctx: OpContext, x: Array) -> Any:
    return scalar(x, "its input")


@aten_op(
    "_assert_tensor_metadata",
    "_assert_scalar",
    "_assert_async",
    "sym_constrain_range",
    "sym_constrain_range_for_size",
)
def check(ctx: OpContext, **arguments: Any) -> None:
    """No value depends on it."""
