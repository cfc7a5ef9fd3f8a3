"""The sequence mixers whose definitions as functions depend on more than their inputs' types and ranks."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.kernels import attention
from ckptscope.runtime.kernels.activations import softmax, swish
from ckptscope.runtime.registry import onnx_op

_DOUBLE = 11


@onnx_op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    ctx: OpContext,
    q: Array,
    k: Array,
    v: Array,
    *,
    prob_mod: Body | None = None,
    scale: float | None = None,
    score_mod: Body | None = None,
    softmax_precision: Literal[0, 1, 11] = 0,
) -> Array:
    def modified(x: Array, modifier: Body | None) -> Array:
        return x if modifier is None else ctx.asarray(modifier(x)[0])

    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise OpError("Q, K and V must have 4 axes")
    dtype = {0: q.dtype, _DOUBLE: np.float64}.get(softmax_precision, np.float32)
    logits = modified(attention.scores(ctx.xp, q, k, scale).astype(dtype, copy=False), score_mod)
    weights = modified(softmax(ctx.xp, logits, axes=(3,)), prob_mod)
    return attention.grouped_product(ctx.xp, weights, v).astype(q.dtype, copy=False)


@onnx_op("CausalConvWithState", since=27)
def causal_conv_with_state(
    ctx: OpContext,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    if (
        x.ndim != 3
        or weight.ndim != 3
        or weight.shape[:2] != (x.shape[1], 1)
        or min(dilation, weight.size) < 1
    ):
        raise OpError("it needs an input of [batch, channels, length] and a weight of [channels, 1, size]")
    length, taps = x.shape[2], weight.shape[2]
    state_shape = (*x.shape[:2], (taps - 1) * dilation)
    if past is not None and past.shape != state_shape:
        raise OpError(f"the past state must have the shape {list(state_shape)}")
    history = ctx.xp.concatenate([ctx.xp.zeros(state_shape, x.dtype) if past is None else past, x], 2)
    y = sum(history[..., tap * dilation :][..., :length] * weight[..., tap] for tap in range(taps))
    y = y if bias is None else y + bias.reshape(len(weight), 1)
    return y if activation == "none" else swish(ctx.xp, y), history[..., length:]
