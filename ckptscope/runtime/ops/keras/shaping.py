"""Layers that move values: reshaping, padding, cropping and resizing."""

from typing import Any, Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import resizing, shaping
from ckptscope.runtime.ops.keras.core import as_float
from ckptscope.runtime.ops.tensorflow.resizing import image_stencils
from ckptscope.runtime.registry import keras_op

Format: TypeAlias = Literal["channels_last", "channels_first", None]
Interpolation: TypeAlias = Literal["nearest", "bilinear", "bicubic", "area"]
_RESIZES = {"nearest": "ResizeNearestNeighbor", "bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic"}


def in_all_ranks(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (1, 2, 3)]


def channels_last(ctx: OpContext, x: Array, data_format: Format) -> Array:
    return ctx.xp.moveaxis(x, 1, -1) if data_format == "channels_first" else x


def in_format(ctx: OpContext, y: Array, data_format: Format) -> Array:
    """The inverse of `channels_last`."""
    return ctx.xp.moveaxis(y, -1, 1) if data_format == "channels_first" else y


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,) * rank
    if len(values) != rank:
        raise OpError(f"it is for {len(values)} axes of space, and its input has {rank}")
    return values


@keras_op("Reshape", widen=False)
def reshape(ctx: OpContext, x: Array, *, target_shape: tuple[int, ...]) -> Array:
    return shaping.reshape(x, (len(x), *target_shape))


@keras_op("Flatten", widen=False)
def flatten(ctx: OpContext, x: Array, *, data_format: Format = None) -> Array:
    return shaping.reshape(channels_last(ctx, x, data_format) if x.ndim > 1 else x, (len(x), -1))


@keras_op("Permute", widen=False)
def permute(ctx: OpContext, x: Array, *, dims: tuple[int, ...]) -> Array:
    return shaping.transpose(x, (0, *dims))


@keras_op("RepeatVector", widen=False)
def repeat_vector(ctx: OpContext, x: Array, *, n: int) -> Array:
    return ctx.xp.repeat(x[:, None], n, 1)


@keras_op("TimeDistributed", widen=False)
def time_distributed(ctx: OpContext, x: Array, *, like: Array | None = None) -> Array:
    """Joins the steps to the batch, or parts them again."""
    return x.reshape(-1, *x.shape[2:]) if like is None else x.reshape(*like.shape[:2], *x.shape[1:])


def _widths(x: Array, stated: Any) -> list[tuple[int, int]]:
    """For channels last. In one dimension, a pair is the two ends."""
    sides = (stated,) if x.ndim == 3 and not np.ndim(stated) > 1 else per_axis(stated, x.ndim - 2)
    return [(0, 0), *(per_axis(each, 2) for each in sides), (0, 0)]


@keras_op(*in_all_ranks("ZeroPadding{}D"), widen=False)
def zero_padding(ctx: OpContext, x: Array, *, padding: Any, data_format: Format = None) -> Array:
    x = channels_last(ctx, x, data_format)
    return in_format(ctx, shaping.pad(ctx.xp, x, _widths(x, padding)), data_format)


@keras_op(*in_all_ranks("Cropping{}D"), widen=False)
def crop(ctx: OpContext, x: Array, *, cropping: Any, data_format: Format = None) -> Array:
    x = channels_last(ctx, x, data_format)
    return in_format(ctx, x[tuple(slice(a, -b or None) for a, b in _widths(x, cropping))], data_format)


def resized(ctx: OpContext, x: Array, size: tuple[int, ...], interpolation: str) -> Array:
    """As `tf.image.resize` does it."""
    op = _RESIZES.get(interpolation, "ResizeArea")
    stencils = image_stencils(op, x.shape, (len(x), *size, x.shape[3]), False, interpolation != "area")
    return resizing.resample(ctx.xp, x if interpolation == "nearest" else as_float(x), stencils)


@keras_op(*in_all_ranks("UpSampling{}D"))
def upsample(
    ctx: OpContext,
    x: Array,
    *,
    size: Any,
    data_format: Format = None,
    interpolation: Interpolation = "nearest",
) -> Array:
    x, factors = channels_last(ctx, x, data_format), per_axis(size, x.ndim - 2)
    if interpolation != "nearest":
        x = resized(ctx, x, tuple(np.multiply(x.shape[1:3], factors).tolist()), interpolation)
    for axis, factor in enumerate(factors if interpolation == "nearest" else (), 1):
        x = ctx.xp.repeat(x, factor, axis)
    return in_format(ctx, x, data_format)


def _middle(x: Array, height: int, width: int) -> Array:
    top, left = (x.shape[1] - height) // 2, (x.shape[2] - width) // 2
    return x[:, top : top + height, left : left + width]


@keras_op("Resizing", ignore=("fill_mode", "fill_value"))
def resize(
    ctx: OpContext,
    x: Array,
    *,
    height: int,
    width: int,
    interpolation: Interpolation = "bilinear",
    data_format: Format = None,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: Literal[False] = False,
    antialias: Literal[False] = False,
) -> Array:
    x = as_float(channels_last(ctx, x, data_format))
    if crop_to_aspect_ratio:
        rows, columns = x.shape[1:3]
        x = _middle(x, min(rows, columns * height // width), min(columns, rows * width // height))
    return in_format(ctx, resized(ctx, x, (height, width), interpolation), data_format)


@keras_op("CenterCrop")
def center_crop(ctx: OpContext, x: Array, *, height: int, width: int, data_format: Format = None) -> Array:
    """An image that is too small is enlarged."""
    last = channels_last(ctx, x, data_format)
    if last.shape[1] < height or last.shape[2] < width:
        return resize(ctx, x, height=height, width=width, data_format=data_format, crop_to_aspect_ratio=True)
    return in_format(ctx, as_float(_middle(last, height, width)), data_format)
