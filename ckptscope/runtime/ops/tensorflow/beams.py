"""The last step of a beam search."""

import numpy as np

from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.indexing import gather
from ckptscope.runtime.registry import tf_op


@tf_op("GatherTree", "Addons>GatherTree", cpu_only=True)
def gather_tree(
    ctx: OpContext, tokens: HostArray, parents: HostArray, lengths: HostArray, end: HostArray
) -> HostArray:
    """Each beam's tokens, traced back through its parents. The axes are time, batch and beam."""
    traced = np.full_like(tokens, end)
    for batch, length in enumerate(lengths.tolist()):
        beams = np.arange(tokens.shape[2])
        for time in reversed(range(min(length, len(tokens)))):
            traced[time, batch] = gather(np, tokens[time, batch], beams)
            beams = parents[time, batch, beams]
    return np.where(np.logical_or.accumulate(traced == end), end, traced)
