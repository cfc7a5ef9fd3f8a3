"""Arrays that a thread reuses from block to block.

The allocator hands a freed temporary of a block's size back to the system, and faulting the next one in
costs several times the arithmetic that is done on it.
"""

import threading

import numpy as np
from numpy.typing import DTypeLike

from ckptscope.model.storage.base import Values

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
    np.copyto(result, values, casting="unsafe")
    return result
