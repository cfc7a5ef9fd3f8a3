"""Creating, reshaping, joining, splitting, slicing and padding."""

import math

import numpy as np

from scripts.tf_differential.cases import Call, cases
from scripts.tf_differential.families.elementwise import broadcasting_shapes

TYPES = ("float32", "float32", "int32", "int64", "string", "bool", "bfloat16")
_MASKS = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")


def any_array(draw, rank=None, low=1):
    return draw.array(draw.choice(*TYPES), draw.shape(rank, low))


def any_axis(draw, rank):
    return draw.integer(-rank, rank - 1)


def _vector(values, dtype="int32"):
    return np.array(values, dtype)


@cases("Snapshot", "DeepCopy", "GuaranteeConst", "DebugGradientIdentity", "ZerosLike", "Rank")
def whole(draw, op):
    return Call(op, any_array(draw, low=0))


@cases("OnesLike")
def ones_like(draw, op):
    return Call(op, draw.array(draw.choice("float32", "int64", "bool", "bfloat16"), draw.shape(low=0)))


@cases("Shape", "ShapeN", "Size")
def measure(draw, op):
    x = any_array(draw, low=0)
    return Call(op, [x, x.ravel()] if op == "ShapeN" else x, out_type=draw.choice("int32", "int64"))


@cases("EnsureShape")
def ensure_shape(draw, op):
    x = any_array(draw)
    return Call(op, x, shape=[draw.choice(size, None) for size in x.shape])


@cases("Fill")
def fill(draw, op):
    return Call(op, _vector(draw.shape(low=0), draw.choice("int32", "int64")), any_array(draw, 0))


@cases("Empty")
def empty(draw, op):
    return Call(op, _vector(draw.shape(low=0)), dtype=draw.choice("float32", "int64"), init=True)


@cases("Range")
def range_(draw, op):
    dtype = draw.choice("int32", "int64", "float32", "float64")
    scale = 1 if "int" in dtype else 0.1
    start, delta = draw.integer(-9, 9), draw.choice(-3, -1, 1, 2, 3)
    limit = start + draw.integer(0, 12) * np.sign(delta)
    return Call(op, *(np.array(value * scale, dtype) for value in (start, limit, delta)))


@cases("LinSpace")
def lin_space(draw, op):
    dtype = draw.choice("float32", "float64")
    return Call(op, draw.array(dtype, ()), draw.array(dtype, ()), draw.integer(1, 7))


@cases("OneHot")
def one_hot(draw, op):
    dtype, indices = draw.choice(*TYPES), draw.ints(draw.shape(), -2, 5, draw.choice("int32", "int64"))
    on, off = draw.array(dtype, ()), draw.array(dtype, ())
    return Call(op, indices, draw.integer(0, 4), on, off, axis=draw.integer(-1, indices.ndim))


@cases("Reshape")
def reshape(draw, op):
    x = any_array(draw, low=0)
    shape = [*draw.rng.permutation(x.shape), 1]
    shape[any_axis(draw, len(shape))] = -1
    return Call(op, x, _vector(shape, draw.choice("int32", "int64")))


@cases("ExpandDims")
def expand_dims(draw, op):
    x = any_array(draw)
    return Call(op, x, any_axis(draw, x.ndim + 1))


@cases("Squeeze")
def squeeze(draw, op):
    x = draw.floats(draw.shape(4, 1, 2))
    ones = [axis - 4 * draw.flag() for axis in range(4) if x.shape[axis] == 1 and draw.flag()]
    return Call(op, x, squeeze_dims=ones)


@cases("Transpose", "ConjugateTranspose")
def transpose(draw, op):
    x = draw.array(draw.choice("complex64", "float32", "int32"), draw.shape())
    return Call(op, x, _vector(draw.rng.permutation(x.ndim)))


@cases("InvertPermutation")
def invert_permutation(draw, op):
    return Call(op, _vector(draw.rng.permutation(4)) if draw.flag(0.8) else draw.ints((3,), -1, 3))


@cases("BroadcastTo", "BroadcastArgs", "BroadcastGradientArgs")
def broadcast(draw, op):
    first, second = broadcasting_shapes(draw)
    if op == "BroadcastTo":
        return Call(op, draw.array(draw.choice(*TYPES), first), _vector(np.broadcast_shapes(first, second)))
    return Call(op, _vector(first), _vector(second))


@cases("Tile")
def tile(draw, op):
    x = any_array(draw)
    return Call(op, x, draw.ints((x.ndim,), 0, 3))


