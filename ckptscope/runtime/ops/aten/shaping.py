"""Views, joins and padding."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import blocks, indexing, shaping
from ckptscope.runtime.kernels.axes import along, normalize_axis
from ckptscope.runtime.ops.aten.promotion import axes_of, in_dtype, promoted
from ckptscope.runtime.registry import Adapter, aten_op, view_op

_A = TypeVar("_A", bound=Adapter)
Sizes = tuple[int, ...]
_HAVE_TWINS = """
    as_strided diagonal expand narrow permute select slice split split_with_sizes squeeze t transpose unbind
    unfold unsqueeze view
""".split()  # noqa: SIM905
_PAD_MODES: dict[str, shaping.PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def moving(*names: str, **traits: Any) -> Callable[[_A], _A]:
    """A view's functional twin has `_copy` after its name."""
    return aten_op(*names, *(f"{name}_copy" for name in names if name in _HAVE_TWINS), widen=False, **traits)


@moving("view", "_unsafe_view", "reshape", "view_as", "reshape_as")
def reshape(
    ctx: OpContext, x: Array, size: Any = None, *, shape: Any = None, other: Array = None, dtype: Any = None
) -> Array:
    if dtype is not None:
        return np.ascontiguousarray(ctx.host(x)).view(dtype.to_numpy())
    return shaping.reshape(x, other.shape if other is not None else shape if size is None else size)


