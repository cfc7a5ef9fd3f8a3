"""Adapters for ops that have no attributes, and so nothing to translate."""

from collections.abc import Callable

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import Adapter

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


def unary(function: str | Callable[..., Array]) -> Adapter:
    """An op that is the numpy function of this name, or a kernel `function(xp, x)`."""

    def adapter(ctx: OpContext, x: Array) -> Array:
        return getattr(ctx.xp, function)(x) if isinstance(function, str) else function(ctx.xp, x)

    return adapter


def binary(function: str | Callable[..., Array]) -> Adapter:
    """An op that is the numpy function of this name, or a kernel `function(xp, x, y)`."""

    def adapter(ctx: OpContext, x: Array, y: Array) -> Array:
        return getattr(ctx.xp, function)(x, y) if isinstance(function, str) else function(ctx.xp, x, y)

    return adapter
