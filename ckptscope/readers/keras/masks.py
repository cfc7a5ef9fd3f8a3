"""Which layers take a mask, and which hand one on. Keras works this out as it calls them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ckptscope.model.walk import in_order

Version = tuple[int, ...]
MERGES_ANY_MASK = (3, 4)
"""From here on, a merge keeps the steps that any input has, and only if all inputs have masks."""
ATTENTION_DELETES_MASKS = (3, 8)
"""`MultiHeadAttention` takes them off its inputs, so no later call sees them."""
SEQUENCES_DROP_MASKS = (3, 16)
"""Recurrent layers and `TimeDistributed` hand none on."""
_PASSING = re.compile(
    r"Activation|ActivityRegularization|\w*Dropout\w*|GaussianNoise|Dense|Identity|Softmax|\w*ReLU|ELU"
    r"|(Batch|Layer|Group|Unit)Normalization"
)
_PASSING_IN_3 = ("Normalization", "Rescaling")
_TAKING = re.compile(r"LSTM|GRU|SimpleRNN|ConvLSTM\dD|Softmax|GlobalAveragePooling1D|GroupNormalization")
RECURRENT = re.compile(r"LSTM|GRU|SimpleRNN|ConvLSTM\dD")
MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")


def passes_mask(kind: str, version: Version) -> bool:
    """That of its first input, to its first output."""
    is_passing = _PASSING.fullmatch(kind) or kind.endswith("Attention")
    return bool(is_passing) or (version >= (3,) and kind in _PASSING_IN_3)


def takes_mask(kind: str) -> bool:
    return _TAKING.fullmatch(kind) is not None


def call_order(reads: Sequence[Sequence[int]], outputs: Sequence[int], layers: Sequence[str]) -> list[int]:
    """Keras makes the calls that are furthest from the outputs first. It matters where one deletes a mask."""
    finished, seen = list[int](), set[int]()
    pending = [(at, False) for at in reversed(outputs)]
    while pending:
        at, is_done = pending.pop()
        if is_done:
            finished.append(at)
        elif at not in seen:
            seen.add(at)
            pending += [(at, True), *((each, False) for each in reversed(reads[at]))]
    depths, of_layers = dict[int, int](), dict[str, int]()
    for at in reversed(finished):
        depths[at] = of_layers[layers[at]] = max(depths.get(at, 0), of_layers.get(layers[at], 0))
        for each in reads[at]:
            depths[each] = max(depths[at] + 1, depths.get(each, 0))
    rest = (at for at in in_order(reads) if at not in depths)
    return [*sorted(depths, key=lambda at: -depths[at]), *rest]
