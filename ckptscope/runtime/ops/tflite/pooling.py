"""Pooling, sums and means, and resizing."""

import math

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import pooling, reductions, resizing
from ckptscope.runtime.kernels.axes import integers
from ckptscope.runtime.kernels.fixed_point import Multiplier, halved, nearest, rescale
from ckptscope.runtime.ops.tensorflow.resizing import image_stencils, resized_shape
from ckptscope.runtime.ops.tflite.codes import Clamp, activated, grid_in, grid_out, is_coded
from ckptscope.runtime.ops.tflite.layers import Padding, window_over
from ckptscope.runtime.registry import tflite_op

_POINT = 10
"""Bits after the point, in the positions of an integer resize."""


@tflite_op("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(
    ctx: OpContext,
    x: Array,
    *,
    padding: Padding,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
    fused_activation_function: Clamp = "NONE",
) -> Array:
    """Codes are pooled as they are stored."""
    xp, op = ctx.xp, ctx.node.op
    window = window_over(x.shape, (filter_height, filter_width), (stride_h, stride_w), padding)
    x = xp.moveaxis(x, -1, 1)
    if op == "MAX_POOL_2D":
        y = pooling.max_pool(xp, x, window)
    elif op == "L2_POOL_2D":
        y = xp.sqrt(pooling.average_pool(xp, x * x, window))
    elif is_coded(ctx):
        y = nearest(pooling.average_pool(xp, x.astype(np.float64), window))
    else:
        y = pooling.average_pool(xp, x, window)
    y = xp.moveaxis(y, 1, -1)
    if not is_coded(ctx):
        return activated(ctx, y, fused_activation_function)
    return grid_out(ctx).codes(grid_out(ctx).steps(y), fused_activation_function)


@tflite_op("MEAN", "SUM", host=("axes",))
def mean(ctx: OpContext, x: Array, axes: HostArray, *, keep_dims: bool = False) -> Array:
    over, is_mean = reductions.distinct_axes(integers(axes), x.ndim), ctx.node.op == "MEAN"
    if not is_coded(ctx):
        return (reductions.reduce_mean if is_mean else reductions.reduce_sum)(ctx.xp, x, over, keep_dims)
    ours, out = grid_in(ctx), grid_out(ctx)
    if (
        not is_mean and x.dtype != np.uint8
    ):  # Here the reference kernel is wrong, so this is the optimized one.
        total, factor = x.astype(np.int64).sum(axis=over, keepdims=keep_dims), ours.scales / out.scales
        offset = -ours.zero * factor * math.prod(x.shape[axis] for axis in over)
        return out.codes(nearest(total.astype(np.float32) * float(factor) + float(offset)))
    mantissa, exponent = map(int, Multiplier.of(ours.scale / out.scale))
    if is_mean and (count := math.prod(x.shape[axis] for axis in over)):
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        mantissa, exponent = (mantissa << shift) // count, exponent - shift
    return out.codes(
        rescale(ours.steps(x).sum(axis=over, keepdims=keep_dims), Multiplier(mantissa, exponent))
    )


@tflite_op("RESIZE_BILINEAR", host=("size",))
def resize_bilinear(
    ctx: OpContext,
    x: Array,
    size: HostArray,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    shape = resized_shape(x.shape, size)
    stencils = image_stencils("ResizeBilinear", x.shape, shape, align_corners, half_pixel_centers)
    if x.dtype.kind == "f":
        return resizing.resample(ctx.xp, x, stencils)
    if x.dtype == np.uint8:
        return _resize_bytes(ctx.host(x), shape, align_corners, half_pixel_centers)
    y = x.astype(np.int64)
    for axis in (1, 2):
        low, high, share = _neighbours(x.shape[axis], shape[axis], align_corners, half_pixel_centers)
        share = ctx.xp.asarray(share.reshape(-1, *[1] * (3 - axis)))
        low, high = (y.take(ctx.xp.asarray(each), axis) for each in (low, high))
        y = low * ((1 << _POINT) - share) + high * share
    return halved(y, 2 * _POINT).astype(x.dtype)


def _resize_bytes(x: HostArray, shape: tuple[int, ...], align_corners: bool, half_pixel: bool) -> HostArray:
    """In float32. A tie goes by the order in which the four terms are multiplied and added."""
    sides = []
    for axis in (1, 2):
        ends, half = int(align_corners and shape[axis] > 1), np.float32(0.5 * half_pixel)
        step = np.float32(x.shape[axis] - ends) / (shape[axis] - ends)
        at = (np.arange(shape[axis], dtype=np.float32) + half) * step - half
        low, high = np.floor(at).clip(0, None), np.ceil(at).clip(0, x.shape[axis] - 1)
        share = (at - low).reshape(-1, *[1] * (3 - axis))
        sides.append([(low.astype(int), 1 - share), (high.astype(int), share)])
    terms = (x[:, rows][:, :, columns] * dy * dx for columns, dx in sides[1] for rows, dy in sides[0])
    return np.asarray(sum(terms) + np.float32(0.5)).astype(np.uint8)


def _neighbours(length: int, count: int, align_corners: bool, half_pixel: bool) -> tuple[Array, Array, Array]:
    """The two cells around each output, and the weight of the second."""
    ends = int(align_corners and count > 1)
    step = (((length - ends) << _POINT) + (count - ends) // 2) // (count - ends)
    at = np.arange(count) * step + (step // 2 - (1 << _POINT - 1)) * half_pixel
    low = np.minimum(np.maximum(at, 0) >> _POINT, length - 1)
    return low, ((at + (1 << _POINT) - 1) >> _POINT).clip(0, length - 1), at - (low << _POINT)
