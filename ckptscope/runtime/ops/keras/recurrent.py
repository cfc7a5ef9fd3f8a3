"""Recurrent layers.

An LSTM's gates are input, forget, candidate and output, and a GRU's update, reset and candidate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import linalg, recurrent
from ckptscope.runtime.kernels.recurrent import Cell, Map, State
from ckptscope.runtime.ops.keras.activations import activate, known_activations
from ckptscope.runtime.ops.keras.convolution import convolve
from ckptscope.runtime.ops.keras.core import as_float
from ckptscope.runtime.ops.keras.shaping import Format, in_all_ranks
from ckptscope.runtime.registry import keras_op

_MERGES: dict[str, Callable[..., Array]] = {
    "concat": lambda xp, a, b: xp.concatenate([a, b], -1),
    "sum": lambda xp, a, b: a + b,
    "mul": lambda xp, a, b: a * b,
    "ave": lambda xp, a, b: (a + b) / 2,
}


def _lstm_cell(recur: Map, gate: Map, squash: Map) -> Cell:
    def cell(x: Array, state: State) -> State:
        total, size = x + recur(state[0]), state[0].shape[-1]
        keep, forget, candidate, show = (total[..., at * size : (at + 1) * size] for at in range(4))
        c = gate(forget) * state[1] + gate(keep) * squash(candidate)
        return gate(show) * squash(c), c

    return cell


@keras_op(
    "LSTM",
    "GRU",
    "SimpleRNN",
    *in_all_ranks("ConvLSTM{}D"),
    ignore=("units", "use_bias", "implementation", "filters", "kernel_size", "return_state"),
    check=known_activations,
)
def recurrent_layer(
    ctx: OpContext,
    x: Array,
    initial_state: Any = None,
    mask: Array | None = None,
    *,
    kernel: Array,
    recurrent_kernel: Array,
    bias: Array | None = None,
    activation: str | None = "tanh",
    recurrent_activation: str | None = "hard_sigmoid of Keras 2",
    reset_after: bool = False,
    return_sequences: bool = False,
    go_backwards: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    strides: Any = 1,
    padding: Literal["valid", "same"] = "valid",
    dilation_rate: Any = 1,
    data_format: Format = None,
) -> tuple[Array, ...]:
    """The outputs, and the last state. Going backwards, the outputs are in that order too."""
    xp, op, is_first = ctx.xp, ctx.node.op, data_format == "channels_first"
    squash, gate = (partial(activate, ctx, name=each) for each in (activation, recurrent_activation))
    x = as_float(x if time_major else x.swapaxes(0, 1))
    if op.startswith("Conv"):
        frames = xp.moveaxis(x, 2, -1) if is_first else x
        y = convolve(ctx, frames.reshape(-1, *frames.shape[2:]), kernel, strides, padding, dilation_rate)
        steps = y.reshape(*x.shape[:2], *y.shape[1:])
        cell = _lstm_cell(lambda h: convolve(ctx, h, recurrent_kernel, 1, "same", 1), gate, squash)
    else:
        steps = linalg.matmul(xp, x, kernel)
        if op == "GRU":
            late = bias[1] if bias is not None and bias.ndim == 2 else xp.zeros(kernel.shape[1], x.dtype)
            split = 2 * len(recurrent_kernel)
            steps[..., :split] += late[:split]
            cell = recurrent.gru_cell(
                recurrent_kernel.T, late[split:], (gate, squash), reset_after=reset_after
            )
        elif op == "LSTM":
            cell = _lstm_cell(lambda h: h @ recurrent_kernel, gate, squash)
        else:
            cell = recurrent.simple_cell(lambda h: h @ recurrent_kernel, squash)
    steps = steps if bias is None else steps + (bias[0] if bias.ndim == 2 else bias)
    blank = xp.zeros((*steps.shape[1:-1], recurrent_kernel.shape[-2]), steps.dtype)
    state: State = (blank,) * (1 + ("LSTM" in op))
    if initial_state is not None:
        given = initial_state if isinstance(initial_state, tuple) else (initial_state,)
        state = tuple(xp.moveaxis(each, 1, -1) if is_first else each for each in given)
    if mask is not None:
        mask = (mask if time_major else mask.swapaxes(0, 1)).reshape(
            *steps.shape[:2], *[1] * (steps.ndim - 2)
        )
    outputs, state = _unroll(ctx, cell, steps, state, mask, go_backwards, zero_output_for_mask)
    if is_first:
        outputs, state = xp.moveaxis(outputs, -1, 2), tuple(xp.moveaxis(each, -1, 1) for each in state)
    return (outputs if time_major else outputs.swapaxes(0, 1)) if return_sequences else outputs[-1], *state


def _unroll(
    ctx: OpContext, cell: Cell, steps: Array, state: State, mask: Array | None, backwards: bool, zeroes: bool
) -> tuple[Array, State]:
    """At a masked step the state stays, and the output is zero or the one before."""
    if not len(steps):
        raise OpError("its sequences are empty")
    xp, outputs = ctx.xp, [ctx.xp.zeros_like(state[0])]
    for at in range(len(steps))[:: -1 if backwards else 1]:
        after = cell(steps[at], state)
        if mask is None:
            outputs.append((state := after)[0])
        else:
            outputs.append(xp.where(mask[at], after[0], outputs[0 if zeroes else -1]))
            state = tuple(xp.where(mask[at], new, old) for new, old in zip(after, state, strict=True))
    return xp.stack(outputs[1:]), state


@keras_op("Bidirectional")
def bidirectional(
    ctx: OpContext,
    x: tuple[Array, ...],
    *,
    merge_mode: Literal["concat", "sum", "mul", "ave", None],
    return_sequences: bool,
    time_major: bool,
) -> tuple[Array, ...]:
    forward, backward, *states = x
    backward = ctx.xp.flip(backward, 0 if time_major else 1) if return_sequences else backward
    return *([_MERGES[merge_mode](ctx.xp, forward, backward)] if merge_mode else [forward, backward]), *states
