"""Slicing and padding, with their gradient ops."""

from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, indexing, shaping
from ckptscope.runtime.kernels.axes import integers, sizes
from ckptscope.runtime.registry import tf_op

_BOUNDS = ("begin", "end", "strides")


@tf_op("Slice", host=("begin", "size"), widen=False)
def slice_(ctx: OpContext, x: Array, begin: HostArray, size: HostArray) -> Array:
    if not begin.size == size.size == x.ndim:
        raise OpError("it needs one beginning and one size for each axis")
    index = []
    for axis, (start, count, whole) in enumerate(zip(integers(begin), integers(size), x.shape, strict=True)):
        stop = whole if count == -1 else start + count
        if not 0 <= start <= stop <= whole:
            raise OpError(f"axis {axis} has size {whole}, so it has no slice from {start} to {stop}")
        index.append(slice(start, stop))
    return x[(*index, ...)]


def strided_index(
    begin: HostArray,
    end: HostArray,
    strides: HostArray,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The Python index that a strided slice encodes. Bit i of each mask is about the i-th item."""
    if not begin.shape == end.shape == strides.shape or begin.ndim != 1:
        raise OpError("begin, end and strides must be vectors of one length")
    index: list[Any] = []
    for at, (start, stop, step) in enumerate(zip(*map(integers, (begin, end, strides)), strict=True)):
        bit = 1 << at
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif step == 0 or (shrink_axis_mask & bit and step < 0):
            raise OpError(f"stride {at} cannot be {step}")
        elif shrink_axis_mask & bit:
            index.append(start)
        else:
            index.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    # With an ellipsis, numpy gives an array even where it takes a single value.
    return tuple(index) if ... in index else (*index, ...)


# These three hand their masks on to `strided_index`, which refuses any other attribute.
_TYPES = ("T", "Index")


@tf_op("StridedSlice", host=_BOUNDS, widen=False, ignore=_TYPES)
def strided_slice(
    ctx: OpContext, x: Array, begin: HostArray, end: HostArray, strides: HostArray, **masks: int
) -> Array:
    return x[strided_index(begin, end, strides, **masks)]


@tf_op("StridedSliceGrad", host=("shape", *_BOUNDS), widen=False, ignore=_TYPES)
def strided_slice_grad(
    ctx: OpContext,
    shape: HostArray,
    begin: HostArray,
    end: HostArray,
    strides: HostArray,
    dy: Array,
    **masks: int,
) -> Array:
    dx = creation.zeros(ctx.xp, sizes(shape), dy.dtype)
    part = dx[strided_index(begin, end, strides, **masks)]
    if part.shape != dy.shape:
        raise OpError(f"the gradient must have the slice's shape, {list(part.shape)}")
    part[...] = dy
    return dx


@tf_op("TensorStridedSliceUpdate", host=_BOUNDS, widen=False, ignore=_TYPES)
def strided_slice_update(
    ctx: OpContext, x: Array, begin: HostArray, end: HostArray, strides: HostArray, value: Array, **masks: int
) -> Array:
    result = x.copy()
    result[strided_index(begin, end, strides, **masks)] = value
    return result


def _widths(paddings: HostArray, rank: int) -> list[tuple[int, int]]:
    if paddings.shape != (rank, 2):
        raise OpError(f"the paddings must have shape [{rank}, 2]")
    counts = sizes(paddings)
    return list(zip(counts[::2], counts[1::2], strict=True))


@tf_op("Pad", "PadV2", host=("paddings",), widen=False)
def pad(ctx: OpContext, x: Array, paddings: HostArray, value: Array | None = None) -> Array:
    return shaping.pad(ctx.xp, x, _widths(paddings, x.ndim), "constant", value)


def _mirror_mode(mode: str, shape: tuple[int, ...], widths: list[tuple[int, int]]) -> shaping.PadMode:
    """TensorFlow mirrors only once, so a pad cannot be longer than what there is to mirror."""
    for axis, (size, pair) in enumerate(zip(shape, widths, strict=True)):
        if max(pair) > size - (mode == "REFLECT"):
            raise OpError(f"axis {axis} has size {size}, too little to mirror {max(pair)} values")
    return "reflect" if mode == "REFLECT" else "symmetric"


@tf_op("MirrorPad", host=("paddings",), widen=False)
def mirror_pad(
    ctx: OpContext, x: Array, paddings: HostArray, *, mode: Literal["REFLECT", "SYMMETRIC"]
) -> Array:
    widths = _widths(paddings, x.ndim)
    return shaping.pad(ctx.xp, x, widths, _mirror_mode(mode, x.shape, widths))


@tf_op("MirrorPadGrad", host=("paddings",))
def mirror_pad_grad(
    ctx: OpContext, dy: Array, paddings: HostArray, *, mode: Literal["REFLECT", "SYMMETRIC"]
) -> Array:
    xp, widths = ctx.xp, _widths(paddings, dy.ndim)
    shape = sizes([size - sum(pair) for size, pair in zip(dy.shape, widths, strict=True)])
    mirror = _mirror_mode(mode, shape, widths)
    for axis, pair in enumerate(widths):
        if any(pair):
            sources = xp.asarray(np.pad(np.arange(shape[axis]), pair, mirror))
            rows = xp.moveaxis(dy, axis, 0)
            sums = xp.zeros((shape[axis], *rows.shape[1:]), dy.dtype)
            dy = xp.moveaxis(indexing.scatter_rows(xp, sums, sources, rows, "add"), 0, axis)
    return dy