@cases("Concat", "ConcatV2", "ConcatOffset")
def concat(draw, op):
    dtype, shape = draw.choice(*TYPES), draw.shape(draw.integer(1, 3))
    axis = any_axis(draw, len(shape))
    shapes = np.tile(shape, (draw.integer(2, 4), 1))
    shapes[:, axis] = draw.ints((len(shapes),), 0, 3)
    if op == "ConcatOffset":
        return Call(op, axis, [_vector(each) for each in shapes])
    parts = [draw.array(dtype, tuple(each)) for each in shapes]
    return Call(op, parts, axis) if op == "ConcatV2" else Call(op, axis, parts)


@cases("ParallelConcat")
def parallel_concat(draw, op):
    shape = draw.shape()
    return Call(op, [draw.floats((1, *shape)) for _ in range(3)], shape=(3, *shape))


@cases("Pack")
def pack(draw, op):
    dtype, shape = draw.choice(*TYPES), draw.shape(low=0)
    parts = [draw.array(dtype, shape) for _ in range(draw.integer(1, 3))]
    return Call(op, parts, axis=any_axis(draw, len(shape) + 1))


@cases("Unpack", "Split", "SplitV")
def split(draw, op):
    x = any_array(draw, draw.integer(1, 3))
    axis = any_axis(draw, x.ndim)
    size = x.shape[axis]
    if op == "Unpack":
        return Call(op, x, num=size, axis=axis)
    if op == "Split":
        return Call(op, axis, x, num_split=math.gcd(size, draw.integer(1, 4)))
    lengths = draw.rng.multinomial(size, [1 / 3] * 3)
    if draw.flag():
        lengths[draw.integer(0, 2)] = -1
    return Call(op, x, lengths, axis, num_split=3)


@cases("Reverse", "ReverseV2")
def reverse(draw, op):
    x = any_array(draw)
    flags = draw.array("bool", (x.ndim,))
    return Call(op, x, flags if op == "Reverse" else _vector(np.flatnonzero(flags) - x.ndim * draw.flag()))


@cases("ReverseSequence")
def reverse_sequence(draw, op):
    x = any_array(draw, draw.integer(2, 4))
    batch, time = draw.rng.permutation(x.ndim)[:2]
    lengths = draw.ints((x.shape[batch],), 0, x.shape[time] + draw.flag(0.1), draw.choice("int32", "int64"))
    return Call(op, x, lengths, seq_dim=time, batch_dim=batch)


@cases("Roll")
def roll(draw, op):
    x, shape = any_array(draw, draw.integer(1, 3)), draw.shape(draw.integer(0, 1))
    return Call(op, x, draw.ints(shape, -6, 6), draw.ints(shape, -x.ndim, x.ndim - 1))


@cases("Slice")
def slice_(draw, op):
    x = any_array(draw)
    begin = [draw.integer(0, size) for size in x.shape]
    counts = [draw.integer(-1, size - start) for size, start in zip(x.shape, begin, strict=True)]
    return Call(op, x, _vector(begin), _vector(counts))


@cases("StridedSlice", "StridedSliceGrad", "TensorStridedSliceUpdate")
def strided_slice(draw, op):
    x = any_array(draw, draw.integer(1, 4)) if op == "StridedSlice" else draw.floats(draw.shape(3))
    count = draw.integer(1, x.ndim)
    steps = _vector([draw.choice(1, 1, 1, 2, -1, -2) for _ in range(count)])
    bounds = draw.ints((count,), -5, 3) // 2, draw.ints((count,), -6, 6), steps
    masks = {
        name: sum(draw.flag(0.5 if name in _MASKS[:2] else 0.2) << i for i in range(count)) for name in _MASKS
    }
    masks["ellipsis_mask"] = draw.flag(0.3) << draw.integer(0, count - 1)
    part = Call("StridedSlice", x, *bounds, **masks)
    if op == "StridedSliceGrad":
        return Call(op, _vector(x.shape), *bounds, part, **masks)
    return part if op == "StridedSlice" else Call(op, x, *bounds, Call("Neg", part), **masks)


@cases("Pad", "PadV2")
def pad(draw, op):
    x = any_array(draw, low=0)
    value = [draw.array("string" if x.dtype == object else x.dtype.name, ())] if op == "PadV2" else []
    return Call(op, x, draw.ints((x.ndim, 2), 0, 3, draw.choice("int32", "int64")), *value)


@cases("MirrorPad", "MirrorPadGrad")
def mirror_pad(draw, op):
    x, mode = draw.floats(draw.shape(low=2)), draw.choice("REFLECT", "SYMMETRIC")
    paddings = draw.ints((x.ndim, 2), 0, 2)
    padded = Call("MirrorPad", x, paddings, mode=mode)
    return padded if op == "MirrorPad" else Call(op, padded, paddings, mode=mode)
