"""Decoding picture files with Pillow."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ckptscope.runtime.arrays import OpError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile


@contextmanager
def opened_picture(data: bytes, formats: Sequence[str]) -> Iterator[ImageFile]:
    """Only in one of `formats`: Pillow knows more, and starts another program for some of them."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=list(formats)) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise OpError(f"its input is not a whole image in any of {', '.join(formats)}") from None
