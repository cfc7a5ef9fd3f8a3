"""A picture in the size, layout and range that an input takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptscope.analysis.run.samples.target import Sample, Target, file_bytes
from ckptscope.errors import CorruptFileError, UsageError
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.declared import has_scales_by_axis, real_values
from ckptscope.runtime.kernels.pictures import opened_picture

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MAX_SIZE = 1 << 28
"""Of the resized picture, which the model's file dictates."""
PREPROCESSING: dict[str, Callable[[HostArray], HostArray]] = {
    "0..1": lambda x: x / 255,
    "0..255": lambda x: x,
    "-1..1": lambda x: x / 127.5 - 1,
    "imagenet": lambda x: (x / 255 - np.array([0.485, 0.456, 0.406])) / np.array([0.229, 0.224, 0.225]),
    "caffe": lambda x: x[..., ::-1] - np.array([103.939, 116.779, 123.68]),
    "standardize": lambda x: (x - x.mean(dtype=np.float64)) / max(x.std(dtype=np.float64), x.size**-0.5),
}
"""Of pixels from 0 to 255, with the channels last."""
_FOR_COLOUR = ("imagenet", "caffe")
_DEFAULT = "0..1"


class Layout(NamedTuple):
    axes: str
    """Of `NHWC`, those that the input has, in its order."""
    height: int | None
    width: int | None
    channels: int | None
    is_flat: bool = False
    """Whether the input has each picture as one row."""


def layout_of(target: Target) -> Layout | None:
    """None for an input that cannot hold a picture."""
    sizes, is_first = target.sizes, target.model.require_graph().dialect.channels_first
    if sizes is None:
        sizes = (None,) * 4
    if len(sizes) == 2 and sizes[1]:
        return _flat_layout(target, sizes[0], sizes[1], "NCHW" if is_first else "NHWC")
    if len(sizes) == 4:
        options = ["NCHW", "NHWC"] if is_first else ["NHWC", "NCHW"]
    elif len(sizes) == 3:
        options = ["NHW"] if sizes[0] in (None, 1) and sizes[2] not in (1, 3) else ["HWC", "CHW", "NHW"]
    else:
        return None

    def rank(axes: str) -> tuple[bool, bool]:
        channels = sizes[axes.index("C")] if "C" in axes else 1
        return channels not in (1, 3), channels not in _MODES and channels is not None

    axes = min(options, key=rank)
    size = dict(zip(axes, sizes, strict=True))
    channels = size.get("C", 1)
    return Layout(axes, size["H"], size["W"], channels) if channels is None or channels in _MODES else None


