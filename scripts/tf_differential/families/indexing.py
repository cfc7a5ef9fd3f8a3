"""Gathering, scattering, segments, reductions and sorting."""

import numpy as np

from scripts.tf_differential.cases import Call, cases
from scripts.tf_differential.families.shapes import TYPES, any_array, any_axis

_NUMBERS = ("float32", "float32", "float64", "int32", "int64")
_HOWS = ("Sum", "Prod", "Max", "Min")
_SPARSE = [f"SparseSegment{how}" for how in ("Sum", "Mean", "SqrtN")]


def _indices(draw, shape, size):
    """Now and then, some are out of range."""
    slack = draw.flag(0.1)
    return draw.ints(shape, -slack, size - 1 + slack, draw.choice("int32", "int64"))


def _coordinates(draw, shape):
    outer, depth = draw.shape(draw.integer(1, 2)), draw.integer(1, len(shape))
    return np.stack([_indices(draw, outer, size) for size in shape[:depth]], -1)


def _numbers(draw, shape):
    return draw.array(draw.choice(*_NUMBERS), shape)


@cases("Gather")
def gather(draw, op):
    x = any_array(draw, draw.integer(1, 3))
    return Call(op, x, _indices(draw, draw.shape(), len(x)))


@cases("GatherV2")
def gather_v2(draw, op):
    x = any_array(draw, draw.integer(1, 4))
    axis = any_axis(draw, x.ndim)
    batch = draw.integer(0, axis % x.ndim)
    indices = _indices(draw, x.shape[:batch] + draw.shape(draw.integer(0, 2)), x.shape[axis])
    is_negative = indices.ndim > batch and draw.flag(0.3)
    return Call(op, x, indices, axis, batch_dims=batch - indices.ndim * is_negative)


@cases("GatherNd")
def gather_nd(draw, op):
    x = any_array(draw, draw.integer(1, 3))
    indices = _coordinates(draw, x.shape)
    return Call(op, x, indices[0] if draw.flag(0.3) else indices)


