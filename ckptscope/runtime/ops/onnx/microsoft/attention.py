"""Fused attention, with its masks, caches and rotary embeddings."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import attention, quantization
from ckptscope.runtime.kernels.activations import softmax
from ckptscope.runtime.kernels.attention import join_heads, split_heads
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.kernels.linalg import matmul
from ckptscope.runtime.registry import onnx_op

_DOMAIN = "com.microsoft"
_MASKING = ("mask_filter_value", "scale", "unidirectional")


@onnx_op("Attention", domain=_DOMAIN, accepts=_MASKING)
def packed_attention(
    ctx: OpContext,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    logit_bias: Array | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    **masking: Any,
) -> tuple[Array, Array]:
    packed = matmul(ctx.xp, x, weights)
    packed = packed if bias is None else packed + bias
    return _self_attention(ctx, packed, qkv_hidden_sizes, num_heads, mask, past, logit_bias, masking)


@onnx_op("QAttention", domain=_DOMAIN, accepts=_MASKING)
def quantized_attention(
    ctx: OpContext,
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    **masking: Any,
) -> tuple[Array, Array]:
    sums = quantization.integer_matmul(ctx.xp, x, weights, x_zero, weight_zero)
    packed = sums.astype(np.float32) * (x_scale * weight_scale) + bias
    return _self_attention(ctx, packed, (), num_heads, mask, past, None, masking)


def _self_attention(
    ctx: OpContext,
    packed: Array,
    sizes: Sequence[int],
    heads: int,
    mask: Array | None,
    past: Array | None,
    logit_bias: Array | None,
    masking: dict[str, Any],
) -> tuple[Array, Array]:
    xp = ctx.xp
    q, k, v = (split_heads(part, heads) for part in _unpack(packed, sizes or [packed.shape[-1] // 3] * 3))
    if past is not None:
        k, v = xp.concatenate([past[0], k], 2), xp.concatenate([past[1], v], 2)
    before = k.shape[2] - q.shape[2]
    return _attend(xp, q, k, v, mask, logit_bias, before, **masking), xp.stack([k, v]) if ctx.wants(
        1
    ) else None


def _unpack(packed: Array, sizes: Sequence[int]) -> list[Array]:
    if len(sizes) != 3 or sum(sizes) != packed.shape[-1]:
        raise OpError(f"{packed.shape[-1]} features are not queries, keys and values of {list(sizes)}")
    return [packed[..., sum(sizes[:at]) : sum(sizes[: at + 1])] for at in range(3)]


@onnx_op("MultiHeadAttention", domain=_DOMAIN, accepts=_MASKING)
def multi_head_attention(
    ctx: OpContext,
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    logit_bias: Array | None = None,
    past_k: Array | None = None,
    past_v: Array | None = None,
    *,
    num_heads: int,
    **masking: Any,
) -> tuple[Array, ...]:
    if k is None:  # Packed, as [batch, positions, heads, 3, features].
        q, k, v = (part.reshape(*q.shape[:2], -1) for part in ctx.xp.moveaxis(q, 3, 0))
    elif v is None:
        k, v = (part.reshape(*k.shape[:2], -1) for part in ctx.xp.moveaxis(k, 3, 0))
    if bias is not None:
        width = q.shape[-1]
        q = q + bias[:width]
        if k.ndim == 3:  # Keys and values that come split into heads have had their bias.
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
    q, k, v = (x if x.ndim == 4 else split_heads(x, num_heads) for x in (q, k, v))
    if past_k is not None:
        k, v = ctx.xp.concatenate([past_k, k], 2), ctx.xp.concatenate([past_v, v], 2)
    before = 0 if past_k is None else past_k.shape[2]
    return _attend(ctx.xp, q, k, v, mask, logit_bias, before, **masking), k, v


def _attend(
    xp: ArrayModule,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    logit_bias: Array | None,
    before: int,
    *,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> Array:
    """`before` is the number of keys that precede the first query."""
    logits = attention.scores(xp, q, k, scale)
    batch, _, queries, keys = logits.shape
    if mask is not None:
        logits += _masked(xp, mask, batch, queries, keys).astype(logits.dtype) * mask_filter_value
    if logit_bias is not None:
        logits += logit_bias
    if unidirectional:
        if keys > before + queries:
            raise OpError("unidirectional is not supported with more new keys than queries")
        logits = attention.mask_logits(xp, logits, xp.arange(keys) > before + xp.arange(queries)[:, None])
    return join_heads(attention.grouped_product(xp, softmax(xp, logits, axes=(3,)), v))


def _masked(xp: ArrayModule, mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Where keys are padding. A vector has each sequence's end, and may go on with each one's start."""
    if mask.shape in ((batch,), (2 * batch,)):
        key, bounds = xp.arange(keys), mask.reshape(-1, batch, 1, 1, 1)
        return key >= bounds[0] if len(bounds) == 1 else (key >= bounds[0]) | (key < bounds[1])
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return (mask <= 0).reshape(batch, 1, -1, keys)
    raise OpError(f"a mask of the shape {list(mask.shape)} is not supported")


