"""Adapters for ops that have no attributes, and so nothing to translate."""

from collections.abc import Callable

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import Adapter, fresh

# The ops that ONNX and TensorFlow name alike, with their numpy functions.
UNARY_UFUNCS = {
    "Abs": "abs",
    "Neg": "negative",
    "Sign": "sign",
    "Ceil": "ceil",
    "Floor": "floor",
    "Exp": "exp",
    "Expm1": "expm1",
    "Log": "log",
    "Log1p": "log1p",
    "Sqrt": "sqrt",
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Asin": "arcsin",
    "Acos": "arccos",
    "Atan": "arctan",
    "Sinh": "sinh",
    "Cosh": "cosh",
    "Asinh": "arcsinh",
    "Acosh": "arccosh",
    "Atanh": "arctanh",
    "Tanh": "tanh",
}
BINARY_UFUNCS = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Less": "less",
    "Greater": "greater",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}


_KEEP_THEIR_TYPE = ("add", "subtract", "multiply", "maximum", "minimum", "exp", "sqrt", "tanh", "negative")


def _takes_out(function: str | Callable[..., Array]) -> bool:
    if isinstance(function, str):
        return function in _KEEP_THEIR_TYPE
    return "out" in (getattr(function, "__kwdefaults__", None) or ())


def _apply(function: str | Callable[..., Array], ctx: OpContext, out: Array | None, *inputs: Array) -> Array:
    more = {} if out is None else {"out": out}
    return (
        getattr(ctx.xp, function)(*inputs, **more)
        if isinstance(function, str)
        else function(ctx.xp, *inputs, **more)
    )


def unary(function: str | Callable[..., Array]) -> Adapter:
    """An op that is the numpy function of this name, or a kernel `function(xp, x)`.

    A kernel with the keyword `out` gives a new array without it.
    """

    def adapter(ctx: OpContext, x: Array) -> Array:
        return _apply(function, ctx, ctx.spare(x), x)

    return fresh(adapter, overwrites=True) if _takes_out(function) else adapter


def binary(function: str | Callable[..., Array]) -> Adapter:
    """As `unary`, for `function(xp, x, y)`."""

    def adapter(ctx: OpContext, x: Array, y: Array) -> Array:
        return _apply(function, ctx, ctx.spare(x, y), x, y)

    return fresh(adapter, overwrites=True) if _takes_out(function) else adapter
