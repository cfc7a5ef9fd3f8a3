"""Ops that move values."""

import numpy as np

from scripts.differential.cases import cases
from scripts.differential.tflite.build import Value, drawn, like, one_op, typed

i32 = np.int32


def _masks(draw):
    names = ("begin_mask", "end_mask", "shrink_axis_mask")
    return {name: draw.integer(0, 7) * draw.flag(0.6) for name in names}


def _indices(draw, *shape):
    return Value(draw.ints(shape, 0, 1, draw.choice("int32", "int64")))


def _twin(draw, x, shape=None):
    return x._replace(array=drawn(draw, x.array.dtype.name, x.array.shape if shape is None else shape).array)


def _condition(draw, *shape):
    return Value(draw.rng.random(shape) < 0.5)


MOVES = {
    "RESHAPE": lambda d, x: d.choice(([x, i32([-1, 2])], None, {}), ([x], "Reshape", {"new_shape": [4, -1]})),
    "SQUEEZE": lambda d, x: (
        [_twin(d, x, (1, 3, 1, 2))],
        "Squeeze",
        {"squeeze_dims": d.choice([], [0], [-2])},
    ),
    "EXPAND_DIMS": lambda d, x: ([x, i32(d.choice(0, [-1], 2))], None, {}),
    "TRANSPOSE": lambda d, x: ([x, i32(d.rng.permutation(4))], None, {}),
    "TILE": lambda d, x: ([x, d.ints((4,), 1, 2)], None, {}),
    "BROADCAST_TO": lambda d, x: ([_twin(d, x, (3, 1)), i32([2, 3, 4])], None, {}),
    "SLICE": lambda d, x: ([x, d.ints((4,), 0, 1), i32([d.choice(1, -1) for _ in range(4)])], None, {}),
    "STRIDED_SLICE": lambda d, x: (
        [x, d.ints((3,), -2, 1), d.ints((3,), -5, 5), i32([1, 1, d.choice(1, 2, -1)])],
        "StridedSlice",
        _masks(d) | {"shrink_axis_mask": d.integer(0, 3)},
    ),
    "PAD": lambda d, x: ([x, d.ints((4, 2), 0, 2)], None, {}),
    "PADV2": lambda d, x: ([x, d.ints((4, 2), 0, 2), _twin(d, x, d.choice((), (1,))).constant()], None, {}),
    "MIRROR_PAD": lambda d, x: ([x, d.ints((4, 2), 0, 1)], "MirrorPad", {"mode": d.integer(0, 1)}),
    "REVERSE_V2": lambda d, x: ([x, i32([d.integer(0, 3)])], None, {}),
    "REVERSE_SEQUENCE": lambda d, x: (
        [x, d.ints((4,), 1, 4)],
        "ReverseSequence",
        {"seq_dim": 1, "batch_dim": 0},
    ),
    "GATHER": lambda d, x: (
        [x, _indices(d, 4, 3)],
        "Gather",
        {"axis": d.choice(1, 2, -1), "batch_dims": d.integer(0, 1)},
    ),
    "GATHER_ND": lambda d, x: ([x, _indices(d, 3, d.integer(1, 4))], None, {}),
    "SPACE_TO_DEPTH": lambda d, x: ([x], "SpaceToDepth", {"block_size": 2}),
    "DEPTH_TO_SPACE": lambda d, x: ([x], "DepthToSpace", {"block_size": 2}),
    "SPACE_TO_BATCH_ND": lambda d, x: ([x, i32([2, 3]), i32([[1, 1], d.choice([0, 0], [2, 1])])], None, {}),
    "BATCH_TO_SPACE_ND": lambda d, x: ([x, i32([2, 2]), d.ints((2, 2), 0, 2)], None, {}),
    "CONCATENATION": lambda d, x: ([x, _twin(d, x)], "Concatenation", {"axis": d.integer(-4, 3)}),
    "PACK": lambda d, x: ([x, _twin(d, x)], "Pack", {"axis": d.integer(-5, 4), "values_count": 2}),
    "SELECT": lambda d, x: ([_condition(d, *d.choice((4,), x.array.shape)), x, _twin(d, x)], None, {}),
    "SELECT_V2": lambda d, x: ([_condition(d, 6, 1), x, _twin(d, x, (4,))], None, {}),
    "FILL": lambda d, x: ([i32([2, 3]), _twin(d, x, ())], None, {}),
    "MATRIX_DIAG": lambda d, x: ([Value(x.array)], None, {}),
    "MATRIX_SET_DIAG": lambda d, x: ([x, _twin(d, x, (4, 4, 4))], None, {}),
    "SCATTER_ND": lambda d, x: (
        [Value(i32([[3], [0], [5], [3]])), Value(x.array.astype("f4")), i32([6, 4, 6, 4])],
        None,
        {},
    ),
    "DYNAMIC_UPDATE_SLICE": lambda d, x: ([x, _twin(d, x, (2, 2, 2, 2)), d.ints((4,), -1, 5)], None, {}),
    "ADD_N": lambda d, x: ([x, _twin(d, x), _twin(d, x)], None, {}),
    "SEGMENT_SUM": lambda d, x: ([x, i32([0, 0, 1, 2])], None, {}),
    **{
        f"UNSORTED_SEGMENT_{each}": lambda d, x: ([x, i32([1, 0, 1, 2]), i32(3)], None, {})
        for each in ("SUM", "MAX", "MIN", "PROD")
    },
}
_FLOAT_ONLY = ("ADD_N", "SEGMENT", "SCATTER", "MATRIX_DIAG", "REVERSE_SEQ")


