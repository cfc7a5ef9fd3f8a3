"""Matrix products, attention and recurrent layers."""

import math
from functools import partial
from typing import Any

from ckptscope.model import Family
from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, attention, linalg, recurrent
from ckptscope.runtime.kernels.recurrent import Cell, State
from ckptscope.runtime.registry import aten_op


@aten_op("linear", streamed=("weight",))
def linear(ctx: OpContext, x: Array, weight: Array, bias: Array | None = None) -> Array:
    y = linalg.matmul(ctx.xp, x, weight.T)
    return y if bias is None else y + bias


@aten_op("matmul", "mm", "bmm", "mv", "dot")
def matmul(ctx: OpContext, x: Array, **second: Array) -> Array:
    (other,) = second.values()
    return linalg.matmul(ctx.xp, x, other)


@aten_op("addmm", "baddbmm", "addmv")
def add_product(ctx: OpContext, x: Array, *, beta: float = 1, alpha: float = 1, **factors: Array) -> Array:
    first, second = factors.values()
    y = linalg.matmul(ctx.xp, first, second)
    y = y if alpha == 1 else y * alpha
    return y + (x if beta == 1 else x * beta) if beta else y


@aten_op("outer")
def outer(ctx: OpContext, x: Array, vec2: Array) -> Array:
    return x[:, None] * vec2


@aten_op("einsum", ignore=("path",))
def einsum(ctx: OpContext, equation: str, tensors: tuple[Array, ...]) -> Array:
    return linalg.einsum(ctx.xp, equation, tensors)


@aten_op("tensordot")
def tensordot(ctx: OpContext, x: Array, other: Array, dims_self: Any, dims_other: Any) -> Array:
    return ctx.xp.tensordot(x, other, (dims_self, dims_other))


@aten_op("bilinear")
def bilinear(ctx: OpContext, input1: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    y = linalg.einsum(ctx.xp, "...i,oij,...j->...o", [input1, weight, input2])
    return y if bias is None else y + bias


@aten_op("scaled_dot_product_attention", ignore=("enable_gqa",))
def scaled_attention(
    ctx: OpContext,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """A query that may see no key gives zeros."""
    if dropout_p:
        raise OpError("it drops values at random; call `model.eval()` before exporting, or feed its output")
    xp, is_grouped = ctx.xp, query.ndim == key.ndim == 4 and 1 < key.shape[1] < query.shape[1]
    product = partial(attention.grouped_product if is_grouped else linalg.matmul, xp)
    scores = product(query * (query.shape[-1] ** -0.5 if scale is None else scale), key.swapaxes(-1, -2))
    ctx.stage("scores", Family.MATMUL, scores)
    for mask in (attn_mask, xp.tri(*scores.shape[-2:], dtype=bool) if is_causal else None):
        if mask is not None:
            scores = xp.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
    shares = activations.softmax(xp, scores, axes=(scores.ndim - 1,))
    if attn_mask is not None:
        shares = xp.where((scores == -math.inf).all(axis=-1, keepdims=True), 0, shares)
    return product(ctx.stage("softmax", Family.SOFTMAX, shares, "scores"), value)


def _cell(ctx: OpContext, weight: Array, bias: Array | None, projection: Array | None = None) -> Cell:
    """An LSTM's gates are input, forget, candidate and output, and a GRU's reset, update and candidate."""
    xp, op, sigmoid = ctx.xp, ctx.node.op, partial(activations.sigmoid, ctx.xp)

    def cell(x: Array, state: State) -> State:
        own = linear(ctx, state[0], weight, bias)
        if op.startswith("lstm"):
            keep, forget, candidate, show = xp.split(x + own, 4, -1)
            c = sigmoid(forget) * state[1] + sigmoid(keep) * xp.tanh(candidate)
            h = sigmoid(show) * xp.tanh(c)
            return h if projection is None else linear(ctx, h, projection), c
        if op.startswith("gru"):
            size = state[0].shape[-1]
            reset, update = xp.split(sigmoid(x[:, : 2 * size] + own[:, : 2 * size]), 2, -1)
            return (
                (1 - update) * xp.tanh(x[:, 2 * size :] + reset * own[:, 2 * size :]) + update * state[0],
            )
        return (xp.tanh(x + own) if "tanh" in op else activations.relu(xp, x + own),)

    return cell


@aten_op("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
def step(
    ctx: OpContext, x: Array, hx: Any, w_ih: Array, w_hh: Array, b_ih: Array = None, b_hh: Array = None
) -> State:
    return _cell(ctx, w_hh, b_hh)(linear(ctx, x, w_ih, b_ih), hx if isinstance(hx, tuple) else (hx,))


@aten_op("lstm", "gru", "rnn_tanh", "rnn_relu")
def layers(
    ctx: OpContext,
    x: Array,
    hx: Any,
    params: tuple[Array, ...],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    """Each direction of each layer has two weights, perhaps two biases, and perhaps a projection."""
    if train and dropout and num_layers > 1:
        raise OpError("it drops values at random; call `model.eval()` before exporting, or feed its output")
    xp, directions, first = ctx.xp, 1 + bidirectional, hx if isinstance(hx, tuple) else (hx,)
    x, count, lasts = x.swapaxes(0, 1) if batch_first else x, len(params) // (num_layers * directions), []
    for layer in range(num_layers):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            own = params[at * count : (at + 1) * count]
            b_ih, b_hh = own[2:4] if has_biases else (None, None)
            cell, state = (
                _cell(ctx, own[1], b_hh, own[-1] if count % 2 else None),
                tuple(each[at] for each in first),
            )
            y, last = recurrent.unroll(
                xp, cell, linear(ctx, x, own[0], b_ih), state, None, reverse=bool(at % directions)
            )
            outputs.append(y)
            lasts.append(last)
        x = xp.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(xp.stack, zip(*lasts, strict=True))
