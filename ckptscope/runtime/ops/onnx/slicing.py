"""Slicing and padding."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import shaping
from ckptscope.runtime.kernels.axes import integers, normalize_axes, sizes
from ckptscope.runtime.registry import onnx_op

_NO_END = (2**31 - 1, 2**63 - 1)
"""onnxruntime takes these ends to mean as far as possible, even when the step is negative."""


@onnx_op("Slice", passes_inputs_through=True)
def slice_v1(
    ctx: OpContext,
    x: Array,
    *,
    starts: tuple[int, ...],
    ends: tuple[int, ...],
    axes: tuple[int, ...] = (),
) -> Array:
    return _slice(x, starts, ends, axes, ())


@onnx_op("Slice", since=10, host=("starts", "ends", "axes", "steps"), passes_inputs_through=True)
def slice_v10(
    ctx: OpContext,
    x: Array,
    starts: HostArray,
    ends: HostArray,
    axes: HostArray | None = None,
    steps: HostArray | None = None,
) -> Array:
    return _slice(x, *(() if given is None else integers(given) for given in (starts, ends, axes, steps)))


def _slice(
    x: Array, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...], steps: tuple[int, ...]
) -> Array:
    axes = normalize_axes(axes or range(len(starts)), x.ndim)
    steps = steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise OpError("its starts, ends, axes and steps must be equally many")
    if 0 in steps:
        raise OpError("a step cannot be zero")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # A start before the front is clamped to it, where Python would give nothing when going backward.
        index[axis] = slice(max(start, -x.shape[axis]), None if end in _NO_END else end, step)
    return x[(*index, ...)]


@onnx_op("Pad", since=2, widen=False)
def pad_v2(
    ctx: OpContext,
    x: Array,
    *,
    pads: tuple[int, ...],
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
) -> Array:
    return shaping.pad(ctx.xp, x, _widths(pads, x.ndim, None), mode, ctx.xp.asarray(value))


@onnx_op("Pad", since=11, host=("pads", "axes"), widen=False)
def pad_v11(
    ctx: OpContext,
    x: Array,
    pads: HostArray,
    value: Array | None = None,
    axes: HostArray | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Array:
    widths = _widths(integers(pads), x.ndim, None if axes is None else integers(axes))
    return shaping.pad(ctx.xp, x, widths, mode, value)


def _widths(pads: tuple[int, ...], rank: int, axes: tuple[int, ...] | None) -> list[tuple[int, int]]:
    """ONNX lists the count before each axis, then the count after each."""
    axes = normalize_axes(range(rank) if axes is None else axes, rank)
    if len(pads) != 2 * len(axes):
        raise OpError(f"{len(axes)} axes need {2 * len(axes)} pads, but there are {len(pads)}")
    widths = [(0, 0)] * rank
    for at, axis in enumerate(axes):
        widths[axis] = pads[at], pads[len(axes) + at]
    return widths


@onnx_op("CenterCropPad", host=("shape",), widen=False)
def center_crop_pad(ctx: OpContext, x: Array, shape: HostArray, *, axes: tuple[int, ...] = ()) -> Array:
    axes = normalize_axes(axes or range(x.ndim), x.ndim)
    if shape.size != len(axes):
        raise OpError(f"{len(axes)} axes need as many sizes, but there are {shape.size}")
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(axes, sizes(shape), strict=True):
        change = size - x.shape[axis]
        before = int(np.sign(change)) * (abs(change) // 2)  # The odd one is at the end.
        widths[axis] = before, change - before
    return shaping.pad(ctx.xp, x, widths)