@cases(*MOVES)
def move(draw, op):
    kind = "float32" if any(each in op for each in _FLOAT_ONLY) else draw.choice("float32", "int8", "uint8")
    inputs, table, options = MOVES[op](draw, x := drawn(draw, kind, (4, 4, 6, 4)))
    return one_op(op, inputs, like(x), table, is_optimized="SEGMENT" in op or "DYNAMIC" in op, **options)


@cases("CONCATENATION uint8")
def concatenate_scales(draw, name):
    inputs = [drawn(draw, "uint8", (3, 50)) for _ in range(2)]
    return one_op("CONCATENATION", inputs, like(drawn(draw, "uint8", ())), "Concatenation", axis=1)


@cases("SPLIT", "SPLIT_V", "UNPACK", "TOPK_V2")
def several(draw, op):
    x, axis = drawn(draw, draw.choice("float32", "int8"), (6, 6, 6)), draw.integer(-3, 2)
    if op == "TOPK_V2":
        return one_op(op, [x, i32(draw.integer(1, 6))], [like(x), typed("int32")])
    if op == "UNPACK":
        return one_op(op, [x], [like(x)] * 6, "Unpack", num=6, axis=axis)
    inputs = [i32(axis), x] if op == "SPLIT" else [x, i32([1, -1, 2]), i32(axis)]
    return one_op(op, inputs, [like(x)] * 3, op.title().replace("_", ""), num_splits=3)


OTHERS = {
    "SHAPE": lambda d: ([drawn(d, "int8", d.shape())], typed("int32"), "Shape", {"out_type": 2}),
    "RANK": lambda d: ([drawn(d, "float32", d.shape())], typed("int32"), None, {}),
    "RANGE": lambda d: (
        [Value(i32(n)) for n in (d.integer(-3, 2), 9, d.integer(1, 3))],
        typed("int32"),
        None,
        {},
    ),
    "WHERE": lambda d: ([_condition(d, 3, 4)], typed("int64"), None, {}),
    "UNIQUE": lambda d: ([Value(d.ints((12,), 0, 5))], [typed("int32")] * 2, "Unique", {"idx_out_type": 2}),
    "ONE_HOT": lambda d: (
        [Value(d.ints((2, 3), -1, 4)), i32(4), np.float32(2), np.float32(-1)],
        typed("float32"),
        "OneHot",
        {"axis": d.integer(-1, 2)},
    ),
    "SPARSE_TO_DENSE": lambda d: (
        [Value(i32([[0, 1], [2, 2]])), i32([3, 4]), Value(d.floats((2,))), np.float32(7)],
        typed("float32"),
        "SparseToDense",
        {},
    ),
    "BROADCAST_ARGS": lambda d: ([Value(i32([3, 1])), Value(i32([2, 1, 4]))], typed("int32"), None, {}),
    "BUCKETIZE": lambda d: (
        [drawn(d, "float32", (9,))],
        typed("int32"),
        "Bucketize",
        {"boundaries": [-1.0, 0.5]},
    ),
    "BITCAST": lambda d: ([drawn(d, "float32", (3,))], typed(d.choice("int32", "uint8")), None, {}),
    "RFFT2D": lambda d: ([drawn(d, "float32", (2, 4, 8)), i32([4, 8])], typed("complex64"), None, {}),
    "ATAN2": lambda d: ([drawn(d, "float32", (9,)) for _ in range(2)], typed("float32"), None, {}),
    "LOGICAL_NOT": lambda d: ([_condition(d, 5)], typed("bool"), None, {}),
    **{
        op: lambda d: ([_condition(d, 3, 5), _condition(d, 5)], typed("bool"), None, {})
        for op in ("LOGICAL_AND", "LOGICAL_OR")
    },
    **{
        op: lambda d: ([_condition(d, 6, 2), i32([1])], typed("bool"), "Reducer", {})
        for op in ("REDUCE_ANY", "REDUCE_ALL")
    },
    **{
        op: lambda d: ([Value(d.floats((4, 2)).view("c8"))], typed("float32"), None, {})
        for op in ("REAL", "IMAG", "COMPLEX_ABS")
    },
}


@cases(*OTHERS)
def other(draw, op):
    inputs, outputs, table, options = OTHERS[op](draw)
    return one_op(op, inputs, outputs, table, is_optimized=True, **options)
