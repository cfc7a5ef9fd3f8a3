"""Ops on each element, and along an axis."""

import numpy as np

from scripts.differential.cases import cases
from scripts.differential.tflite.build import ACTIVATIONS, Value, drawn, like, one_op, typed

_ALL = "float32 int8 uint8 int16"
_SIGNED = "float32 int8 int16"


def _named(ops, kinds):
    return cases(*(f"{op} {kind}" for op in ops.split() for kind in kinds.split()))


def _pair(draw, kind):
    shape = (*draw.shape(draw.integer(0, 2)), 60)
    other = tuple(draw.choice(size, size, 1) for size in shape[draw.integer(0, len(shape)) :])
    return drawn(draw, kind, shape), drawn(draw, kind, other)


@_named("ADD SUB MUL", _ALL)
@_named("DIV", "float32 uint8 int8")
def fused(draw, name):
    op, kind = name.split()
    (x, y), out = _pair(draw, kind), like(drawn(draw, kind, (), 10))
    y = y._replace(array=np.where(y.array == y.zero, y.zero + 1, y.array).astype(kind))
    if op == "DIV" and kind != "float32":
        # The kernel shifts by more than 31 bits, which C leaves undefined, for a quotient below one step.
        x, y = (each._replace(array=np.resize(each.array, 300)) for each in (x, y))
        steps = (
            (x.array.astype("f8") - x.zero)
            * x.scale
            / ((y.array.astype("f8") - y.zero) * y.scale)
            / out.scale
        )
        x, y = (each._replace(array=each.array[abs(steps) > 2]) for each in (x, y))
    if kind == "int16" and op in ("ADD", "SUB") and draw.flag(0.3):
        x, y, out = x._replace(scale=2.0**-12), y._replace(scale=2.0**-14), out._replace(scale=2.0**-12)
    return one_op(op, [x, y], out, op.title(), fused_activation_function=draw.choice(*ACTIVATIONS))


@_named("SQUARED_DIFFERENCE", "float32 int8")
@_named("PRELU", "float32 int8 uint8")
@_named("MAXIMUM MINIMUM", _ALL)
@_named("FLOOR_DIV FLOOR_MOD POW", "float32")
@_named("LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL", "float32 int8 uint8")
def binary(draw, name):
    op, kind = name.split()
    x, y = _pair(draw, kind)
    if op.endswith("IMUM"):
        return one_op(op, [x, x._replace(array=y.array)], like(x))
    is_test = op.startswith(("LESS", "GREATER")) or op.endswith("EQUAL")
    return one_op(op, [x, y], typed("bool") if is_test else like(drawn(draw, kind, (), 20)))


@_named("ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM BITWISE_XOR RIGHT_SHIFT", "int32")
def whole_numbers(draw, name):
    op, x, y = name.split()[0], draw.ints((3, 8), -50, 50), draw.ints((8,), 1, 9)
    y = y if op == "RIGHT_SHIFT" else y * draw.choice(1, -1)
    return one_op(
        op, [Value(x), Value(y)], typed("int32"), op.title() if len(op) == 3 else None, is_optimized=True
    )


@_named("LOGISTIC TANH RELU RELU6 LEAKY_RELU", _ALL)
@_named("HARD_SWISH RELU_0_TO_1 RELU_N1_TO_1", "float32 int8 uint8")
@_named("ABS EXP LOG RSQRT GELU", _SIGNED)
@_named("ELU", "float32 int8")
@_named("CEIL COS FLOOR NEG ROUND SIGN SIN SQRT SQUARE ZEROS_LIKE", "float32")
def unary(draw, name):
    op, kind = name.split()
    x, out = drawn(draw, kind, (2, 300), draw.choice(None, 12)), like(drawn(draw, kind, ()))
    if op in ("LOG", "RSQRT", "SQRT"):
        x = x._replace(
            array=(np.abs(x.array.astype("f8") - x.zero) / 2 + x.zero + 1)
            .clip(None, 127 if kind == "int8" else None)
            .astype(kind)
        )
    if kind != "float32" and op in ("LOGISTIC", "TANH"):
        limits, is_tanh = np.iinfo(kind), op == "TANH"
        zero = 0 if kind == "int16" else limits.min + 128 * is_tanh
        out = typed(kind, 2.0**-15 if kind == "int16" else (1 + is_tanh) / 256, zero)
        x = x._replace(scale=2.0**-12) if kind == "int16" and draw.flag(0.3) else x
    options = {"LEAKY_RELU": {"alpha": draw.rng.uniform(0, 1)}, "GELU": {"approximate": draw.flag()}}.get(op)
    table, is_optimized = (
        options and op.title().replace("_", ""),
        op in ("CEIL", "ELU", "ROUND", "SIGN", "RELU_0_TO_1"),
    )
    # An entry of GELU's table can hang on the last bit of C's erfcf, which differs between platforms.
    tolerance = {"steps": int(name == "GELU int16")}
    return one_op(op, [x], out, table, is_optimized=is_optimized, tolerance=tolerance, **(options or {}))


