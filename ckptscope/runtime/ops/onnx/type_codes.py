"""The attributes that name an element type by its `TensorProto.DataType` code."""

from typing import Any

import numpy as np

from ckptscope.readers.onnx.types import ELEMENT_TYPES
from ckptscope.runtime.arrays import OpError


def numpy_type(code: int) -> np.dtype[Any]:
    if code not in ELEMENT_TYPES:
        raise OpError(f"{code} is not the code of an element type that is known here")
    return ELEMENT_TYPES[code].to_numpy()
