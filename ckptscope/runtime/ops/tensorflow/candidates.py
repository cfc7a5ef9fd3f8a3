"""Sampling the classes that a sampled softmax or a noise-contrastive loss compares with the true ones."""

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.ops.tensorflow.random import node_generator
from ckptscope.runtime.registry import tf_op


@tf_op("UniformCandidateSampler", "LogUniformCandidateSampler", cpu_only=True, ignore=("num_true",))
def sample(
    ctx: OpContext,
    true_classes: HostArray,
    *,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int = 0,
    seed2: int = 0,
) -> tuple[HostArray, ...]:
    """The classes, and how often each true class and each of them was expected to be drawn."""
    if unique and num_sampled > range_max:
        raise OpError(f"there are no {num_sampled} different classes among {range_max}")
    rng, is_log = node_generator(ctx, seed, seed2), ctx.node.op.startswith("Log")

    def draw(count: int) -> HostArray:
        shares = rng.random(count)
        classes = np.expm1(shares * np.log1p(range_max)) if is_log else shares * range_max
        return np.asarray(classes.astype(np.int64) % range_max)

    drawn = draw(num_sampled)
    tries = num_sampled
    if unique:
        while len(firsts := np.unique(drawn, return_index=True)[1]) < num_sampled:
            drawn = np.concatenate([drawn, draw(len(drawn))])
        firsts = np.sort(firsts)[:num_sampled]
        drawn, tries = drawn[firsts], int(firsts[-1]) + 1

    def expected(classes: HostArray) -> HostArray:
        probability = np.full(classes.shape, 1 / range_max)
        if is_log:
            probability = np.log1p(1 / (classes + 1)) / np.log1p(range_max)
        counts = probability * tries if tries == num_sampled else -np.expm1(tries * np.log1p(-probability))
        return np.asarray(counts, np.float32)

    return drawn, expected(true_classes), expected(drawn)


@tf_op("ComputeAccidentalHits", cpu_only=True, ignore=("num_true", "seed", "seed2"))
def accidental_hits(ctx: OpContext, true_classes: HostArray, sampled: HostArray) -> tuple[HostArray, ...]:
    """For each true class that was also sampled: its example, its place among those, and a mask value."""
    places = {label: at for at, label in enumerate(sampled.tolist())}
    hits = [
        (row, places[label])
        for row, labels in enumerate(true_classes.tolist())
        for label in labels
        if label in places
    ]
    rows, columns = np.array(hits, np.int64).reshape(-1, 2).T
    return rows.astype(np.int32), columns, np.full(len(hits), np.finfo(np.float32).min, np.float32)
