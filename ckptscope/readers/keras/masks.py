"""Which layers take a mask, and which hand one on. Keras works this out as it calls them."""

from __future__ import annotations

import re

_PASSING = re.compile(
    r"Activation|ActivityRegularization|\w*Dropout\w*|GaussianNoise|Dense|Identity|Softmax|\w*ReLU|ELU"
    r"|(Batch|Layer|Group|Unit)Normalization"
)
_PASSING_IN_3 = ("Normalization", "Rescaling")
_TAKING = re.compile(r"LSTM|GRU|SimpleRNN|ConvLSTM\dD|Softmax|GlobalAveragePooling1D|GroupNormalization")
RECURRENT = re.compile(r"LSTM|GRU|SimpleRNN|ConvLSTM\dD")
MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")


def passes_mask(kind: str, version: int) -> bool:
    """That of its first input, to its first output."""
    is_passing = _PASSING.fullmatch(kind) or kind.endswith("Attention")
    return bool(is_passing) or (version >= 3 and kind in _PASSING_IN_3)


def takes_mask(kind: str) -> bool:
    return _TAKING.fullmatch(kind) is not None
