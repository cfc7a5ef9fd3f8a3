"""Fused recurrent layers. Their state is an input, which is zero unless it is fed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, fixed_point
from ckptscope.runtime.kernels.fixed_point import Multiplier, halved, rescale, saturated
from ckptscope.runtime.kernels.recurrent import Cell, State, unroll
from ckptscope.runtime.ops.tflite.codes import Activation, activated, grid_in, grid_out, is_coded
from ckptscope.runtime.ops.tflite.products import by_rows, real_product
from ckptscope.runtime.registry import tflite_op

_KERNELS, _RECURRENT, _PEEPHOLES, _BIASES, _PROJECTION, _HIDDEN, _CELL, _NORMS = 1, 5, 9, 12, 16, 18, 19, 20
"""Where each kind of an LSTM's inputs begins. Gates come as input, forget, candidate, output."""
_INPUT_COUNT = 24
_GATE_POINT = 12


def _over_time(
    ctx: OpContext, cell: Cell, x: Array, state: State, *, time_major: bool, reverse: bool = False
) -> Array:
    """An input with two axes is a single step."""
    steps = x[None] if x.ndim == 2 else x if time_major else x.swapaxes(0, 1)
    shape = steps.shape[1], -1
    if any(len(part) != shape[0] for part in state if part.ndim == 2):
        if any(part.any() for part in state) and not is_coded(ctx):
            raise OpError("its state has another batch size than its input")
        state = tuple(ctx.xp.repeat(part[:1], shape[0], 0) for part in state)
    y, _ = unroll(ctx.xp, cell, steps, tuple(part.reshape(shape) for part in state), None, reverse=reverse)
    return y[0] if x.ndim == 2 else y if time_major else y.swapaxes(0, 1)


def _products(ctx: OpContext, inputs: Sequence[Array], asymmetric: bool) -> Callable[[Array, int], Array]:
    """From values and the position of their weights."""
    return lambda x, at: real_product(ctx, by_rows(ctx.xp), x, inputs[at], at, asymmetric=asymmetric)


@tflite_op("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def lstm(
    ctx: OpContext,
    *given: Array,
    fused_activation_function: Activation = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    kernel_type: Literal["FULL"] = "FULL",
    diagonal_recurrent_tensors: Literal[False] = False,
    hidden_scale: float = 0.0,
    hidden_zero_point: int = 0,
) -> Array:
    inputs = [*given, *[None] * (_INPUT_COUNT - len(given))]
    if inputs[_CELL] is None:
        raise OpError("it has no tensors for its state")
    time_major = time_major or ctx.node.op == "LSTM"
    if is_coded(ctx):
        inputs, ctx.xp = ctx.host(inputs), np
        cell = _integer_lstm(ctx, inputs, cell_clip, np.float32(hidden_scale), int(hidden_zero_point))
        state = grid_in(ctx, _HIDDEN).steps(inputs[_HIDDEN]), inputs[_CELL].astype(np.int64)
        steps = _over_time(ctx, cell, grid_in(ctx).steps(inputs[0]), state, time_major=time_major)
        return (steps + grid_in(ctx, _HIDDEN).zero).astype(inputs[0].dtype)
    product = _products(ctx, inputs, asymmetric_quantize_inputs)
    cell = _float_lstm(
        ctx, inputs, product, range(_INPUT_COUNT), fused_activation_function, cell_clip, proj_clip
    )
    return _over_time(ctx, cell, inputs[0], (inputs[_HIDDEN], inputs[_CELL]), time_major=time_major)


@tflite_op("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    ctx: OpContext,
    *given: Array,
    fused_activation_function: Activation = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    merge_outputs: bool = False,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
) -> tuple[Array, ...]:
    """It takes the sequence, 17 weights for each direction, two states for each, and an auxiliary part."""
    if any(each is not None and each.size for each in given[39:]):
        raise OpError("an auxiliary input is not supported")
    inputs, outputs = [*given[:39], None], []
    for direction in (0, 1):
        first, hidden = 1 + 17 * direction, 35 + 2 * direction
        places = [0, *range(first, first + 17), hidden, hidden + 1, *[39] * 4]
        product = _products(ctx, inputs, asymmetric_quantize_inputs)
        cell = _float_lstm(ctx, inputs, product, places, fused_activation_function, cell_clip, proj_clip)
        state = inputs[hidden], inputs[hidden + 1]
        outputs.append(
            _over_time(ctx, cell, inputs[0], state, time_major=time_major, reverse=bool(direction))
        )
    return (ctx.xp.concatenate(outputs, -1),) if merge_outputs else tuple(outputs)