def _flat_layout(target: Target, rows: int | None, length: int, usual_axes: str) -> Layout | None:
    """As the graph reshapes it, or else a square."""
    shape = target.uses.reshaped_to()
    if len(shape) == 4 and math.prod(shape[1:]) == length and (shape[3] in _MODES or shape[1] in _MODES):
        axes = "NHWC" if shape[3] in _MODES else "NCHW"
        return Layout(axes, shape[axes.index("H")], shape[axes.index("W")], shape[axes.index("C")], True)
    for channels in (1, 3):
        if (side := math.isqrt(length // channels)) > 7 and side * side * channels == length != rows:
            return Layout(usual_axes, side, side, channels, True)
    return Layout("HW", rows, length, 1) if rows and min(rows, length) > 7 else None


def picture_sample(path: str, target: Target, preprocess: str | None) -> Sample:
    from PIL.Image import Resampling

    image, steps = _decoded(path)
    (width, height), layout = image.size, layout_of(target)
    own = 1 if image.mode in ("1", "L", "LA") else 3
    if layout is None or (layout.height or 1) * (layout.width or 1) > _MAX_SIZE or 0 in layout[1:3]:
        hint = "A picture needs axes for height, width and 1, 3 or 4 channels. Name another tensor: T=FILE."
        raise target.misfit(path, f"is a picture of shape {[height, width, own]}", hint)
    channels, size = layout.channels or 3, (layout.width or width, layout.height or height)
    steps += [f"resized from {width} x {height} to {size[0]} x {size[1]}"] * (size != image.size)
    steps += ["made grey" if channels == 1 else "grey repeated"] * (min(channels, 3) != own)
    image = image.convert("RGBA") if image.has_transparency_data else image
    if image.mode == "RGBA" and channels < 4 and image.getchannel("A").getextrema() != (255, 255):
        steps.append("transparency dropped")
    resized = image.convert(_MODES[channels]).resize(size, Resampling.BILINEAR)
    pixels, scaling = _scaled(np.asarray(resized).reshape(size[1], size[0], channels), target, preprocess)
    kept = [letter for letter in "NHWC" if letter in layout.axes]
    pixels = pixels.reshape(
        [n for letter, n in zip("NHWC", (1, *pixels.shape), strict=True) if letter in kept]
    )
    values = np.ascontiguousarray(pixels.transpose([kept.index(letter) for letter in layout.axes]))
    steps += [f"{layout.axes} as one row" if layout.is_flat else layout.axes, scaling]
    return Sample(values.reshape(1, -1) if layout.is_flat else values, ", ".join(steps), "N" in layout.axes)


def _decoded(path: str) -> tuple[Image, list[str]]:
    """Upright and with 8 bits a channel, and what was done to make it so."""
    from PIL import ExifTags, Image, ImageOps
    from PIL.TiffImagePlugin import TiffImageFile

    data = file_bytes(path)
    try:
        with opened_picture(data, _FORMATS) as stored:
            is_turned = stored.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            image, steps = ImageOps.exif_transpose(stored), ["turned as its EXIF data says"] * is_turned
            with suppress(IndexError):  # Pillow's error for a GIF that is cut short after its first frame.
                steps += ["its first frame"] * getattr(stored, "is_animated", False)
    except OpError as error:
        is_page = data.lstrip()[:1] == b"<"
        raise CorruptFileError(
            "is an HTML page, not a picture" if is_page else str(error).removeprefix("its input "),
            where=path,
            hint="Save the picture again as a PNG or JPEG of the size that the model takes.",
        ) from None
    if image.mode in ("F", "I") and isinstance(stored, TiffImageFile):
        hint = "Their range is not known. Save the values as .npy."
        raise UsageError("has pixels of 32 bits", where=path, hint=hint)
    if image.mode == "LAB":
        raise UsageError("has CIELAB colours", where=path, hint="Save it as RGB.")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip them.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        steps.append("16 bits reduced to 8")
    return image, steps


def _scaled(pixels: HostArray, target: Target, preprocess: str | None) -> tuple[HostArray, str]:
    if target.takes_integers:
        if preprocess not in (None, "0..255"):
            message = f"{target.name!r} takes pixels as {target.type.dtype}, so they cannot be {preprocess}"
            raise UsageError(message, hint="Leave out `preprocess=`.")
        return pixels, "pixels as they are"
    if preprocess in _FOR_COLOUR and pixels.shape[-1] != 3:
        message = f"{preprocess} is for 3 channels, but {target.name!r} has {pixels.shape[-1]}"
        raise UsageError(message, hint="Use another `preprocess=`, such as 0..1.")
    values = PREPROCESSING[preprocess or _DEFAULT](pixels.astype(np.float32)).astype(np.float32)
    how = f"preprocessed as {preprocess}" if preprocess else f"scaled to {_DEFAULT} (see `preprocess=`)"
    if target.type.is_quantized and target.type.dtype and not has_scales_by_axis(target.type):
        limits = np.iinfo(target.type.dtype.to_numpy())
        low, high = real_values(np.array([limits.min, limits.max]), target.type)
        how += f", quantized to its range of {low:.3g} to {high:.3g}"
    return values, how
