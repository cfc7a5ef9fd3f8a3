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

_WORTH_SHIFTING, _HALF_INFINITY = 4096, 0x7C00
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
    if values.itemsize == 2 and result.dtype.char in "fd" and len(values) >= _WORTH_SHIFTING:
        single = result if result.itemsize == 4 else scratch("single", len(values), np.float32)
        if _widened(values, single):
            values = single
    if values is not result:
        np.copyto(result, values, casting="unsafe")
    return result


def _widened(values: Values, out: Values) -> bool:
    """Fill `out` with 16-bit floats by integer arithmetic, which is several times as fast as a cast."""
    bits, kind = out.view(np.int32), name_of(values.dtype)
    if kind == "bfloat16":
        np.copyto(bits, values.view(np.int16))
        bits <<= 16
        return True
    if kind != "float16":
        return False
    magnitudes = np.bitwise_and(values.view(np.int16), 0x7FFF, out=scratch("halves", len(out), np.int16))
    if magnitudes.max() >= _HALF_INFINITY:
        return False
    np.copyto(bits, magnitudes)
    bits <<= 13
    bits += (127 - 15) << 23
    # That took a subnormal for 2**-15 * (1 + fraction). For all others, this is no smaller.
    other = np.multiply(out, 2, out=scratch("subnormals", len(out), np.float32))
    other -= 2.0**-14
    np.minimum(out, other, out=out)
    signs = other.view(np.int32)
    np.copyto(signs, values.view(np.int16))
    signs &= -(1 << 31)
    bits |= signs
    return True


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """numpy works it out anew each time, in Python."""
    return dtype.name
