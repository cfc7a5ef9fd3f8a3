"""Recurrent layers: the cells, and running one over a padded batch of sequences."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray

Map: TypeAlias = Callable[[Array], Array]
State: TypeAlias = tuple[Array, ...]
"""What one step hands to the next, each [batch, hidden]. The first is the step's output."""
Cell: TypeAlias = Callable[[Array, State], State]
"""From one step's projected input, [batch, gates * hidden], and the state before it, to the state after."""


def unroll(
    xp: ArrayModule, cell: Cell, inputs: Array, state: State, lengths: HostArray | None, *, reverse: bool
) -> tuple[Array, State]:
    """Each step's output and the last state. `inputs` is [steps, batch, ...].

    Past a sequence's length its outputs are zero, and so is the last state of an empty one.
    """
    steps = len(inputs)
    outputs = xp.zeros((steps, *state[0].shape), state[0].dtype)
    if lengths is None:
        lengths = np.full(inputs.shape[1], steps)
    shortest, longest = lengths.min(initial=steps), lengths.max(initial=0)
    ends = xp.asarray(lengths[:, None])
    for step in reversed(range(longest)) if reverse else range(longest):
        after = cell(inputs[step], state)
        if step < shortest:
            outputs[step], state = after[0], after
        else:
            outputs[step] = xp.where(ends > step, after[0], 0)
            state = tuple(xp.where(ends > step, new, old) for new, old in zip(after, state, strict=True))
    return outputs, state if shortest else tuple(xp.where(ends > 0, part, 0) for part in state)


def simple_cell(recur: Map, activate: Map) -> Cell:
    return lambda x, state: (activate(x + recur(state[0])),)


def gru_cell(weights: Array, bias: Array, activations: Sequence[Map], *, reset_after: bool) -> Cell:
    """`weights` is [3 * hidden, hidden]: update, reset, candidate. `bias` is that of the last of these."""
    gate, activate_candidate = activations
    size = weights.shape[1]
    of_gates, of_candidate = weights[: 2 * size].T, weights[2 * size :].T

    def cell(x: Array, state: State) -> State:
        (h,) = state
        gates = gate(x[:, : 2 * size] + h @ of_gates)
        update, reset = gates[:, :size], gates[:, size:]
        recurrent = reset * (h @ of_candidate + bias) if reset_after else (reset * h) @ of_candidate + bias
        return ((1 - update) * activate_candidate(x[:, 2 * size :] + recurrent) + update * h,)

    return cell


def lstm_cell(recur: Map, peepholes: Array | None, activations: Sequence[Map], *, coupled: bool) -> Cell:
    """Gates come as input, output, forget, candidate, and `peepholes` as the first three of those."""
    gate, activate_candidate, activate_output = activations

    def cell(x: Array, state: State) -> State:
        h, c = state
        size, sums = h.shape[1], x + recur(h)
        if peepholes is None:
            gates = gate(sums[:, : 3 * size])
            input_gate, output_gate, forget_gate = (
                gates[:, :size],
                gates[:, size : 2 * size],
                gates[:, 2 * size :],
            )
        else:
            input_gate = gate(sums[:, :size] + peepholes[:size] * c)
            forget_gate = gate(sums[:, 2 * size : 3 * size] + peepholes[2 * size :] * c)
        c = (1 - input_gate if coupled else forget_gate) * c + input_gate * activate_candidate(
            sums[:, 3 * size :]
        )
        if peepholes is not None:  # This one looks at the new cell.
            output_gate = gate(sums[:, size : 2 * size] + peepholes[size : 2 * size] * c)
        return output_gate * activate_output(c), c

    return cell