def _float_lstm(
    ctx: OpContext,
    inputs: Sequence[Array],
    product: Callable[[Array, int], Array],
    places: Sequence[int],
    activation: str,
    cell_clip: float,
    projection_clip: float,
) -> Cell:
    """`places` has the position among the node's inputs of each of those of a single LSTM."""
    own = [None if inputs[at] is None or not inputs[at].size else inputs[at] for at in places]
    activate, sigmoid = partial(activated, ctx, activation=activation), partial(activations.sigmoid, ctx.xp)

    def gate(number: int, x: Array, h: Array, c: Array) -> Array:
        total = product(x, places[_KERNELS + number]) + product(h, places[_RECURRENT + number])
        if number != 2 and own[at := _PEEPHOLES + min(number, 2)] is not None:
            total = total + c * ctx.real(places[at], own[at])
        if own[_NORMS + number] is not None:
            centered = total - total.mean(axis=1, keepdims=True)
            variance = (centered * centered).mean(axis=1, keepdims=True)
            total = centered / ctx.xp.sqrt(variance + 1e-8) * own[_NORMS + number]
        return total + own[_BIASES + number]

    def cell(x: Array, state: State) -> State:
        h, c = state
        forget = sigmoid(gate(1, x, h, c))
        keep = 1 - forget if own[_KERNELS] is None else sigmoid(gate(0, x, h, c))
        c = forget * c + keep * activate(gate(2, x, h, c))
        c = c.clip(-cell_clip, cell_clip) if cell_clip > 0 else c
        h = sigmoid(gate(3, x, h, c)) * activate(c)
        if own[_PROJECTION] is not None:
            h = product(h, places[_PROJECTION]) + (
                0 if own[_PROJECTION + 1] is None else own[_PROJECTION + 1]
            )
            h = h.clip(-projection_clip, projection_clip) if projection_clip > 0 else h
        return h, c

    return cell


def _integer_lstm(
    ctx: OpContext, inputs: Sequence[Array], clip: float, hidden_scale: Array, hidden_zero: int
) -> Cell:
    """Gates and the cell have 16 bits. The input and the hidden state come as steps from zero."""
    extras = (*range(_PEEPHOLES, _BIASES), _PROJECTION, *range(_NORMS, _INPUT_COUNT))
    if any(inputs[at] is not None for at in extras) or grid_in(ctx).is_wide or not hidden_scale:
        raise OpError(
            "in integers, only an 8-bit LSTM without peepholes, projection or layer norm is supported"
        )
    power, zero = round(float(np.log2(grid_in(ctx, _CELL).scale))), grid_in(ctx, _HIDDEN).zero
    most = min(int(np.float32(clip) / grid_in(ctx, _CELL).scales), 32767) if clip > 0 else 32768
    to_hidden = Multiplier.of(np.float32(2.0**-30 / np.float64(hidden_scale)))

    def part(values: HostArray, source: int, at: int, bias: Array) -> Array:
        factor = grid_in(ctx, at).scales * grid_in(ctx, source).scales * (1 << _GATE_POINT)
        sums = values.astype(np.float64) @ inputs[at].T.astype(np.float64)
        return rescale(sums.astype(np.int64) + bias, Multiplier.of(factor))

    def gate(number: int, x: HostArray, h: HostArray) -> HostArray:
        total = saturated(part(x, 0, _KERNELS + number, inputs[_BIASES + number]), 16)
        total = saturated(total + part(h, _HIDDEN, _RECURRENT + number, 0), 16)
        return (fixed_point.tanh if number == 2 else fixed_point.sigmoid)(total, 15 - _GATE_POINT, 16)

    def cell(x: Array, state: State) -> State:
        h, c = state
        forget = gate(1, x, h)
        keep = 32767 - forget if inputs[_KERNELS] is None else gate(0, x, h)
        c = saturated(halved(forget * c, 15) + halved(keep * gate(2, x, h), 30 + power), 16).clip(-most, most)
        hidden = rescale(gate(3, x, h) * fixed_point.tanh(c, 15 + power, 16), to_hidden)
        return saturated(hidden + hidden_zero, 8) - zero, c

    return cell


@tflite_op("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN")
def rnn(
    ctx: OpContext,
    *inputs: Array,
    fused_activation_function: Activation = "NONE",
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    x, _, _, bias, hidden = inputs
    product = _products(ctx, inputs, asymmetric_quantize_inputs)

    def cell(x: Array, state: State) -> State:
        return (activated(ctx, bias + product(x, 1) + product(state[0], 2), fused_activation_function),)

    return _over_time(ctx, cell, x, (hidden,), time_major=time_major)


@tflite_op("SVDF")
def svdf(
    ctx: OpContext,
    x: Array,
    features: Array,
    taps: Array,
    bias: Array | None,
    memory: Array,
    *,
    rank: int,
    fused_activation_function: Activation = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    """Each filter takes one feature of the input, and weighs its last values. `rank` of them make a unit."""
    xp, past = ctx.xp, memory.reshape(len(x), *taps.shape)[..., 1:]
    if is_coded(ctx):
        ours, kept = grid_in(ctx), grid_in(ctx, 4)
        sums = (ours.steps(x).astype(np.float64) @ features.T.astype(np.float64)).astype(np.int64)
        newest = kept.codes(
            rescale(sums, Multiplier.of(ours.scales * grid_in(ctx, 1).scales / kept.scales).on(xp))
        )
        weighed = kept.steps(xp.concatenate([past, newest[..., None]], -1)) * taps
    else:
        newest = _products(ctx, [x, features], asymmetric_quantize_inputs)(x, 1)
        weighed = xp.concatenate([past, newest[..., None]], -1) * ctx.real(2, taps)
    y = weighed.reshape(len(x), len(taps) // rank, -1).sum(axis=-1) + (0 if bias is None else bias)
    if not is_coded(ctx):
        return activated(ctx, y, fused_activation_function)
    factor = grid_in(ctx, 4).scales * grid_in(ctx, 2).scales / grid_out(ctx).scales
    return grid_out(ctx).codes(rescale(y, Multiplier.of(factor).on(xp)))
