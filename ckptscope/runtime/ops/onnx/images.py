"""Decoding image files."""

import io
from typing import Literal

import numpy as np

from ckptscope.errors import missing_extra
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import onnx_op

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
"""Those that the standard names. Pillow knows more, and starts another program for some of them."""


@onnx_op("ImageDecoder", since=20, cpu_only=True)
def decode_image(
    ctx: OpContext, data: HostArray, *, pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"
) -> HostArray:
    try:
        from PIL import Image
    except ImportError:
        raise missing_extra("the op ImageDecoder", "images") from None
    try:
        with Image.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as image:
            if image.mode.startswith(("I", "F")):
                raise OpError("images with more than 8 bits a channel are not supported")
            pixels = np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB"))
    except OSError:
        raise OpError(f"its input is not a whole image in any of {', '.join(_FORMATS)}") from None
    return np.atleast_3d(pixels[..., ::-1] if pixel_format == "BGR" else pixels)
