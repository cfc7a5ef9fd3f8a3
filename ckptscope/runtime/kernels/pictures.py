"""Decoding picture files with Pillow."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ckptscope.runtime.arrays import OpError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_MAX_PIXELS = 128_000_000


@contextmanager
def opened_picture(data: bytes, formats: Sequence[str]) -> Iterator[ImageFile]:
    """Only in one of `formats`: Pillow knows more, and starts another program for some of them."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=[*formats]) as image,
        ):
            if image.width * image.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise OpError(f"its input is too large an image to decode: over {_MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, struct.error):
        raise OpError(f"its input is not a whole image in any of {', '.join(formats)}") from None
