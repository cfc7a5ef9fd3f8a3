"""Decoding picture files. Each op takes any of the formats, as TensorFlow's do."""

from typing import Any, Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.kernels.pictures import opened_picture
from ckptscope.runtime.registry import tf_op

_FORMATS = ("BMP", "GIF", "JPEG", "PNG")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH = 24
"""The position of the byte that has it."""
_PNG_GRAY = np.array([9797, 19234, 3737])
"""libpng's weights of red, green and blue, in 32768ths."""


@tf_op("DecodeJpeg", cpu_only=True, ignore=("dct_method", "acceptable_fraction"))
@tf_op("DecodePng", "DecodeBmp", "DecodeImage", cpu_only=True)
def decode(
    ctx: OpContext,
    contents: HostArray,
    *,
    channels: Literal[0, 1, 2, 3, 4] = 0,
    dtype: DType = DTYPES["uint8"],
    expand_animations: bool = True,
    ratio: Literal[1] = 1,
    fancy_upscaling: Literal[True] = True,
    try_recover_truncated: bool = False,
) -> HostArray:
    """A JPEG is decoded with the accurate transform, whatever `dct_method` says."""
    from PIL import ImageSequence

    data = scalar(contents, "the file's contents")
    with opened_picture(data, _FORMATS) as image:
        if image.format == "GIF":
            frames = np.stack([np.asarray(each.convert("RGB")) for each in ImageSequence.Iterator(image)])
            pixels = frames if ctx.node.op == "DecodeImage" and expand_animations else frames[0]
        elif image.mode.startswith("I") and channels < 2:
            pixels = np.asarray(image).astype(np.uint16)[..., None]
        elif image.mode.startswith("I") or (
            image.format == "PNG" and data[_PNG_DEPTH] > 8 and dtype.bits > 8
        ):
            raise OpError("of pictures with 16 bits a channel, only gray ones are supported")
        else:
            pixels = _pixels(image, channels)
    if dtype.name == "float32":
        return pixels.astype(np.float32) * np.float32(1 / np.iinfo(pixels.dtype).max)
    if dtype.bits == 8 * pixels.itemsize:
        return pixels
    spread = 257 if image.format == "PNG" else 256
    return (pixels >> 8).astype(np.uint8) if dtype.bits == 8 else pixels.astype(np.uint16) * spread


def _pixels(image: Any, channels: int) -> HostArray:
    is_gray = image.mode in ("1", "L", "LA")
    count = channels or (1 if is_gray else 3) + image.has_transparency_data
    if image.format == "JPEG" and count == 1:
        image.draft("L", None)  # Its own luminance, with no way round through colour.
    elif count < 3 and not is_gray:
        colours = np.asarray(image.convert("RGBA"))
        gray = (colours[..., :3] @ _PNG_GRAY >> 15).astype(np.uint8)
        return np.stack([gray, colours[..., 3]], axis=-1)[..., :count]
    return np.atleast_3d(np.asarray(image.convert(_MODES[count])))
