"""The LSTM and GRU cells that are one op each."""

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


@tf_op("BlockLSTM", host=("steps",))
def block_lstm(
    ctx: OpContext,
    steps: HostArray,
    x: Array,
    cell: Array,
    h: Array,
    *weights: Array,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Array, ...]:
    """The outputs for times from `steps` on are zeros."""
    if not 0 <= steps <= len(x):
        raise OpError(f"it cannot take {steps} steps through a sequence of {len(x)}")
    outputs = tuple(ctx.xp.zeros((len(x), *cell.shape), x.dtype) for _ in range(_LSTM_OUTPUTS))
    for time in range(int(steps)):
        results = lstm_cell(
            ctx,
            x[time],
            cell,
            h,
            *weights,
            forget_bias=forget_bias,
            cell_clip=cell_clip,
            use_peephole=use_peephole,
        )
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
