"""One value of a tensor as text: short for a grid, and in full."""

import cmath
from typing import Any

import numpy as np

from ckptscope.escaping import safe, text_of
from ckptscope.model import DType, Kind
from ckptscope.render.layout.lines import Line, bad, dim
from ckptscope.render.layout.numbers import format_number
from ckptscope.render.layout.text import shorten

_DIGITS = 4
_STRING_WIDTH = 24
_MAX_STRING_LENGTH = 400


def grid_width(dtype: DType) -> int:
    """The cells that `short_value` can take, with a gap. No number is ever cut."""
    if dtype.kind in (Kind.INT, Kind.UINT):
        return max(len(str(-(1 << dtype.bits))), 4) + 1
    number = len("-1.234e-308" if dtype.bits >= 64 else "-1.234e-38")
    return {Kind.BOOL: 5, Kind.STRING: _STRING_WIDTH, Kind.COMPLEX: 2 * number + 1}.get(
        dtype.kind, number
    ) + 1


def short_value(value: Any, kind: Kind) -> Line:
    if kind is Kind.STRING:
        return shorten(safe(text_of(value[:_MAX_STRING_LENGTH])), _STRING_WIDTH)
    if kind is Kind.COMPLEX:
        text = f"{complex(value):.{_DIGITS}g}"
    elif kind is Kind.FLOAT:
        text = format_number(float(value), _DIGITS)
    else:
        text = str(bool(value) if kind is Kind.BOOL else int(value))
    number = complex(value) if kind is Kind.COMPLEX else float(value)
    return bad(text) if not cmath.isfinite(number) else text if number else dim(text)


def full_value(value: Any, kind: Kind) -> str:
    """With the fewest digits that identify it in its type."""
    if kind is Kind.STRING:
        return shorten(repr(value), _MAX_STRING_LENGTH)
    return str(
        value if isinstance(value, np.number | np.bool_) or kind is not Kind.FLOAT else np.float32(value)
    )
