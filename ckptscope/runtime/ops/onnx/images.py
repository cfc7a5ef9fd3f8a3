"""Decoding and scaling images."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.normalization import per_channel
from ckptscope.runtime.kernels.pictures import opened_picture
from ckptscope.runtime.registry import onnx_op

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
"""Those that the standard names."""


@onnx_op("ImageDecoder", since=20, cpu_only=True)
def decode_image(
    ctx: OpContext, data: HostArray, *, pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"
) -> HostArray:
    with opened_picture(data.tobytes(), _FORMATS) as image:
        if image.mode.startswith(("I", "F")):
            raise OpError("images with more than 8 bits a channel are not supported")
        pixels = np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB"))
    return np.atleast_3d(pixels[..., ::-1] if pixel_format == "BGR" else pixels)


@onnx_op("ImageScaler")
def scale_image(ctx: OpContext, x: Array, *, scale: float = 1.0, bias: tuple[float, ...] = ()) -> Array:
    offsets = per_channel(ctx.xp.asarray(np.array(bias, x.dtype)), x, 1, "bias") if bias else 0
    return x * scale + offsets
