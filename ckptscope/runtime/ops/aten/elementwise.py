"""Arithmetic, comparison and activations, and Python's operators on sizes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, arithmetic, gamma, special
from ckptscope.runtime.ops.aten.promotion import axes_of, comparable, promoted
from ckptscope.runtime.registry import aten_op

_SAME_NAME = "cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh sqrt square tan tanh deg2rad rad2deg"
_UNARY: dict[str, Any] = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: name for name in ("ceil", "floor", "trunc", "logical_not")},
    "neg": "negative",
    "bitwise_not": "invert",
    "__invert__": "invert",
    "sgn": "sign",
    "sign": "sign",
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": activations.sigmoid,
    "relu": activations.relu,
    "silu": activations.swish,
    "selu": activations.selu,
    "mish": activations.mish,
    "reciprocal": lambda xp, x: 1 / x,
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "frac": lambda xp, x: x - xp.trunc(x),
    "relu6": lambda xp, x: x.clip(0, 6),
    "hardsigmoid": partial(activations.hard_sigmoid, alpha=1 / 6, beta=0.5),
    "hardswish": lambda xp, x: x * (x + 3).clip(0, 6) / 6,
    "log_sigmoid": lambda xp, x: -activations.softplus(xp, -x),
}
_OF_OWN_TYPE = {
    "abs": "abs",
    "isnan": "isnan",
    "isinf": "isinf",
    "isfinite": "isfinite",
    "signbit": "signbit",
}
_OF_OWN_TYPE |= {"real": "real", "imag": "imag", "angle": "angle", "conj": "conj", "_conj": "conj"}
_BINARY: dict[str, Any] = {
    **{name: name for name in ("maximum", "minimum", "fmax", "fmin", "hypot", "logaddexp", "copysign")},
    **{
        f"{kind}_{name}": f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")
    },
    **{f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), "left_shift"),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), "right_shift"),
    "mul": "multiply",
    "multiply": "multiply",
    "true_divide": "divide",
    "atan2": "arctan2",
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.floor_remainder,
    "fmod": arithmetic.truncated_remainder,
    "xlogy": lambda xp, x, y: xp.where(x == 0, x, x * xp.log(y)),
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}
_OPERATORS = "add sub mul truediv floordiv mod neg pos eq ne lt le gt ge and_ or_ rshift"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_int": int,
    "torch.sym_float": float,
    "torch.sym_not": operator.not_,
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_ite": lambda a, b, c: b if a else c,
    "_operator.pow": lambda a, b: a**b if abs(b) < 64 else math.pow(a, b),
}


def _apply(ctx: OpContext, kernel: Any, *operands: Array) -> Array:
    return getattr(ctx.xp, kernel)(*operands) if isinstance(kernel, str) else kernel(ctx.xp, *operands)


def _register(name: str, kernel: Any, convert: Callable[..., list[Array]], *, is_binary: bool) -> None:
    def unary(ctx: OpContext, x: Array) -> Array:
        return _apply(ctx, kernel, *convert(ctx, x))

    def binary(ctx: OpContext, x: Any, other: Any) -> Array:
        return _apply(ctx, kernel, *convert(ctx, x, other))

    aten_op(name)(binary if is_binary else unary)


def _register_operator(name: str, function: Callable[..., Any]) -> None:
    aten_op(name)(lambda ctx, **numbers: function(*numbers.values()))


for _name, _kernel in (_UNARY | _BINARY).items():
    _register(_name, _kernel, promoted, is_binary=_name in _BINARY)
for _name, _kernel in _OF_OWN_TYPE.items():
    _register(_name, _kernel, lambda ctx, x: [x], is_binary=False)
for _name, _kernel in _COMPARISONS.items():
    _register(_name, _kernel, comparable, is_binary=True)
for _name, _kernel in _ON_NUMBERS.items():
    _register_operator(_name, _kernel)


@aten_op("add", "sub", "rsub")
def add(ctx: OpContext, x: Any, other: Any, alpha: float = 1) -> Array:
    x, other = promoted(ctx, *((other, x) if ctx.node.op == "rsub" else (x, other)))
    other = other if alpha == 1 else other * alpha
    return x + other if ctx.node.op == "add" else x - other


@aten_op("div", "divide")
def div(ctx: OpContext, x: Any, other: Any, rounding_mode: Literal["floor", "trunc", None] = None) -> Array:
    x, other = promoted(ctx, x, other)
    if rounding_mode == "floor":
        return arithmetic.floor_divide(ctx.xp, x, other)
    y = arithmetic.divide(ctx.xp, x, other)
    return ctx.xp.trunc(y) if rounding_mode and y.dtype.kind == "f" else y


@aten_op("pow")
def power(ctx: OpContext, x: Any, exponent: Any) -> Array:
    if isinstance(exponent, int | float) and exponent in (2, 3):
        (x,) = promoted(ctx, x)
        return x * x if exponent == 2 else x * x * x
    return arithmetic.power(ctx.xp, *promoted(ctx, x, exponent))


@aten_op("round")
def round_(ctx: OpContext, x: Array, decimals: int = 0) -> Array:
    return x if arithmetic.is_integer(x) else ctx.xp.rint(x * 10.0**decimals) / 10.0**decimals


@aten_op("clamp", "clip", "clamp_min", "clamp_max")
def clamp(ctx: OpContext, x: Array, min: Any = None, max: Any = None) -> Array:
    return arithmetic.clip(ctx.xp, *promoted(ctx, x, min, max))


@aten_op("hardtanh")
def hardtanh(ctx: OpContext, x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return clamp(ctx, x, min_val, max_val)


@aten_op("where")
def where(ctx: OpContext, condition: Array, self: Any = None, other: Any = None) -> Any:
    if self is None:
        return tuple(ctx.xp.nonzero(condition))
    return ctx.xp.where(condition, *promoted(ctx, self, other))


@aten_op("masked_fill")
def masked_fill(ctx: OpContext, x: Array, mask: Array, value: Any) -> Array:
    return where(ctx, mask, value, x)


@aten_op("lerp")
def lerp(ctx: OpContext, x: Array, end: Array, weight: Any) -> Array:
    return x + weight * (end - x)


@aten_op("addcmul", "addcdiv")
def add_product(ctx: OpContext, x: Array, tensor1: Array, tensor2: Array, value: float = 1) -> Array:
    return x + value * (tensor1 * tensor2 if ctx.node.op == "addcmul" else tensor1 / tensor2)


@aten_op("nan_to_num")
def nan_to_num(ctx: OpContext, x: Array, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Array:
    return ctx.xp.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


@aten_op("logit")
def logit(ctx: OpContext, x: Array, eps: float | None = None) -> Array:
    x = x if eps is None else x.clip(eps, 1 - eps)
    return ctx.xp.log(x / (1 - x))


@aten_op("lgamma", "digamma", "erfinv", cpu_only=True)
def gamma_function(ctx: OpContext, x: Array) -> Array:
    kernels = {"lgamma": gamma.log_gamma, "digamma": gamma.digamma, "erfinv": gamma.inverse_erf}
    return kernels[ctx.node.op](*promoted(ctx, x))


@aten_op("complex", "polar")
def make_complex(
    ctx: OpContext, real: Any = None, imag: Any = None, *, abs: Any = None, angle: Any = None
) -> Array:
    return abs * ctx.xp.exp(1j * angle) if real is None else real + 1j * imag


@aten_op("gelu")
def gelu(ctx: OpContext, x: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    return activations.gelu(ctx.xp, x, approximate=approximate == "tanh")


@aten_op("leaky_relu")
def leaky_relu(ctx: OpContext, x: Array, negative_slope: float = 0.01) -> Array:
    return activations.leaky_relu(ctx.xp, x, negative_slope)


@aten_op("prelu")
def prelu(ctx: OpContext, x: Array, weight: Array) -> Array:
    return activations.leaky_relu(ctx.xp, x, weight.reshape(-1, *[1] * (x.ndim - 2)))


@aten_op("elu", "celu")
def elu(ctx: OpContext, x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    inner = 1 / alpha if ctx.node.op == "celu" else input_scale
    return scale * ctx.xp.where(x > 0, x, alpha * ctx.xp.expm1(x * inner))


@aten_op("softplus")
def softplus(ctx: OpContext, x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return ctx.xp.where(x * beta > threshold, x, activations.softplus(ctx.xp, x * beta) / beta)


@aten_op("threshold")
def threshold_(ctx: OpContext, x: Array, threshold: float, value: float) -> Array:
    return where(ctx, x <= threshold, value, x)


@aten_op("softshrink", "hardshrink")
def shrink(ctx: OpContext, x: Array, lambd: float = 0.5) -> Array:
    return x - x.clip(-lambd, lambd) if ctx.node.op == "softshrink" else x * (abs(x) > lambd)


@aten_op("glu")
def glu(ctx: OpContext, x: Array, dim: int = -1) -> Array:
    values, gate = ctx.xp.split(x, 2, dim)
    return values * activations.sigmoid(ctx.xp, gate)


@aten_op(
    "softmax", "_softmax", "_safe_softmax", "log_softmax", "_log_softmax", ignore=("dtype", "half_to_float")
)
def softmax(ctx: OpContext, x: Array, dim: int) -> Array:
    """The safe one gives zeros for a row in which everything is masked."""
    (x,), axes = promoted(ctx, x), axes_of(x, dim)
    y = (activations.log_softmax if "log" in ctx.node.op else activations.softmax)(ctx.xp, x, axes=axes)
    return where(ctx, (x == -math.inf).all(axis=axes, keepdims=True), 0, y) if "safe" in ctx.node.op else y


@aten_op(
    "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout", widen=False
)
def dropout(ctx: OpContext, x: Array, p: float, train: bool | None) -> tuple[Array, Array]:
    if p and train is not False:
        raise OpError("it drops values at random; call `model.eval()` before exporting, or feed its output")
    return x, ctx.xp.ones(x.shape, bool) if ctx.wants(1) else None