@aten_op("flatten", "ravel", widen=False)
def flatten(ctx: OpContext, x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    first, last = (normalize_axis(each, max(x.ndim, 1)) for each in (start_dim, end_dim))
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


@aten_op("unflatten", widen=False)
def unflatten(ctx: OpContext, x: Array, dim: int, sizes: Sizes) -> Array:
    at = normalize_axis(dim, x.ndim)
    return x.reshape(*x.shape[:at], *sizes, *x.shape[at + 1 :])


@moving("squeeze")
def squeeze(ctx: OpContext, x: Array, dim: Any = None) -> Array:
    axes = () if dim == () else axes_of(x, dim)
    return x.reshape([size for at, size in enumerate(x.shape) if size != 1 or at not in axes])


@moving("unsqueeze")
def unsqueeze(ctx: OpContext, x: Array, dim: int) -> Array:
    return ctx.xp.expand_dims(x, dim)


@moving("permute")
def permute(ctx: OpContext, x: Array, dims: Sizes) -> Array:
    return x.transpose(dims)


@moving("transpose", "swapdims", "mT")
def transpose(ctx: OpContext, x: Array, dim0: int = -2, dim1: int = -1) -> Array:
    return x.swapaxes(dim0, dim1) if x.ndim else x


@aten_op("swapaxes", widen=False)
def swap_axes(ctx: OpContext, x: Array, axis0: int, axis1: int) -> Array:
    return x.swapaxes(axis0, axis1)


@moving("t", "numpy_T")
def reverse_axes(ctx: OpContext, x: Array) -> Array:
    return x.T


@aten_op("movedim", "moveaxis", widen=False)
def move_axes(ctx: OpContext, x: Array, source: Any, destination: Any) -> Array:
    return ctx.xp.moveaxis(x, source, destination)


@moving("expand", "expand_as", "broadcast_to", ignore=("implicit",))
def expand(ctx: OpContext, x: Array, size: Sizes = (), *, other: Array = None) -> Array:
    size = size if other is None else other.shape
    return ctx.xp.broadcast_to(x, [x.shape[at - len(size)] if n == -1 else n for at, n in enumerate(size)])


@aten_op("broadcast_tensors", widen=False)
def broadcast(ctx: OpContext, tensors: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(ctx.xp.broadcast_arrays(*tensors))


@aten_op("meshgrid", widen=False)
def meshgrid(
    ctx: OpContext, tensors: tuple[Array, ...], indexing: Literal["ij", "xy"] = "ij"
) -> tuple[Array, ...]:
    return tuple(ctx.xp.meshgrid(*(each.reshape(-1) for each in tensors), indexing=indexing))


@aten_op("repeat", "tile", widen=False)
def repeat(ctx: OpContext, x: Array, repeats: Sizes = (), *, dims: Sizes = ()) -> Array:
    return ctx.xp.tile(x, repeats or dims)


@aten_op("repeat_interleave", widen=False, host=("repeats",), ignore=("output_size",))
def repeat_each(ctx: OpContext, x: Array = None, *, repeats: Any, dim: int | None = None) -> Array:
    x = np.arange(len(repeats)) if x is None else x.reshape(-1) if dim is None else x
    return x.take(ctx.xp.asarray(np.repeat(np.arange(x.shape[dim or 0]), repeats)), dim or 0)


@moving("slice")
def slice_(
    ctx: OpContext, x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return x[along(normalize_axis(dim, x.ndim), slice(start, end, step))]


@moving("narrow")
def narrow(ctx: OpContext, x: Array, dim: int, start: int, length: int) -> Array:
    return slice_(ctx, x, dim, start, start + length or None) if length else slice_(ctx, x, dim, 0, 0)


@moving("select")
def select(ctx: OpContext, x: Array, dim: int, index: int) -> Array:
    return x[(*along(normalize_axis(dim, x.ndim), index), ...)]


@moving("diagonal")
def diagonal(ctx: OpContext, x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return x.diagonal(offset, dim1, dim2)


@moving("unfold")
def unfold(ctx: OpContext, x: Array, dimension: int, size: int, step: int) -> Array:
    at = normalize_axis(dimension, x.ndim)
    cells = np.arange(0, x.shape[at] - size + 1, step)[:, None] + np.arange(size)
    return ctx.xp.moveaxis(x.take(ctx.xp.asarray(cells), at), at + 1, -1)


@moving("as_strided")
def as_strided(
    ctx: OpContext,
    x: Array,
    size: Sizes,
    stride: Sizes,
    storage_offset: int | None = None,
    *,
    input_strides: Any = None,
) -> Array:
    """`input_strides` has the input's offset first. Only memory that the input covers can be read."""
    if input_strides is None:
        raise OpError("it depends on strides that the program leaves open")

    def places(shape: Sizes, offset: int, steps: Sizes) -> Array:
        return sum(
            (each * step for each, step in zip(np.indices(shape, sparse=True), steps, strict=True)),
            np.full(shape, offset),
        )

    held = places(x.shape, input_strides[0], input_strides[1:]).reshape(-1)
    wanted, order = (
        places(size, input_strides[0] if storage_offset is None else storage_offset, stride),
        held.argsort(),
    )
    found = order[np.searchsorted(held, wanted, sorter=order).clip(0, len(held) - 1)]
    if (held[found] != wanted).any():
        raise OpError("it reads memory outside its input")
    return x.reshape(-1)[ctx.xp.asarray(found)]


@moving("unbind")
def unbind(ctx: OpContext, x: Array, dim: int = 0) -> tuple[Array, ...]:
    return tuple(select(ctx, x, dim, at) for at in range(x.shape[dim]))


@moving("split", "split_with_sizes", "unsafe_split", "chunk", "unsafe_chunk")
def split(
    ctx: OpContext,
    x: Array,
    split_size: Any = None,
    dim: int = 0,
    *,
    split_sizes: Any = None,
    chunks: int = 1,
) -> tuple[Array, ...]:
    sizes = split_sizes or split_size or -(-x.shape[dim] // chunks) or 1
    if isinstance(sizes, tuple):
        return tuple(shaping.split(x, sizes, dim))
    return tuple(slice_(ctx, x, dim, at, at + sizes) for at in range(0, max(x.shape[dim], 1), sizes))


@aten_op("tensor_split", widen=False)
def tensor_split(
    ctx: OpContext, x: Array, sections: int = 0, dim: int = 0, *, indices: Sizes = ()
) -> tuple[Array, ...]:
    if sections:
        size, longer = divmod(x.shape[dim], sections)
        indices = tuple(at * size + min(at, longer) for at in range(1, sections))
    return tuple(slice_(ctx, x, dim, start, stop) for start, stop in pairwise((0, *indices, None)))


@aten_op("cat", "concat", "concatenate")
def cat(ctx: OpContext, tensors: tuple[Array, ...], dim: int = 0) -> Array:
    """An empty vector joins anything."""
    return shaping.concatenate(
        ctx.xp, promoted(ctx, *([t for t in tensors if t.shape != (0,)] or tensors)), dim
    )


@aten_op("stack", "hstack", "vstack")
def stack(ctx: OpContext, tensors: tuple[Array, ...], dim: int = 0) -> Array:
    return getattr(ctx.xp, ctx.node.op)(promoted(ctx, *tensors), **({"axis": dim} if dim else {}))


@aten_op("flip", widen=False)
def flip(ctx: OpContext, x: Array, dims: Sizes) -> Array:
    return ctx.xp.flip(x, axes_of(x, dims)) if dims else x


@aten_op("roll", widen=False)
def roll(ctx: OpContext, x: Array, shifts: Sizes, dims: Sizes = ()) -> Array:
    return ctx.xp.roll(x, shifts if dims else shifts[0], dims or None)


@aten_op("pad", "constant_pad_nd")
def pad_(
    ctx: OpContext,
    x: Array,
    pad: Sizes,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Any = None,
) -> Array:
    """The widths go in pairs from the last axis."""
    widths = [*[(0, 0)] * (x.ndim - len(pad) // 2), *zip(pad[-2::-2], pad[::-2], strict=True)]
    return shaping.pad(ctx.xp, x, widths, _PAD_MODES[mode], in_dtype(ctx, value or 0, x.dtype))


@aten_op(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_with_edges(ctx: OpContext, x: Array, padding: Sizes) -> Array:
    return pad_(ctx, x, padding, "reflect" if ctx.node.op.startswith("refl") else "replicate")


@aten_op("pixel_shuffle", "pixel_unshuffle", widen=False)
def pixel_shuffle(ctx: OpContext, x: Array, upscale_factor: int = 0, *, downscale_factor: int = 0) -> Array:
    kernel = blocks.depth_to_space if upscale_factor else blocks.space_to_depth
    y = kernel(x.reshape(-1, *x.shape[-3:]), upscale_factor or downscale_factor, channel_major=True)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


@aten_op("channel_shuffle", widen=False)
def channel_shuffle(ctx: OpContext, x: Array, groups: int) -> Array:
    return x.reshape(len(x), groups, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)


@aten_op("view_as_complex")
def view_as_complex(ctx: OpContext, x: Array) -> Array:
    return x[..., 0] + 1j * x[..., 1]


@aten_op("view_as_real")
def view_as_real(ctx: OpContext, x: Array) -> Array:
    return ctx.xp.stack([x.real, x.imag], -1)


@view_op("positions")
def positions(ctx: OpContext, x: Array) -> Array:
    return ctx.xp.arange(x.size).reshape(x.shape)


@view_op("write")
def write(
    ctx: OpContext, x: Array, places: Array, values: Array, reduction: indexing.Reduction = "none"
) -> Array:
    """A copy, with these values at these flat positions."""
    rows = ctx.xp.broadcast_to(values.astype(x.dtype, copy=False), places.shape).reshape(-1)
    return indexing.scatter_rows(ctx.xp, x.reshape(-1), places.reshape(-1), rows, reduction).reshape(x.shape)


@aten_op("slice_scatter", "select_scatter", "diagonal_scatter")
def scatter_view(ctx: OpContext, x: Array, src: Array, **view: Any) -> Array:
    take: Any = {"slice_scatter": slice_, "select_scatter": select, "diagonal_scatter": diagonal}[ctx.node.op]
    return write(ctx, x, take(ctx, positions(ctx, x), **view), src)
