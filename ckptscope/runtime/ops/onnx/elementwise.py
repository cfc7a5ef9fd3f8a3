"""Elementwise arithmetic, comparison and logic."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import arithmetic, special
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.ops.direct import BINARY_UFUNCS, UNARY_UFUNCS, binary, unary
from ckptscope.runtime.registry import fresh, onnx_op

_FLOAT32_MAX = float(np.finfo(np.float32).max)

for _op, _function in {
    **UNARY_UFUNCS,
    "Round": "rint",
    "IsNaN": "isnan",
    "Not": "logical_not",
    "BitwiseNot": "invert",
}.items():
    onnx_op(_op)(unary(_function))


def _register_binary(name: str, function: str | Callable[..., Array]) -> None:
    adapter = onnx_op(name, since=7)(binary(function))

    @onnx_op(name)
    def before_7(ctx: OpContext, x: Array, y: Array, *, broadcast: int = 0, axis: int | None = None) -> Array:
        """The second operand's axes may begin at any of the first's."""
        if broadcast and axis is not None and y.ndim:
            y = y.reshape(*y.shape, *[1] * (x.ndim - normalize_axis(axis, x.ndim) - y.ndim))
        return adapter(ctx, x, y)


for _op, _function in {
    **BINARY_UFUNCS,
    "Equal": "equal",
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
}.items():
    _register_binary(_op, _function)

onnx_op("Erf")(unary(special.erf))
onnx_op("Reciprocal")(unary(arithmetic.reciprocal))
_register_binary("Div", arithmetic.divide)
_register_binary("Pow", arithmetic.power)


@onnx_op("Mod")
def mod(ctx: OpContext, a: Array, b: Array, *, fmod: Literal[0, 1] = 0) -> Array:
    return (arithmetic.truncated_remainder if fmod else arithmetic.floor_remainder)(ctx.xp, a, b)


@onnx_op("BitShift")
def bit_shift(ctx: OpContext, x: Array, y: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    return arithmetic.shift(ctx.xp, x, y, left=direction == "LEFT")


@onnx_op("IsInf")
def is_inf(ctx: OpContext, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


@onnx_op("Sum")
def sum_(ctx: OpContext, first: Array, *others: Array) -> Array:
    return reduce(ctx.xp.add, others, first)


@onnx_op("Mean")
def mean(ctx: OpContext, first: Array, *others: Array) -> Array:
    return reduce(ctx.xp.add, others, first) / (len(others) + 1)


@onnx_op("Max")
def max_(ctx: OpContext, first: Array, *others: Array) -> Array:
    return reduce(ctx.xp.maximum, others, first)


@onnx_op("Min")
def min_(ctx: OpContext, first: Array, *others: Array) -> Array:
    return reduce(ctx.xp.minimum, others, first)


@onnx_op("Clip")
def clip_v1(ctx: OpContext, x: Array, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX) -> Array:
    return arithmetic.clip(ctx.xp, x, min, max)


@onnx_op("Clip", since=11)
def clip_v11(ctx: OpContext, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    low, high = (None if bound is None else bound.reshape(()) for bound in (low, high))
    if low is not None and high is not None and ctx.spare(x, low, high) is x:
        return ctx.xp.clip(x, low, high, out=x)
    clipped = arithmetic.clip(ctx.xp, x, low, high)
    return x.copy() if clipped is x else clipped


fresh(clip_v11, overwrites=True)


@onnx_op("Where", widen=False)
def where(ctx: OpContext, condition: Array, x: Array, y: Array) -> Array:
    return ctx.xp.where(condition, x, y)
