"""Attention layers."""

import math
from typing import Any, Literal

from ckptscope.model import Family
from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import attention, linalg
from ckptscope.runtime.kernels.axes import normalize_axes
from ckptscope.runtime.ops.keras.activations import softmax
from ckptscope.runtime.registry import keras_op

_SIZES = (
    "num_heads",
    "key_dim",
    "value_dim",
    "head_dim",
    "num_query_heads",
    "num_key_value_heads",
    "output_shape",
)


def _seen(ctx: OpContext, scores: Array, masks: list[Array | None], is_causal: bool) -> Array | None:
    masks = [*masks, ctx.xp.tri(*scores.shape[-2:], dtype=bool) if is_causal else None]
    return (
        math.prod(each != 0 for each in masks if each is not None)
        if any(m is not None for m in masks)
        else None
    )


@keras_op("MultiHeadAttention", "GroupQueryAttention", ignore=(*_SIZES, "use_bias", "softmax_robust_masking"))
def multi_head(
    ctx: OpContext,
    query: Array,
    value: Array,
    key: Array | None = None,
    *,
    query_kernel: Array,
    key_kernel: Array,
    value_kernel: Array,
    output_kernel: Array,
    query_bias: Any = 0,
    key_bias: Any = 0,
    value_bias: Any = 0,
    output_bias: Any = 0,
    query_mask: Array | None = None,
    value_mask: Array | None = None,
    key_mask: Array | None = None,
    attention_mask: Array | None = None,
    attention_axes: Any = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    zeroes_masked: bool = False,
) -> tuple[Array, Array]:
    """The axes that it attends over are joined into one, and the others into the batch."""
    xp, inner = ctx.xp, tuple(range(1, query.ndim - 1))
    stated = (attention_axes,) if isinstance(attention_axes, int) else attention_axes
    axes = normalize_axes(stated, query.ndim) if stated else inner
    order = (0, *(axis for axis in inner if axis not in axes), *axes)

    def heads(label: str, x: Array, kernel: Array, bias: Array) -> Array:
        y = ctx.stage(label, Family.MATMUL, xp.tensordot(x, kernel, 1) + bias).transpose(
            *order, x.ndim - 1, x.ndim
        )
        return y.reshape(-1, math.prod(x.shape[axis] for axis in axes), *kernel.shape[1:]).swapaxes(1, 2)

    keys = heads("key", value if key is None else key, key_kernel, key_bias)
    scores = attention.scores(xp, heads("query", query, query_kernel, query_bias), keys, None)
    ctx.stage("scores", Family.MATMUL, scores, "query", "key")
    masks = [None if query_mask is None else query_mask[:, None, :, None]]
    masks += (None if each is None else each[:, None, None, :] for each in (value_mask, key_mask))
    masks += [
        attention_mask if attention_mask is None or attention_mask.ndim != 3 else attention_mask[:, None]
    ]
    if (seen := _seen(ctx, scores, masks, use_causal_mask)) is not None and query.ndim > 3:
        raise OpError("a mask is supported only for sequences")
    shares = softmax(ctx, scores, seen, zeroes_masked=zeroes_masked and return_attention_scores)
    ctx.stage("softmax", Family.SOFTMAX, shares, "scores")
    mixed = attention.grouped_product(xp, shares, heads("value", value, value_kernel, value_bias))
    mixed = ctx.stage("mixed values", Family.MATMUL, mixed, "softmax", "value").swapaxes(1, 2)
    mixed = mixed.reshape(*(query.shape[axis] for axis in order), *mixed.shape[2:])
    mixed = xp.moveaxis(mixed, tuple(range(len(order))), order)
    batch = [query.shape[axis] for axis in order if axis not in axes]
    sizes = [each.shape[axis] for each in (query, value) for axis in axes]
    return xp.tensordot(mixed, output_kernel, 2) + output_bias, shares.reshape(*batch, -1, *sizes)


@keras_op("Attention", "AdditiveAttention", ignore=("use_scale", "return_attention_scores"))
def plain_attention(
    ctx: OpContext,
    x: tuple[Array, ...],
    mask: tuple[Array | None, ...] = (None, None),
    *,
    scale: Any = 1.0,
    concat_score_weight: Any = 1.0,
    score_mode: Literal["dot", "concat"] = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    zeroes_masked: bool = False,
) -> tuple[Array, Array]:
    """Its inputs are the queries, the values and perhaps the keys."""
    if not isinstance(x, tuple):
        raise OpError("it has one input, so it is not Keras's own layer of this name")
    xp, (query, value), key = ctx.xp, x[:2], x[-1]
    if ctx.node.op == "Attention" and score_mode == "dot":
        scores = linalg.matmul(xp, query, key.swapaxes(-1, -2)) * scale
    elif ctx.node.op == "Attention":
        scores = (
            xp.tanh(scale * (query[..., None, :] + key[..., None, :, :])).sum(axis=-1) * concat_score_weight
        )
    else:
        scores = (scale * xp.tanh(query[..., None, :] + key[..., None, :, :])).sum(axis=-1)
    seen = _seen(ctx, scores, [None if mask[1] is None else mask[1][..., None, :]], causal or use_causal_mask)
    shares = softmax(ctx, scores, seen, zeroes_masked=zeroes_masked)
    y = linalg.matmul(xp, shares, value)
    return y if mask[0] is None else y * mask[0][..., None], shares