@cases("ScatterNd", "ScatterNdNonAliasingAdd")
@cases(*(f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Max", "Min")))
def scatter_nd(draw, op):
    x = _numbers(draw, draw.shape(draw.integer(1, 3)))
    indices = _coordinates(draw, x.shape)
    updates = draw.array(x.dtype.name, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    if op == "ScatterNd":
        return Call(op, indices, updates, np.array(x.shape, indices.dtype))
    return Call(op, x, indices, updates)


@cases("InplaceUpdate", "InplaceAdd", "InplaceSub")
def update_rows(draw, op):
    x = draw.floats(draw.shape(draw.integer(1, 3)))
    return Call(op, Call("DeepCopy", x), draw.ints((2,), -len(x), len(x) - 1), draw.floats((2, *x.shape[1:])))


@cases("Where")
def where(draw, op):
    return Call(
        op, draw.ints(draw.shape(draw.integer(1, 3), 0), 0, 1, draw.choice("bool", "int32", "float32"))
    )


@cases("UnravelIndex")
def unravel_index(draw, op):
    dims = draw.shape(draw.integer(1, 3))
    return Call(op, draw.ints(draw.shape(draw.integer(0, 1)), 0, np.prod(dims) - 1), dims)


@cases("DynamicPartition")
def dynamic_partition(draw, op):
    x = any_array(draw)
    return Call(
        op, x, _indices(draw, x.shape[: draw.integer(0, x.ndim)], 3).astype("int32"), num_partitions=3
    )


@cases("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(draw, op):
    dtype, inner = draw.choice(*TYPES), draw.shape(draw.integer(0, 2))
    order = draw.rng.permutation(5).astype("int32")
    indices = [order[:4].reshape(2, 2), order[4]] + [draw.ints((3,), 0, 4)] * (op == "DynamicStitch")
    return Call(op, indices, [draw.array(dtype, part.shape + inner) for part in indices])


@cases("ListDiff")
def list_diff(draw, op):
    dtype = draw.choice("int32", "int64", "string")
    x, y = (draw.array(dtype, draw.shape(1, 0, 9)) for _ in range(2))
    return Call(op, x, y, out_idx=draw.choice("int32", "int64"))


@cases("Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm", "Any", "All")
def reduce(draw, op):
    dtype = "bool" if op in ("Any", "All") else draw.choice(*_NUMBERS, "float16")
    x = draw.array(dtype, draw.shape(low=int(draw.flag(0.7)), high=2 if dtype == "float16" else 4))
    axes = np.array([axis - x.ndim * draw.flag() for axis in range(x.ndim) if draw.flag()], "int32")
    return Call(op, x, axes[0] if axes.size == 1 and draw.flag() else axes, keep_dims=draw.flag())


@cases("ArgMax", "ArgMin")
def arg_extreme(draw, op):
    x = draw.ints(draw.shape(draw.integer(1, 3)), 0, 3, draw.choice(*_NUMBERS))
    if x.dtype.kind == "f":
        x[draw.rng.random(x.shape) < 0.3] = np.nan
    return Call(op, x, any_axis(draw, x.ndim), output_type=draw.choice("int32", "int64"))


@cases("Cumsum", "Cumprod", "CumulativeLogsumexp")
def scan(draw, op):
    x = _numbers(draw, draw.shape(draw.integer(1, 3)))
    return Call(op, x, any_axis(draw, x.ndim), exclusive=draw.flag(), reverse=draw.flag())


@cases("TopK", old=True)
@cases("TopKV2", "NthElement")
def top_k(draw, op):
    x = draw.ints(draw.shape(draw.integer(1, 2), 1, 12), -2, 2, draw.choice(*_NUMBERS))
    k = draw.integer(0, x.shape[-1])
    if op == "NthElement":
        return Call(op, x, max(k - 1, 0), reverse=draw.flag())
    return Call(op, x, k=k) if op == "TopK" else Call(op, x, k)


@cases("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def unique(draw, op):
    out_idx = draw.choice("int32", "int64")
    if not op.endswith("V2"):
        return Call(op, draw.array(draw.choice("int64", "string"), draw.shape(1, 0, 12)), out_idx=out_idx)
    x = draw.ints(draw.shape(draw.integer(1, 3)), 0, 1, draw.choice(*_NUMBERS))
    return Call(op, x, (any_axis(draw, x.ndim),), out_idx=out_idx)


@cases("LowerBound", "UpperBound")
def search_sorted(draw, op):
    return Call(
        op, np.sort(draw.ints((2, 6), 0, 5)), draw.ints((2, 4), -1, 6), out_type=draw.choice("int32", "int64")
    )


@cases("Bucketize")
def bucketize(draw, op):
    x = (draw.ints(draw.shape(), -20, 20) / 10).astype(draw.choice(*_NUMBERS))
    return Call(op, x, boundaries=sorted(draw.ints((4,), -20, 20) / 10))


@cases(*(f"Segment{how}" for how in (*_HOWS, "Mean")))
def segment(draw, op):
    x = _numbers(draw, draw.shape(draw.integer(1, 3)))
    ids = np.sort(draw.ints((len(x),), 0, 3, draw.choice("int32", "int64")))
    return Call(op, x, ids)


@cases(*(f"UnsortedSegment{how}" for how in _HOWS))
def unsorted_segment(draw, op):
    x = draw.array(draw.choice(*_NUMBERS, "float16"), draw.shape(draw.integer(1, 3), 1, 3))
    return Call(op, x, draw.ints(x.shape[: draw.integer(1, x.ndim)], -1, 3 + draw.flag(0.1)), 4)


@cases(*(f"{name}{variant}" for name in _SPARSE for variant in ("", "WithNumSegments", "Grad", "GradV2")))
def sparse_segment(draw, op):
    x, count = draw.floats((4, *draw.shape(draw.integer(0, 2)))), draw.integer(1, 6)
    indices, ids = _indices(draw, (count,), 4), np.sort(draw.ints((count,), 0, 3))
    return Call(op, x, indices, ids, *[5] * (op not in _SPARSE))


@cases("Bincount", "DenseBincount")
def bincount(draw, op):
    values = draw.ints(draw.shape(draw.integer(1, 2)), 0, 5)
    weights = _numbers(draw, draw.choice((0,), values.shape))
    flags = {} if op == "Bincount" else {"binary_output": not weights.size and draw.flag()}
    return Call(op, values, draw.integer(1, 6), weights, **flags)


@cases("HistogramFixedWidth")
def histogram(draw, op):
    return Call(op, draw.floats(draw.shape()), (-1.0, 1.5), draw.integer(1, 6))