@onnx_op("GroupQueryAttention", domain=_DOMAIN, host=("last_keys", "total"), ignore=("qk_norm_epsilon",))
def group_query_attention(
    ctx: OpContext,
    q: Array,
    k: Array | None,
    v: Array | None,
    past_k: Array | None,
    past_v: Array | None,
    last_keys: HostArray,
    total: HostArray,
    cos: Array | None = None,
    sin: Array | None = None,
    position_ids: Array | None = None,
    logit_bias: Array | None = None,
    sinks: Array | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: int = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    local_window_size: int = -1,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float | None = None,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Array, ...]:
    """Each sequence has its own length, and its keys are at the front of a cache that may be longer."""
    xp, longest = ctx.xp, scalar(total, "total_sequence_length")
    if k is None:
        size = q.shape[-1] // (num_heads + 2 * kv_num_heads)
        q, k, v = _unpack(q, [size * heads for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    batch, _, count, _ = q.shape
    lengths, is_prompt = last_keys.reshape(batch).astype(np.int64) + 1, count == longest
    starts = np.zeros(batch, np.int64) if is_prompt else lengths - count
    cached = 0 if past_k is None else past_k.shape[2]
    if ((starts < 0) | (starts > cached) | (lengths < 1) | (lengths > max(longest, cached))).any():
        raise OpError("seqlens_k does not fit the cache, the new tokens and total_sequence_length")
    positions = xp.asarray(starts[:, None] + np.arange(count))
    if do_rotary:
        angles = positions
        if position_ids is not None:
            angles = position_ids.ravel()[:1] + positions if is_prompt else position_ids
        q, k = (
            attention.rotate(xp, x, angles, cos, sin, interleaved=bool(rotary_interleaved)) for x in (q, k)
        )
    k, v = (
        _extended(xp, past, new, starts, max(longest, cached)) for past, new in ((past_k, k), (past_v, v))
    )

    used = int(lengths.max(initial=0))
    logits = attention.scores(xp, q, k[:, :, :used], scale)
    if softcap > 0:
        logits = softcap * xp.tanh(logits / softcap)
    if logit_bias is not None:
        logits += logit_bias[..., :used]
    hidden = _masked_keys(xp, positions, lengths, local_window_size)
    logits = attention.mask_logits(xp, logits, hidden)
    if sinks is None and smooth_softmax == 1:
        sinks = xp.zeros(num_heads, q.dtype)
    weights = (
        softmax(xp, logits, axes=(3,)) if sinks is None else attention.softmax_with_sinks(xp, logits, sinks)
    )
    weights *= ~hidden  # Padding whose window holds no key gives zeros.
    return join_heads(attention.grouped_product(xp, weights, v[:, :, :used])), k, v


def _masked_keys(xp: ArrayModule, positions: Array, lengths: HostArray, window: int) -> Array:
    """[batch, 1, queries, keys]: the keys that are padding, yet to come, or before a query's window."""
    keys = xp.arange(int(lengths.max(initial=0)))
    age = positions[:, None, :, None] - keys
    hidden = (age < 0) | (keys >= xp.asarray(lengths.reshape(-1, 1, 1, 1)))
    return hidden if window < 0 else hidden | (age >= window)


def _extended(xp: ArrayModule, past: Array | None, new: Array, starts: HostArray, capacity: int) -> Array:
    cache = xp.zeros((*new.shape[:2], capacity, new.shape[3]), new.dtype)
    for item, start in enumerate(starts.tolist()):
        if past is not None:
            cache[item, :, :start] = past[item, :, :start]
        cache[item, :, start : start + new.shape[2]] = new[item]
    return cache


@onnx_op("RotaryEmbedding", domain=_DOMAIN)
def rotary_embedding(
    ctx: OpContext,
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Array:
    """A single position is that of the first token."""
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    if cos.shape[1] < pairs:
        raise OpError(f"the tables have {cos.shape[1]} columns, but {pairs} pairs are to be rotated")
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + ctx.xp.arange(heads.shape[2])
    y = attention.rotate(
        ctx.xp, heads, positions, cos[:, :pairs], sin[:, :pairs], interleaved=bool(interleaved)
    )
    return y if x.ndim == 4 else join_heads(y)
