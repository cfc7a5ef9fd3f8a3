"""The CTC loss and decoders. Logits are `[time, batch, classes]`, and labels a sparse matrix."""

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import ctc
from ckptscope.runtime.kernels.activations import log_softmax
from ckptscope.runtime.ops.tensorflow.sparse import from_rows
from ckptscope.runtime.registry import tf_op

_LABEL_DTYPE = np.dtype(np.int64)


@tf_op("CTCGreedyDecoder", cpu_only=True)
def greedy_decoder(
    ctx: OpContext,
    logits: HostArray,
    lengths: HostArray,
    *,
    merge_repeated: bool = False,
    blank_index: int = -1,
) -> tuple[HostArray, ...]:
    sequences, classes = _sequences(logits, lengths), logits.shape[2]
    if not -classes <= blank_index < classes:
        raise OpError(f"blank_index {blank_index} is out of range for {classes} classes")
    paths = [sequence.argmax(axis=1).tolist() for sequence in sequences]
    paths = [ctc.without_repeats(path) if merge_repeated else path for path in paths]
    rows = [[label for label in path if label != blank_index % classes] for path in paths]
    costs = [-sequence.max(axis=1).sum() for sequence in sequences]
    return *from_rows(rows, _LABEL_DTYPE), np.array(costs, logits.dtype).reshape(-1, 1)


@tf_op("CTCBeamSearchDecoder", cpu_only=True)
def beam_search_decoder(
    ctx: OpContext,
    logits: HostArray,
    lengths: HostArray,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> tuple[HostArray, ...]:
    """The indices of every path, then their values, their shapes, and their log probabilities."""
    beams = [
        ctc.beam_search(_logs(sequence), beam_width)[:top_paths] for sequence in _sequences(logits, lengths)
    ]
    if any(len(beam) < top_paths for beam in beams):
        raise OpError(f"the beam holds fewer than the {top_paths} paths that are asked for")
    decode = ctc.without_repeats if merge_repeated else list
    paths = [from_rows([decode(beam[rank][0]) for beam in beams], _LABEL_DTYPE) for rank in range(top_paths)]
    scores = np.array([[score for _, score in beam] for beam in beams], logits.dtype).reshape(-1, top_paths)
    return *(path[part] for part in range(3) for path in paths), scores


@tf_op("CTCLoss", cpu_only=True)
def loss(
    ctx: OpContext,
    logits: HostArray,
    label_indices: HostArray,
    label_values: HostArray,
    lengths: HostArray,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[HostArray, HostArray]:
    sequences, blank = _sequences(logits, lengths), logits.shape[2] - 1
    rows = label_indices[:, 0]
    if ((rows < 0) | (rows >= len(sequences))).any() or (label_values < 0).any():
        raise OpError("a label is negative, or belongs to no sequence of the batch")
    losses, gradient = np.zeros(len(sequences), logits.dtype), np.zeros_like(logits)
    for at, sequence in enumerate(sequences):
        labels = label_values[rows == at].tolist()
        if 0 < len(sequence) < len(labels) and not ignore_longer_outputs_than_inputs:
            raise OpError(f"sequence {at} has {len(labels)} labels, but only {len(sequence)} steps")
        if len(sequence) < max(1, len(labels)):
            continue
        labels = ctc.without_repeats(labels) if preprocess_collapse_repeated else labels
        while labels and labels[-1] >= blank:  # Labels may be padded with blanks.
            labels.pop()
        if max(labels, default=0) >= blank:
            raise OpError(f"labels must be less than {blank}, which is the blank")
        result = ctc.ctc_loss(_logs(sequence), labels, blank, merge_repeated=ctc_merge_repeated)
        losses[at], gradient[: len(sequence), at] = result
    return losses, gradient


def _sequences(logits: HostArray, lengths: HostArray) -> list[HostArray]:
    if (
        logits.ndim != 3
        or lengths.shape != logits.shape[1:2]
        or ((lengths < 0) | (lengths > len(logits))).any()
    ):
        raise OpError(
            "it takes logits [time, batch, classes], and for each sequence a length within that time"
        )
    return [logits[:length, at] for at, length in enumerate(lengths.tolist())]


def _logs(sequence: HostArray) -> HostArray:
    return log_softmax(np, sequence.astype(np.float64), axes=(1,))
