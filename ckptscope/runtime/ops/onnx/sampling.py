"""Ops that read an image at points that they are given."""

import math
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution, resizing, sampling
from ckptscope.runtime.kernels.axes import sizes
from ckptscope.runtime.kernels.windows import Shape, WindowDim, count_positions
from ckptscope.runtime.ops.onnx.windows import onnx_window
from ckptscope.runtime.registry import onnx_op

_FILTERS = {"nearest": None, "linear": resizing.LINEAR, "cubic": resizing.cubic(-0.75)}


@onnx_op("GridSample", since=16)
def grid_sample(
    ctx: OpContext,
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Array:
    xp, rank = ctx.xp, x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), rank):
        raise OpError(f"the grid must have the input's batch and rank, and {rank} coordinates for each point")

    def boundary(cells: Array, length: int) -> Array:
        if padding_mode == "reflection":
            margin = 0 if align_corners else 0.5
            cells = sampling.reflect(xp, cells, -margin, length - 1 + margin)
        return cells if padding_mode == "zeros" else xp.clip(cells, 0, length - 1)

    kernel, points = _FILTERS[mode.removeprefix("bi")], []
    for axis, length in enumerate(x.shape[2:]):
        unit = (
            grid[..., rank - 1 - axis].reshape(len(grid), math.prod(grid.shape[1:-1])) + 1
        )  # x comes first.
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        points.append(xp.rint(at) if kernel is None else at)
    y = sampling.sample(xp, x, points, kernel, boundary=boundary)
    return y.reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype, copy=False)


@onnx_op("AffineGrid", since=20, host=("size",))
def affine_grid(ctx: OpContext, theta: Array, size: HostArray, *, align_corners: int = 0) -> Array:
    batch, _, *lengths = sizes(size)
    rank = len(lengths)
    if theta.shape != (batch, rank, rank + 1):
        raise OpError(f"for this size, theta must be {[batch, rank, rank + 1]}")
    ticks = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in lengths]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(lengths)], axis=-1)
    grid = ctx.xp.asarray(points.reshape(-1, rank + 1).astype(theta.dtype)) @ theta.transpose(0, 2, 1)
    return grid.reshape(batch, *lengths, rank)


@onnx_op("DeformConv", since=19)
def deformable_conv(
    ctx: OpContext,
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    offset_group: int = 1,
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    (batch, channels), lengths, size = x.shape[:2], x.shape[2:], w.shape[2:]
    if kernel_shape not in ((), size) or offset_group < 1 or channels % offset_group:
        raise OpError("kernel_shape must be that of the weights, and offset_group must divide the channels")
    window = onnx_window(lengths, size, strides=strides, dilations=dilations, pads=pads)
    counts, taps = count_positions(window, lengths), math.prod(size)
    for name, values, depth in (("offset", offset, taps * len(size)), ("mask", mask, taps)):
        if values is not None and values.shape != (batch, offset_group * depth, *counts):
            raise OpError(f"the {name} must be {[batch, offset_group * depth, *counts]}")
    # Each group of channels that shares offsets is sampled as an image of its own.
    images = x.reshape(batch * offset_group, channels // offset_group, *lengths)
    offset = offset.reshape(len(images), taps, len(size), math.prod(counts))
    cells = sampling.sample(
        ctx.xp, images, sampling.deformed_points(ctx.xp, offset, window, lengths), resizing.LINEAR
    )
    if mask is not None:
        cells = cells * mask.reshape(len(images), 1, cells.shape[2])
    cells, weights = cells.reshape(batch, channels * taps, math.prod(counts)), w.reshape(len(w), -1, 1)
    y = convolution.convolve(ctx.xp, cells, weights, (WindowDim(1),), groups=group, bias=b)
    return y.reshape(batch, len(w), *counts)
