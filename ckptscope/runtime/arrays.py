"""What flows along a graph's edges.

A value is an array, a list of values (a sequence), a dict (a map), None (an empty optional or an
omitted input), a `Handle`, or `DEAD`. Strings are object arrays of `bytes`. No op writes to an
array that it was given, unless `ctx.spare` allows it.
"""

from functools import cache
from typing import Any, Final, TypeAlias

import numpy as np

from ckptscope.errors import RunError
from ckptscope.model.dtypes import Kind, from_numpy

Array: TypeAlias = Any
"""A numpy or CuPy array."""
ArrayModule: TypeAlias = Any
"""numpy or CuPy."""
HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Value: TypeAlias = Any

DEAD: Final = object()
"""The value on the side of a TensorFlow `Switch` that was not taken. Whatever reads it is dead too."""


class OpError(Exception):
    """An op cannot do what its node asks. The scheduler adds the node and its inputs' shapes."""


class Handle:
    """A value that is no array: a variable, a table, a list of tensors."""

    def contents(self) -> Value:
        """What a user who fetches this gets."""
        raise RunError(
            f"is a handle ({type(self).__name__}), which has no values of its own",
            hint="Fetch the output of a node that reads from it.",
        )


def is_array(value: Value) -> bool:
    return hasattr(value, "strides")


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether a type is floating-point; numpy itself does not count bfloat16 and the like."""
    return from_numpy(dtype).kind is Kind.FLOAT


def is_narrow_float(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def describe(value: Value) -> str:
    """A value's type and shape, for a message."""
    if is_array(value):
        return f"{from_numpy(value.dtype)}{list(value.shape)}"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else type(value).__name__
