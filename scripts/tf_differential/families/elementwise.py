"""Elementwise arithmetic, comparison, logic, casts and special functions."""

import numpy as np

from scripts.tf_differential.cases import Call, cases

FLOATS = ("float32", "float32", "float64", "float16", "bfloat16")
REALS = (*FLOATS, "int32", "int64")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "uint32")
_EDGES = (0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, np.inf, -np.inf, np.nan)


def with_edges(draw, dtype, shape):
    """Values among which are, if they are floats, halves, zeros, infinities and NaN."""
    x = draw.array(dtype, shape)
    if "float" not in dtype:
        return x
    return np.where(draw.rng.random(shape) < 0.2, draw.rng.choice(_EDGES, shape).astype(dtype), x)


def broadcasting_shapes(draw, count=2):
    whole = draw.shape()
    shapes = [whole[draw.integer(0, len(whole)) * draw.flag() :] for _ in range(count)]
    return [tuple(1 if draw.flag(0.25) else size for size in shape) for shape in shapes]


@cases("Ceil", "Floor", "Rint", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt")
@cases("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
@cases("IsNan", "IsInf", "IsFinite", "Reciprocal", "Inv")
def unary_float(draw, op):
    return Call(op, with_edges(draw, draw.choice(*FLOATS), draw.shape()))


@cases("Erf", "Erfc")
def erf(draw, op):
    """Without infinities, for which TensorFlow's float64 erf gives NaN instead of ±1."""
    return Call(op, draw.floats(draw.shape(), -6, 6, draw.choice(*FLOATS)))


@cases("Abs", "Neg", "Sign", "Square", "Round")
def unary_real(draw, op):
    return Call(op, with_edges(draw, draw.choice(*REALS), draw.shape()))


@cases("ComplexAbs", "Real", "Imag", "Angle", "Conj")
def unary_complex(draw, op):
    dtype, part = draw.choice(("complex64", "float32"), ("complex128", "float64"))
    return Call(op, draw.array(dtype, draw.shape()), **({} if op == "Conj" else {"Tout": part}))


@cases("Complex")
def make_complex(draw, op):
    dtype, part = draw.choice(("complex64", "float32"), ("complex128", "float64"))
    return Call(op, *(draw.array(part, shape) for shape in broadcasting_shapes(draw)), Tout=dtype)


@cases("LogicalNot", "Invert", "PopulationCount")
def unary_bits(draw, op):
    return Call(op, draw.array("bool" if op == "LogicalNot" else draw.choice(*INTEGERS), draw.shape()))


@cases("Add", "AddV2", "Sub", "Mul", "Div", "Maximum", "Minimum", "SquaredDifference", "Pow", "FloorDiv")
@cases("Less", "LessEqual", "Greater", "GreaterEqual", "TruncateDiv")
def binary_real(draw, op):
    dtype = draw.choice(*REALS)
    return Call(op, *(with_edges(draw, dtype, shape) for shape in broadcasting_shapes(draw)))


@cases("Mod", "FloorMod", "TruncateMod")
def remainder(draw, op):
    dtype = draw.choice("float32", "float64", "int32", "int64")
    return Call(op, *(with_edges(draw, dtype, shape) for shape in broadcasting_shapes(draw)))


@cases("FloorMod", "Div")
def nothing_divided_by_zero(draw, op):
    return Call(op, draw.ints((0,), 0, 0), 0)


@cases("RealDiv", "Atan2", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "NextAfter")
def binary_float(draw, op):
    dtype = draw.choice("float32", "float64")
    return Call(op, *(with_edges(draw, dtype, shape) for shape in broadcasting_shapes(draw)))


@cases("LogicalAnd", "LogicalOr", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
def binary_bits(draw, op):
    dtype = "bool" if op.startswith("Logical") else draw.choice(*INTEGERS)
    return Call(op, *(draw.array(dtype, shape) for shape in broadcasting_shapes(draw)))


@cases("Equal", "NotEqual")
def equal(draw, op):
    dtype, is_strict = draw.choice("int32", "string", "bool", "float32"), draw.flag()
    shapes = broadcasting_shapes(draw) if is_strict else (draw.shape(), draw.shape())
    return Call(op, *(with_edges(draw, dtype, shape) for shape in shapes), incompatible_shape_error=is_strict)


@cases("ApproximateEqual")
def approximate_equal(draw, op):
    shape = draw.shape()
    return Call(op, draw.floats(shape), draw.floats(shape), tolerance=draw.choice(1e-5, 1.0))


@cases("SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad")
def gradient(draw, op):
    dtype, shape = draw.choice("float32", "float64", "complex64"), draw.shape()
    return Call(op, draw.array(dtype, shape), draw.array(dtype, shape))


@cases("AddN", "AccumulateNV2")
def add_n(draw, op):
    dtype, shape = draw.choice("float32", "float64", "int32", "int64"), draw.shape()
    terms = [draw.array(dtype, shape) for _ in range(draw.integer(1, 4))]
    return Call(op, terms, **({} if op == "AddN" else {"shape": shape}))


@cases("ClipByValue")
def clip(draw, op):
    dtype, shape = draw.choice(*REALS), draw.shape()
    low, high = (draw.array(dtype, draw.choice((), shape)) for _ in range(2))
    return Call(op, draw.array(dtype, shape), low, high)


@cases("Select", "SelectV2")
def select(draw, op):
    dtype, shape = draw.choice("float32", "int64", "string", "bfloat16"), draw.shape()
    shapes = (
        broadcasting_shapes(draw, 3)
        if op == "SelectV2"
        else (draw.choice((), shape[:1], shape), shape, shape)
    )
    return Call(op, draw.array("bool", shapes[0]), *(draw.array(dtype, each) for each in shapes[1:]))


@cases("Cast", rtol=0, atol=0)
def cast(draw, op):
    source, target = (draw.choice(*FLOATS, *INTEGERS, "bool", "complex64") for _ in range(2))
    x = draw.array(source, draw.shape())
    if target.startswith("uint") and source not in INTEGERS:  # C++ leaves a negative float's fate open.
        x = np.asarray(abs(x)).astype(source)
    return Call(op, x, DstT=target)


@cases("Cast", rtol=0, atol=0)
def truncating_cast(draw, op):
    source, target = draw.choice(("float32", "bfloat16"), ("float32", "float16"), ("float64", "float32"))
    return Call(op, draw.floats(draw.shape(), 1, 9, source), DstT=target, Truncate=True)


@cases("Bitcast")
def bitcast(draw, op):
    source, target = draw.choice("float32", *INTEGERS), draw.choice(*INTEGERS)
    ratio = np.dtype(target).itemsize // np.dtype(source).itemsize
    return Call(op, draw.array(source, draw.shape() + (ratio,) * (ratio > 1)), type=target)


@cases("Lgamma", "Digamma", "Erfinv", "Ndtri", rtol=1e-4, atol=1e-5)
def unary_special(draw, op):
    return Call(op, with_edges(draw, draw.choice("float32", "float64"), draw.shape()))


@cases("Igamma", "Igammac", "Zeta", "Polygamma", "Betainc")
def special(draw, op):
    shape, top = draw.shape(), draw.choice(2, 30)
    a, b = (draw.floats(shape, 0, top, "float64") for _ in range(2))
    if op == "Betainc":
        return Call(op, a, b, draw.floats(shape, 0, 1, "float64"))
    return Call(op, draw.ints(shape, 0, 4, "float64") if op == "Polygamma" else a, b)
