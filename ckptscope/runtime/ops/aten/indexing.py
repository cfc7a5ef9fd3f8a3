"""Gathering, scattering, sorting and searching."""

from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import indexing, sorting
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.ops.aten.promotion import in_dtype
from ckptscope.runtime.ops.aten.shaping import positions, write
from ckptscope.runtime.registry import aten_op

_REDUCTIONS: dict[str | None, indexing.Reduction] = {None: "none", "add": "add", "sum": "add", "mean": "add"}
_REDUCTIONS |= {"multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


@aten_op(
    "embedding", streamed=("weight",), widen=False, ignore=("padding_idx", "scale_grad_by_freq", "sparse")
)
def embedding(ctx: OpContext, weight: Array, indices: Array) -> Array:
    return indexing.gather(ctx.xp, weight, indices)


@aten_op(
    "embedding_bag",
    "_embedding_bag",
    "_embedding_bag_forward_only",
    cpu_only=True,
    ignore=("scale_grad_by_freq", "sparse"),
)
def embedding_bag(
    ctx: OpContext,
    weight: HostArray,
    indices: HostArray,
    offsets: HostArray,
    mode: Literal[0, 1, 2] = 0,
    per_sample_weights: HostArray | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> HostArray:
    """The sum, the mean or the maximum of each bag's rows."""
    rows = indexing.gather(np, weight, indices) * (
        1 if per_sample_weights is None else per_sample_weights[:, None]
    )
    bags = np.split(np.arange(len(indices)), offsets[1:])[: len(offsets) - include_last_offset]
    kept = (rows[bag[indices[bag] != padding_idx]] for bag in bags)
    reduce = (np.sum, np.mean, np.max)[mode]
    return np.array([reduce(each, axis=0) if len(each) else np.zeros(weight.shape[1]) for each in kept])


@aten_op("index_select", widen=False)
def index_select(ctx: OpContext, x: Array, dim: int, index: Array) -> Array:
    return indexing.gather(ctx.xp, x, index.reshape(-1), dim)


@aten_op("index", "_unsafe_index", widen=False)
def take_indices(ctx: OpContext, x: Array, indices: tuple[Array | None, ...]) -> Array:
    """As numpy indexes, with None for a whole axis."""
    items: list[Any] = []
    for each in indices:
        if each is not None and each.dtype.kind in "bu":
            if each.shape != x.shape[len(items) : len(items) + each.ndim]:
                raise OpError("a mask does not have the shape of the axes that it indexes")
            items += ctx.xp.nonzero(each) if each.ndim else ()
        else:
            size = x.shape[len(items)]
            items.append(
                slice(None) if each is None else indexing.checked_indices(ctx.xp, each, size, wrap=True)
            )
    return x[tuple(items)]


@aten_op("index_put", "_unsafe_index_put")
def index_put(
    ctx: OpContext, x: Array, indices: tuple[Array | None, ...], values: Array, accumulate: bool = False
) -> Array:
    places = ctx.xp.asarray(take_indices(ctx, positions(ctx, x), indices))
    values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :])
    return write(ctx, x, places, values, "add" if accumulate else "none")


@aten_op("index_add", "index_copy", "index_fill")
def index_along(
    ctx: OpContext,
    x: Array,
    dim: int,
    index: Array,
    source: Array = None,
    alpha: float = 1,
    *,
    value: Any = None,
) -> Array:
    values = in_dtype(ctx, value, x.dtype) if source is None else source * alpha
    indices = (*[None] * normalize_axis(dim, x.ndim), index.reshape(-1))
    return index_put(ctx, x, indices, values, ctx.node.op == "index_add")


@aten_op("gather", widen=False, ignore=("sparse_grad",))
def gather(ctx: OpContext, x: Array, dim: int, index: Array) -> Array:
    return indexing.gather_elements(ctx.xp, x, index, dim)


@aten_op("take_along_dim", widen=False)
def take_along(ctx: OpContext, x: Array, indices: Array, dim: int | None = None) -> Array:
    x, indices = (x.reshape(-1), indices.reshape(-1)) if dim is None else (x, indices)
    return ctx.xp.take_along_axis(
        x, indexing.checked_indices(ctx.xp, indices, x.shape[dim or 0], wrap=True), dim or 0
    )


@aten_op("scatter", "scatter_add", "scatter_reduce")
def scatter(
    ctx: OpContext,
    x: Array,
    dim: int,
    index: Array,
    src: Array = None,
    reduce: Literal[None, "add", "sum", "mean", "multiply", "prod", "amax", "amin"] = None,
    *,
    value: Any = None,
    include_self: bool = True,
) -> Array:
    xp, places = ctx.xp, gather(ctx, positions(ctx, x), dim, index)
    values = in_dtype(ctx, value, x.dtype) if src is None else src[tuple(map(slice, index.shape))]
    how = "add" if ctx.node.op == "scatter_add" else _REDUCTIONS[reduce]
    if not include_self:  # Any of a place's own values is neutral in a maximum or a minimum.
        x = write(ctx, x, places, in_dtype(ctx, {"add": 0, "mul": 1}.get(how, values), x.dtype))
    y = write(ctx, x, places, values, how)
    if reduce != "mean":
        return y
    counts = write(
        ctx, xp.full(x.shape, int(include_self), np.int32), places, xp.ones((), np.int32), "add"
    ).clip(1, None)
    return y / counts if y.dtype.kind == "f" else y // counts


@aten_op("masked_select", widen=False)
def masked_select(ctx: OpContext, x: Array, mask: Array) -> Array:
    x, mask = ctx.xp.broadcast_arrays(x, mask)
    return x[mask]


@aten_op("masked_scatter")
def masked_scatter(ctx: OpContext, x: Array, mask: Array, source: Array) -> Array:
    places = masked_select(ctx, positions(ctx, x), mask)
    return write(ctx, x, places, source.reshape(-1)[: len(places)])


@aten_op("nonzero")
def nonzero(ctx: OpContext, x: Array) -> Array:
    return indexing.true_coordinates(ctx.xp, x)


@aten_op("topk", ignore=("sorted",))
def top_k(ctx: OpContext, x: Array, k: int, dim: int = -1, largest: bool = True) -> tuple[Array, Array]:
    return sorting.top_k(ctx.xp, x, k, dim, largest=largest)


@aten_op("sort", "argsort", ignore=("stable",))
def sort(ctx: OpContext, x: Array, dim: int = -1, descending: bool = False) -> tuple[Array, ...]:
    return top_k(ctx, x, x.shape[dim], dim, descending)[ctx.node.op == "argsort" :]


@aten_op("bucketize", cpu_only=True, ignore=("out_int32",))
def bucketize(ctx: OpContext, x: Any, boundaries: HostArray, right: bool = False) -> Array:
    return np.searchsorted(boundaries, x, "right" if right else "left")


@aten_op("isin", cpu_only=True, ignore=("assume_unique",))
def is_in(ctx: OpContext, elements: Any, test_elements: Any, invert: bool = False) -> Array:
    return np.isin(elements, test_elements, invert=invert)
