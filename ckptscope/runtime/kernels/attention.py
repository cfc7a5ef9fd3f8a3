"""Scaled dot-product attention, on arrays of [batch, heads, positions, features]."""

import math

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.indexing import gather
from ckptscope.runtime.kernels.linalg import matmul


def split_heads(x: Array, heads: int) -> Array:
    """From [batch, positions, heads * features]."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise OpError(f"the shape {list(x.shape)} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def join_heads(x: Array) -> Array:
    batch, heads, positions, features = x.shape
    return x.swapaxes(1, 2).reshape(batch, positions, heads * features)


def scores(xp: ArrayModule, queries: Array, keys: Array, scale: float | None) -> Array:
    """A new array of [batch, heads, queries, keys]. The default scale is 1 / sqrt(features)."""
    return grouped_product(xp, queries * (scale or 1 / math.sqrt(queries.shape[-1])), keys.swapaxes(2, 3))


def grouped_product(xp: ArrayModule, rows: Array, shared: Array) -> Array:
    """Each head's matrix product, where neighbouring heads of `rows` may share one head of `shared`."""
    batch, heads, count, width = rows.shape
    groups = shared.shape[1]
    if len(shared) != batch or heads % groups:
        raise OpError("the queries, keys and values differ in batch size, or their heads cannot be grouped")
    products = matmul(xp, rows.reshape(batch, groups, heads // groups * count, width), shared)
    return products.reshape(batch, heads, count, shared.shape[3])


def softmax_with_sinks(xp: ArrayModule, logits: Array, sinks: Array) -> Array:
    """Softmax in which each head has one more logit, whose share goes to no value."""
    sinks = sinks.reshape(logits.shape[1], 1, 1)
    peak = xp.maximum(logits.max(axis=3, keepdims=True), sinks)
    weights = xp.exp(logits - peak)
    return weights / (weights.sum(axis=3, keepdims=True) + xp.exp(sinks - peak))


def mask_logits(xp: ArrayModule, logits: Array, hidden: Array) -> Array:
    """The logits with the lowest number where `hidden`, so that a row that sees nothing stays finite."""
    return xp.where(hidden, logits.dtype.type(np.finfo(logits.dtype).min), logits)


def rotate(
    xp: ArrayModule, x: Array, positions: Array, cos: Array, sin: Array, *, interleaved: bool
) -> Array:
    """Rotary embedding of as many pairs of features as the tables have columns.

    `positions` is [batch or 1, positions], and picks the tables' rows.
    """
    cos, sin = (gather(xp, table, positions)[:, None] for table in (cos, sin))
    pairs = cos.shape[-1]
    if 2 * pairs > x.shape[-1]:
        raise OpError(f"heads of {x.shape[-1]} features have no {pairs} pairs to rotate")
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y