@_named("SOFTMAX", _ALL)
@_named("LOG_SOFTMAX L2_NORMALIZATION", "float32 int8 uint8")
def normalized(draw, name):
    op, kind = name.split()
    x = drawn(
        draw, kind, (*draw.shape(draw.integer(1, 2), high=8), draw.choice(2, 10, 300)), draw.choice(None, 40)
    )
    low = 0 if kind in ("float32", "int16") else np.iinfo(kind).min
    scale, zero = {"SOFTMAX": (1 / 256, low), "LOG_SOFTMAX": (1 / 16, low + 255)}.get(
        op, (1 / 128, low + 128)
    )
    out = typed(kind) if kind == "float32" else typed(kind, 2.0**-15 if kind == "int16" else scale, zero)
    if op == "SOFTMAX":
        return one_op(op, [x], out, "Softmax", beta=draw.choice(1.0, 0.6))
    return one_op(op, [x], out, "L2Norm" if "L2" in op else None)


@cases("LOCAL_RESPONSE_NORMALIZATION")
def local_response(draw, op):
    """The reference kernel leaves the last channel of each window out."""
    options = {
        "radius": draw.integer(1, 3),
        "bias": 1.5,
        "alpha": 0.3,
        "beta": draw.choice(0.5, 0.75),
        "is_optimized": True,
    }
    return one_op(
        op,
        [drawn(draw, "float32", draw.shape(4, high=6))],
        typed("float32"),
        "LocalResponseNormalization",
        **options,
    )


@_named("MEAN SUM REDUCE_MAX REDUCE_MIN", _ALL)
@_named("REDUCE_PROD", "float32")
def reduction(draw, name):
    op, kind = name.split()
    x = drawn(draw, kind, draw.shape(draw.integer(2, 4), high=3 if "PROD" in op else 7))
    rank = x.array.ndim
    axes = (1, 2) if rank == 4 and draw.flag() else draw.ints((draw.integer(1, 2),), -rank, rank - 1)
    out = like(x) if "REDUCE" in op or draw.flag(0.3) else like(drawn(draw, kind, ()))
    # The reference resolver's signed SUM adds up wrongly.
    return one_op(
        op, [x, np.int32(axes)], out, "Reducer", keep_dims=draw.flag(), is_optimized=name[:7] == "SUM int"
    )


@_named("ARG_MAX ARG_MIN", "float32 int8 uint8")
def extreme(draw, name):
    (op, kind), wide = name.split(), draw.flag()
    inputs = [drawn(draw, kind, draw.shape(3, high=9)), np.int32([draw.integer(-3, 2)])]
    return one_op(
        op,
        inputs,
        typed("int64" if wide else "int32"),
        op.title().replace("_", ""),
        output_type=4 if wide else 2,
    )


@_named("QUANTIZE", _ALL)
def quantize(draw, name):
    kind = name.split()[1]
    return one_op(
        "QUANTIZE", [drawn(draw, kind, (500,))], like(drawn(draw, draw.choice(*_ALL.split()[1:]), ()))
    )


@_named("DEQUANTIZE", "int8 uint8 int16")
def dequantize(draw, name):
    x = drawn(draw, name.split()[1], (4, 50))
    x = x._replace(scale=draw.floats((4,), 0.1, 1)) if draw.flag(0.3) else x
    return one_op("DEQUANTIZE", [x], typed("float32"))


@cases("CAST")
def cast(draw, op):
    source, target = (draw.choice("float32", "int32", "int64", "uint8", "bool", "int16") for _ in range(2))
    return one_op(op, [Value(draw.floats((20,), 0, 9).astype(source))], typed(target))


@cases("CUMSUM")
def cumsum(draw, op):
    inputs = [drawn(draw, "float32", draw.shape(3)), np.int32(draw.integer(-3, 2))]
    return one_op(
        op, inputs, typed("float32"), "Cumsum", exclusive=draw.flag(), reverse=draw.flag(), is_optimized=True
    )


@cases("FAKE_QUANT")
def fake_quant(draw, op):
    options = {"min": draw.rng.uniform(-3, 0), "max": draw.rng.uniform(1, 3), "num_bits": draw.choice(4, 8)}
    return one_op(op, [drawn(draw, "float32", (100,))], typed("float32"), "FakeQuant", **options)


@cases("AudioSpectrogram", "Mfcc")
def sound(draw, op):
    if op == "Mfcc":
        inputs = [Value(draw.floats((1, 3, 257), 0, 9)), np.int32([16000])]
        options = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20, "filterbank_channel_count": 40}
        return one_op(op, inputs, typed("float32"), dct_coefficient_count=draw.integer(5, 20), **options)
    options = {
        "window_size": draw.integer(5, 40),
        "stride": draw.integer(3, 20),
        "magnitude_squared": draw.flag(),
    }
    return one_op(op, [drawn(draw, "float32", (90, draw.integer(1, 2)), 1)], typed("float32"), **options)
