"""Elementwise arithmetic, comparison and logic, with their gradient ops."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import arithmetic, special
from ckptscope.runtime.kernels.axes import check_same_shape
from ckptscope.runtime.ops.direct import BINARY_UFUNCS, UNARY_UFUNCS, binary, unary
from ckptscope.runtime.ops.tensorflow.tensor_lists import Variant
from ckptscope.runtime.registry import tf_op

for _op, _function in {
    **UNARY_UFUNCS,
    "Rint": "rint",
    "Square": "square",
    "IsNan": "isnan",
    "IsInf": "isinf",
    "IsFinite": "isfinite",
    "Conj": "conj",
    "LogicalNot": "logical_not",
    "Invert": "invert",
}.items():
    tf_op(_op)(unary(_function))

for _op, _function in {"ComplexAbs": "abs", "Real": "real", "Imag": "imag", "Angle": "angle"}.items():
    tf_op(_op, ignore=("Tout",))(unary(_function))

for _op, _function in {
    **BINARY_UFUNCS,
    "AddV2": "add",
    "Atan2": "arctan2",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
    "NextAfter": "nextafter",
}.items():
    tf_op(_op)(binary(_function))

tf_op("Erf")(unary(special.erf))
tf_op("Erfc")(unary(special.erfc))
tf_op("Reciprocal", "Inv")(unary(arithmetic.reciprocal))
tf_op("Div", "RealDiv")(binary(arithmetic.divide))
tf_op("FloorDiv")(binary(arithmetic.floor_divide))
tf_op("FloorMod")(binary(arithmetic.floor_remainder))
tf_op("Mod", "TruncateMod")(binary(arithmetic.truncated_remainder))


@tf_op("Round")
def round_(ctx: OpContext, x: Array) -> Array:
    return x if arithmetic.is_integer(x) else ctx.xp.rint(x)


@tf_op("Rsqrt")
def rsqrt(ctx: OpContext, x: Array) -> Array:
    return 1 / ctx.xp.sqrt(x)


@tf_op("TruncateDiv")
def truncate_div(ctx: OpContext, x: Array, y: Array) -> Array:
    quotient = arithmetic.divide(ctx.xp, x, y)
    return quotient if arithmetic.is_integer(x) else ctx.xp.trunc(quotient)


@tf_op("Pow")
def pow_(ctx: OpContext, x: Array, y: Array) -> Array:
    if arithmetic.is_integer(y) and (y < 0).any():
        raise OpError("integers cannot be raised to negative powers")
    return arithmetic.power(ctx.xp, x, y)


@tf_op("SquaredDifference")
def squared_difference(ctx: OpContext, x: Array, y: Array) -> Array:
    difference = x - y
    return difference * arithmetic.conjugate(difference)


def _zero_where_zero(operand: int, function: Callable[..., Array]) -> Callable[..., Array]:
    """An op that gives 0 wherever one of its operands is 0, even if the other makes `function` NaN."""

    def kernel(xp: ArrayModule, x: Array, y: Array) -> Array:
        return xp.where((x, y)[operand] == 0, xp.zeros((), x.dtype), function(xp, x, y))

    return binary(kernel)


tf_op("DivNoNan")(_zero_where_zero(1, lambda xp, x, y: x / y))
tf_op("MulNoNan")(_zero_where_zero(1, lambda xp, x, y: x * y))
tf_op("Xdivy")(_zero_where_zero(0, lambda xp, x, y: x / y))
tf_op("Xlogy")(_zero_where_zero(0, lambda xp, x, y: x * xp.log(y)))
tf_op("Xlog1py")(_zero_where_zero(0, lambda xp, x, y: x * xp.log1p(y)))


@tf_op("AddN")
@tf_op("AccumulateNV2", ignore=("shape",))
def add_n(ctx: OpContext, first: Value, *others: Value) -> Value:
    if isinstance(first, Variant):
        return reduce(lambda total, other: total.add(ctx, other), others, first)
    check_same_shape(first, *others)
    return reduce(ctx.xp.add, others, first)


@tf_op("Complex", ignore=("Tout",))
def complex_(ctx: OpContext, real: Array, imaginary: Array) -> Array:
    # Not real + 1j * imaginary, where an infinite imaginary part would make the real one NaN.
    parts = ctx.xp.stack(ctx.xp.broadcast_arrays(real, imaginary), axis=-1)
    return ctx.xp.ascontiguousarray(parts).view(np.result_type(real.dtype, np.complex64))[..., 0]


@tf_op("Equal", "NotEqual")
def equal(ctx: OpContext, x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    wants_equal = ctx.node.op == "Equal"
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    if not incompatible_shape_error and any(a != b and 1 not in (a, b) for a, b in pairs):
        return np.array(not wants_equal)
    return ctx.xp.equal(x, y) if wants_equal else ctx.xp.not_equal(x, y)


@tf_op("ApproximateEqual")
def approximate_equal(ctx: OpContext, x: Array, y: Array, *, tolerance: float = 1e-5) -> Array:
    check_same_shape(x, y)
    return ctx.xp.abs(x - y) < tolerance


@tf_op("LeftShift", "RightShift")
def shift(ctx: OpContext, x: Array, y: Array) -> Array:
    count = ctx.xp.clip(y, 0, 8 * x.itemsize - 1)
    return ctx.xp.left_shift(x, count) if ctx.node.op == "LeftShift" else ctx.xp.right_shift(x, count)


@tf_op("PopulationCount", cpu_only=True)
def population_count(ctx: OpContext, x: HostArray) -> HostArray:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


@tf_op("ClipByValue")
def clip_by_value(ctx: OpContext, x: Array, low: Array, high: Array) -> Array:
    if any(bound.shape not in ((), x.shape) for bound in (low, high)):
        raise OpError("each bound must be a scalar or have the shape of the values")
    return ctx.xp.maximum(ctx.xp.minimum(x, high), low)  # Where the bounds cross, `low` wins.


@tf_op("Select", widen=False)
def select(ctx: OpContext, condition: Array, x: Array, y: Array) -> Array:
    check_same_shape(x, y)
    if condition.shape not in ((), x.shape[:1], x.shape):
        raise OpError("the condition must be a scalar, have one value for each row, or have the same shape")
    return ctx.xp.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@tf_op("SelectV2", widen=False)
def select_v2(ctx: OpContext, condition: Array, x: Array, y: Array) -> Array:
    return ctx.xp.where(condition, x, y)


@tf_op("SqrtGrad")
def sqrt_grad(ctx: OpContext, y: Array, dy: Array) -> Array:
    return 0.5 * dy / arithmetic.conjugate(y)


@tf_op("RsqrtGrad")
def rsqrt_grad(ctx: OpContext, y: Array, dy: Array) -> Array:
    y = arithmetic.conjugate(y)
    return -0.5 * (dy * y) * (y * y)


@tf_op("ReciprocalGrad", "InvGrad")
def reciprocal_grad(ctx: OpContext, y: Array, dy: Array) -> Array:
    y = arithmetic.conjugate(y)
    return -dy * y * y
