"""Resizing and cropping images, which are `[batch, height, width, channels]`.

Coordinates are float32, as in TensorFlow: which cell is the nearest can depend on their last bit.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import resizing
from ckptscope.runtime.kernels.detection import check_regions
from ckptscope.runtime.kernels.resizing import Filter, Stencil
from ckptscope.runtime.kernels.windows import Shape
from ckptscope.runtime.registry import tf_op

_CUBIC_TABLE_SIZE = 1024
"""TensorFlow looks its bicubic weights up in a table of this many steps between two cells."""


@tf_op("ResizeBilinear", "ResizeBicubic", "ResizeArea", widen=False, host=("size",))
@tf_op("ResizeNearestNeighbor", widen=False, host=("size",))
def resize(
    ctx: OpContext,
    x: Array,
    size: HostArray,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    """The nearest neighbour keeps its type. The other methods give float32."""
    stencils = image_stencils(
        ctx.node.op, x.shape, resized_shape(x.shape, size), align_corners, half_pixel_centers
    )
    return resizing.resample(
        ctx.xp, x if "Nearest" in ctx.node.op else x.astype(np.float32, copy=False), stencils
    )


@tf_op("ResizeBilinearGrad", "ResizeBicubicGrad", widen=False)
def resize_grad(
    ctx: OpContext,
    gradient: Array,
    x: Array,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    stencils = image_stencils(ctx.node.op, x.shape, gradient.shape, align_corners, half_pixel_centers)
    return resizing.resample_gradient(ctx.xp, gradient, stencils, x.shape).astype(x.dtype, copy=False)


@tf_op("ResizeNearestNeighborGrad", host=("size",))
def resize_nearest_grad(
    ctx: OpContext,
    gradient: Array,
    size: HostArray,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    shape = resized_shape(gradient.shape, size)
    stencils = image_stencils(ctx.node.op, shape, gradient.shape, align_corners, half_pixel_centers)
    return resizing.resample_gradient(ctx.xp, gradient, stencils, shape)


def resized_shape(shape: Shape, size: HostArray) -> Shape:
    if len(shape) != 4 or size.shape != (2,) or size.min() < 1:
        raise OpError("it takes images with 4 axes, and a positive height and width")
    return shape[0], *size.tolist(), shape[3]


def image_stencils(
    op: str, old: Shape, new: Shape, align_corners: bool, half_pixel: bool
) -> dict[int, Stencil]:
    if align_corners and half_pixel:
        raise OpError("align_corners and half_pixel_centers cannot both be set")
    return {axis: _stencil(op, old[axis], new[axis], align_corners, half_pixel) for axis in (1, 2)}


def _stencil(op: str, length: int, count: int, align_corners: bool, half_pixel: bool) -> Stencil:
    ends = int(align_corners and min(length, count) > 1)
    step = np.float32(length - ends) / (count - ends)
    if "Area" in op:
        return resizing.area_stencil(count, length, float(step))
    at = (np.arange(count, dtype=np.float32) + 0.5 * half_pixel) * step
    if "Nearest" in op:
        return resizing.nearest_stencil(np.floor(at.astype(np.float64) + 0.5 * align_corners), length)
    at -= 0.5 * half_pixel
    if "Bilinear" in op:
        return resizing.filter_stencil(at, length, resizing.LINEAR)
    at = np.rint(at * _CUBIC_TABLE_SIZE) / _CUBIC_TABLE_SIZE
    return resizing.filter_stencil(
        at, length, resizing.cubic(-0.5 if half_pixel else -0.75), exclude_outside=half_pixel
    )


def _lanczos(radius: int) -> Filter:
    return Filter(radius, lambda d: np.sinc(d) * np.sinc(d / radius) * (d < radius))


def _mitchell(d: HostArray) -> HostArray:
    near, far = (7 / 6 * d - 2) * d * d + 8 / 9, ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9
    return np.where(d < 1, near, far * (d < 2))


_FILTERS = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": Filter(1.5, lambda d: np.exp(-2 * d * d) * (d < 1.5)),
    "box": Filter(1, lambda d: np.heaviside(0.5 - d.astype(np.float32), 0.5)),
    "triangle": resizing.LINEAR,
    "keyscubic": resizing.cubic(-0.5),
    "mitchellcubic": Filter(2, _mitchell),
}


@tf_op("ScaleAndTranslate", widen=False, host=("size", "scale", "translation"))
def scale_and_translate(
    ctx: OpContext,
    x: Array,
    size: HostArray,
    scale: HostArray,
    translation: HostArray,
    *,
    kernel_type: Literal[
        "lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"
    ] = "lanczos3",
    antialias: bool = True,
) -> Array:
    shape, stencils = resized_shape(x.shape, size), {}
    if scale.shape != (2,) or translation.shape != (2,) or not (scale > 0).all():
        raise OpError("it takes two positive scales and two translations")
    for axis, step, shift in zip((1, 2), 1 / scale, translation, strict=True):
        at = (np.arange(shape[axis], dtype=np.float32) + 0.5) * step - step * shift
        stretch = max(float(step), 1) if antialias else 1
        indices, weights = resizing.filter_stencil(
            at.astype(np.float64) - 0.5,
            x.shape[axis],
            _FILTERS[kernel_type],
            stretch=stretch,
            exclude_outside=True,
        )
        stencils[axis] = Stencil(indices, weights * ((at >= 0) & (at <= x.shape[axis]))[:, None])
    return resizing.resample(ctx.xp, x.astype(np.float32, copy=False), stencils)


_CROP_STENCILS: dict[str, Callable[[HostArray, int], Stencil]] = {
    "bilinear": lambda at, length: resizing.filter_stencil(at, length, resizing.LINEAR),
    "nearest": lambda at, length: resizing.nearest_stencil(np.floor(at.astype(np.float64) + 0.5), length),
}


@tf_op("CropAndResize", widen=False, host=("boxes", "images", "size"))
def crop_and_resize(
    ctx: OpContext,
    x: Array,
    boxes: HostArray,
    images: HostArray,
    size: HostArray,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    check_regions(boxes, images, len(x))
    x, shape = x.astype(np.float32, copy=False), x.shape[1:]
    y = ctx.xp.empty((len(boxes), *resized_shape(x.shape, size)[1:]), np.float32)
    for at, image in enumerate(images.tolist()):
        centers, stencils = _crop(boxes[at], shape, y.shape[1:], method)
        crop = resizing.resample(ctx.xp, x[image], stencils)
        y[at] = resizing.extrapolate(ctx.xp, crop, centers, shape, extrapolation_value)
    return y


@tf_op("CropAndResizeGradImage", widen=False, host=("boxes", "images", "sizes"))
def crop_and_resize_grad(
    ctx: OpContext,
    gradient: Array,
    boxes: HostArray,
    images: HostArray,
    sizes: HostArray,
    *,
    T: DType,
    method: Literal["bilinear", "nearest"] = "bilinear",
) -> Array:
    total = ctx.xp.zeros(tuple(sizes.tolist()), np.float32)
    check_regions(boxes, images, len(total))
    for at, image in enumerate(images.tolist()):
        centers, stencils = _crop(boxes[at], total.shape[1:], gradient.shape[1:], method)
        inside = resizing.extrapolate(ctx.xp, gradient[at], centers, total.shape[1:], 0)
        total[image] += resizing.resample_gradient(ctx.xp, inside, stencils, total.shape[1:])
    return total.astype(T.to_numpy(), copy=False)


def _crop(
    box: HostArray, old: Shape, new: Shape, method: str
) -> tuple[dict[int, HostArray], dict[int, Stencil]]:
    """Evenly spaced points between a box's corners, which are fractions of the image, and their stencils."""
    centers = {}
    for axis in (0, 1):
        start, end, last = box[axis], box[axis + 2], old[axis] - 1
        if new[axis] > 1:
            centers[axis] = start * last + np.arange(new[axis], dtype=np.float32) * (
                (end - start) * last / (new[axis] - 1)
            )
        else:
            centers[axis] = np.full(1, 0.5 * (start + end) * last)
    return centers, {axis: _CROP_STENCILS[method](at, old[axis]) for axis, at in centers.items()}
