"""Arrays that a thread reuses from block to block.

The allocator hands a freed temporary of a block's size back to the system, and faulting the next one in
costs several times the arithmetic that is done on it.
"""

import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ckptscope.model.storage.base import Values

WORTH_SIMD = 4096
"""Fewer values than this are left to numpy."""
_buffers = threading.local()


def scratch(purpose: str, count: int, dtype: DTypeLike) -> Values:
    """An array with any contents, valid until this thread next asks for one for the same purpose."""
    nbytes = count * np.dtype(dtype).itemsize
    buffer: Values | None = getattr(_buffers, purpose, None)
    if buffer is None or len(buffer) < nbytes:
        buffer = np.empty(nbytes, np.uint8)
        setattr(_buffers, purpose, buffer)
    return buffer[:nbytes].view(dtype)


def converted(purpose: str, values: Values, dtype: DTypeLike) -> Values:
    """`values.astype(dtype)`, in a scratch array."""
    result = scratch(purpose, len(values), dtype)
    name = name_of(values.dtype) if len(values) >= WORTH_SIMD and result.dtype.char in "fd" else ""
    if name in ("bfloat16", "float16"):  # numpy's own casts of these take 3 to 18 times as long.
        single = result if result.itemsize == 4 else scratch("single", len(values), np.float32)
        if name == "bfloat16":
            np.copyto(bits := single.view(np.uint32), values.view(np.uint16))
            bits <<= 16
        else:
            import numkong

            numkong.astype(values, "f32", out=single)
        values = single
    if values is not result:
        np.copyto(result, values, casting="unsafe")
    return result


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """numpy works it out anew each time, in Python."""
    return dtype.name
