"""The LSTM and GRU cells that are one op each."""

from typing import Any

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.activations import sigmoid
from ckptscope.runtime.registry import tf_op

_LSTM_OUTPUTS = 7


@tf_op("LSTMBlockCell")
def lstm_cell(
    ctx: OpContext,
    x: Array,
    cell: Array,
    h: Array,
    w: Array,
    wci: Array,
    wcf: Array,
    wco: Array,
    b: Array,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Array, ...]:
    xp = ctx.xp
    i, candidate, f, o = xp.split(xp.concatenate([x, h], axis=1) @ w + b, 4, axis=1)
    if ctx.node.op == "BlockLSTMV2":  # It has cuDNN's order of gates.
        candidate, f = f, candidate
    if use_peephole:
        i, f = i + cell * wci, f + cell * wcf
    i, f, candidate = sigmoid(xp, i), sigmoid(xp, f + forget_bias), xp.tanh(candidate)
    cell = candidate * i + cell * f
    if cell_clip > 0:
        cell = xp.clip(cell, -cell_clip, cell_clip)
    o, squashed = sigmoid(xp, o + cell * wco if use_peephole else o), xp.tanh(cell)
    return i, cell, f, o, candidate, squashed, squashed * o


def _check_steps(steps: HostArray, x: Array) -> None:
    if not 0 <= steps <= len(x):
        raise OpError(f"it cannot take {steps} steps through a sequence of {len(x)}")


@tf_op("BlockLSTM", host=("steps",), accepts=("forget_bias", "cell_clip", "use_peephole"))
def block_lstm(
    ctx: OpContext, steps: HostArray, x: Array, cell: Array, h: Array, *weights: Array, **attributes: Any
) -> tuple[Array, ...]:
    """The outputs for times from `steps` on are zeros."""
    _check_steps(steps, x)
    outputs = tuple(ctx.xp.zeros((len(x), *cell.shape), x.dtype) for _ in range(_LSTM_OUTPUTS))
    for time in range(int(steps)):
        results = lstm_cell(ctx, x[time], cell, h, *weights, **attributes)
        for output, result in zip(outputs, results, strict=True):
            output[time] = result
        cell, h = results[1], results[-1]
    return outputs


@tf_op("BlockLSTMV2", host=("steps",))
def block_lstm_v2(
    ctx: OpContext, steps: HostArray, *inputs: Array, cell_clip: float = 0.0, use_peephole: bool = False
) -> tuple[Array, ...]:
    return block_lstm(ctx, steps, *inputs, forget_bias=0.0, cell_clip=cell_clip, use_peephole=use_peephole)


@tf_op("GRUBlockCell")
def gru_cell(
    ctx: OpContext, x: Array, h: Array, w_gates: Array, w: Array, b_gates: Array, b: Array
) -> tuple[Array, ...]:
    xp = ctx.xp
    reset, update = xp.split(sigmoid(xp, xp.concatenate([x, h], axis=1) @ w_gates + b_gates), 2, axis=1)
    candidate = xp.tanh(xp.concatenate([x, h * reset], axis=1) @ w + b)
    return reset, update, candidate, update * (h - candidate) + candidate


@tf_op("LSTMBlockCellGrad")
def lstm_cell_grad(ctx: OpContext, *inputs: Array, use_peephole: bool) -> tuple[Array, ...]:
    """The gradients of the old cell state, the four gates' inputs, and the three peepholes."""
    _, old_cell, _, _, wci, wcf, wco, _, i, cell, f, o, candidate, squashed, d_cell, d_h = inputs
    xp = ctx.xp
    d_o = o * (1 - o) * d_h * squashed
    d_cell = (1 - squashed * squashed) * d_h * o + d_cell
    if use_peephole:
        d_cell = d_cell + d_o * wco
    d_i, d_f = i * (1 - i) * d_cell * candidate, f * (1 - f) * d_cell * old_cell
    d_candidate = (1 - candidate * candidate) * d_cell * i
    middle = (d_f, d_candidate) if ctx.node.op == "BlockLSTMGradV2" else (d_candidate, d_f)
    d_gates = xp.concatenate([d_i, *middle, d_o], axis=1)
    if not use_peephole:
        return d_cell * f, d_gates, *map(xp.zeros_like, (wci, wcf, wco))
    d_peepholes = (product.sum(axis=0) for product in (d_i * old_cell, d_f * old_cell, d_o * cell))
    return d_cell * f + d_i * wci + d_f * wcf, d_gates, *d_peepholes


@tf_op("BlockLSTMGrad", "BlockLSTMGradV2", host=("steps",))
def block_lstm_grad(
    ctx: OpContext, steps: HostArray, *inputs: Array, use_peephole: bool
) -> tuple[Array, ...]:
    """The gradients of the sequence, the first cell state and output, the weights, peepholes and bias."""
    x, first_cell, first_h, w, wci, wcf, wco, b, *gates, h, d_cells, d_hs = inputs
    _check_steps(steps, x)
    xp = ctx.xp
    d_x, d_cell, d_h = map(xp.zeros_like, (x, first_cell, first_h))
    totals = [xp.zeros_like(weights) for weights in (w, wci, wcf, wco, b)]
    for time in reversed(range(int(steps))):
        old_cell, old_h = (gates[1][time - 1], h[time - 1]) if time else (first_cell, first_h)
        saved = (x[time], old_cell, old_h, w, wci, wcf, wco, b, *(gate[time] for gate in gates))
        d_cell, d_gates, *d_peepholes = lstm_cell_grad(
            ctx, *saved, d_cell + d_cells[time], d_h + d_hs[time], use_peephole=use_peephole
        )
        d_x[time], d_h = xp.split(d_gates @ w.T, [x.shape[2]], axis=1)
        d_w = xp.concatenate([x[time], old_h], axis=1).T @ d_gates
        for total, part in zip(totals, (d_w, *d_peepholes, d_gates.sum(axis=0)), strict=True):
            total += part
    return d_x, d_cell, d_h, *totals


@tf_op("GRUBlockCellGrad")
def gru_cell_grad(ctx: OpContext, *inputs: Array) -> tuple[Array, ...]:
    """The gradients of the input, the old state, the candidate's input and the gates' inputs."""
    x, h, w_gates, w, _, _, reset, update, candidate, d_h = inputs
    xp, width = ctx.xp, x.shape[1]
    d_candidate = d_h * (1 - update) * (1 - candidate * candidate)
    d_x, d_reset_h = xp.split(d_candidate @ w.T, [width], axis=1)
    d_gates = xp.concatenate(
        [d_reset_h * h * reset * (1 - reset), d_h * (h - candidate) * update * (1 - update)], axis=1
    )
    through_gates = d_gates @ w_gates.T
    d_old = through_gates[:, width:] + d_reset_h * reset + d_h * update
    return d_x + through_gates[:, :width], d_old, d_candidate, d_gates
