"""Adjusting and warping images, as augmentation does. Channels are last."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import colors, sampling
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.kernels.normalization import trailing_axes
from ckptscope.runtime.kernels.reductions import reduce_mean
from ckptscope.runtime.kernels.resizing import LINEAR
from ckptscope.runtime.ops.tensorflow.resizing import resized_shape
from ckptscope.runtime.ops.tensorflow.windows import channels_first
from ckptscope.runtime.registry import tf_op


@tf_op("RGBToHSV")
def rgb_to_hsv(ctx: OpContext, x: Array) -> Array:
    return ctx.xp.stack(colors.rgb_to_hsv(ctx.xp, x), axis=-1)


@tf_op("HSVToRGB")
def hsv_to_rgb(ctx: OpContext, x: Array) -> Array:
    hue, saturation, value = colors.components(x)
    return colors.to_rgb(ctx.xp, hue, value, value * saturation)


@tf_op("AdjustHue", host=("delta",))
def adjust_hue(ctx: OpContext, x: Array, delta: HostArray) -> Array:
    hue, value, chroma = colors.hue_value_chroma(ctx.xp, x)
    turned = hue + scalar(delta, "delta")
    return colors.to_rgb(ctx.xp, turned - ctx.xp.floor(turned), value, chroma)


@tf_op("AdjustSaturation", host=("scale",))
def adjust_saturation(ctx: OpContext, x: Array, scale: HostArray) -> Array:
    hue, saturation, value = colors.rgb_to_hsv(ctx.xp, x)
    return colors.to_rgb(ctx.xp, hue, value, value * ctx.xp.clip(saturation * scalar(scale, "scale"), 0, 1))


@tf_op("AdjustContrastv2", host=("factor",))
def adjust_contrast(ctx: OpContext, x: Array, factor: HostArray) -> Array:
    mean = reduce_mean(ctx.xp, x, trailing_axes(x, -3)[:2], True)
    return (x - mean) * scalar(factor, "contrast_factor") + mean


@tf_op(
    "ImageProjectiveTransform",
    "ImageProjectiveTransformV2",
    "ImageProjectiveTransformV3",
    host=("size", "fill"),
    ignore=("dtype",),
)
def projective_transform(
    ctx: OpContext,
    x: Array,
    transforms: Array,
    size: HostArray | None = None,
    fill: HostArray | None = None,
    *,
    interpolation: Literal["NEAREST", "BILINEAR"],
    fill_mode: Literal["CONSTANT", "REFLECT", "WRAP", "NEAREST"] = "CONSTANT",
) -> Array:
    """A transform is a 3 by 3 matrix without its last 1, from the output's (x, y) to the input's."""
    xp, shape = ctx.xp, x.shape if size is None else resized_shape(x.shape, size)
    if transforms.shape not in ((1, 8), (len(x), 8)):
        raise OpError("it takes 8 numbers for each image, or 8 for all")
    rows, columns = xp.asarray(np.indices(shape[1:3], np.float32).reshape(2, -1))
    a0, a1, a2, b0, b1, b2, c0, c1 = xp.broadcast_to(transforms, (len(x), 8)).T[..., None]
    depth = c0 * columns + c1 * rows + 1
    points = [(b0 * columns + b1 * rows + b2) / depth, (a0 * columns + a1 * rows + a2) / depth]
    points = [
        _map_coordinates(xp, at, length, fill_mode) for at, length in zip(points, x.shape[1:3], strict=True)
    ]
    # A point at infinity reads the fill.
    points = [xp.where(depth == 0, -2, at) for at in points]
    if interpolation == "NEAREST":
        points = [xp.trunc(at + xp.copysign(xp.full_like(at, 0.5), at)) for at in points]
    kernel = None if interpolation == "NEAREST" else LINEAR
    y = sampling.sample(
        xp, channels_first(x, "NHWC"), points, kernel, fill=0 if fill is None else fill.item()
    )
    return y.transpose(0, 2, 1).reshape(shape).astype(x.dtype, copy=False)


def _map_coordinates(xp: ArrayModule, at: Array, length: int, fill_mode: str) -> Array:
    """TensorFlow's own rules, which differ from a true mirror or wrap within a cell of the edges."""
    last, below = length - 1, at < 0
    if fill_mode == "CONSTANT":
        return at
    if fill_mode == "WRAP" and last:
        turns = xp.where(below, xp.trunc(-at / last) + 1, xp.where(at > last, -xp.trunc(at / last), 0))
        at = at + turns * length
    elif fill_mode == "REFLECT":
        at = xp.fmod(at, 2 * length)
        at = xp.where(
            below,
            xp.where(at < -length, at + 2 * length, -at - 1),
            xp.where(at >= length, 2 * length - at - 1, at),
        )
    return xp.clip(at, 0, last)
