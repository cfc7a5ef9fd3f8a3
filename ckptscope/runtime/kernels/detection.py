"""Choosing among boxes, and pooling over regions of interest. Boxes are on the host."""

import math
from collections.abc import Callable

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.kernels.resizing import LINEAR, Stencil, filter_stencil, resample

Overlaps = Callable[[int, HostArray], HostArray]
"""How much one box overlaps each of some others, all given by index."""

_MAX_SAMPLES = 1 << 16
"""Along one side of a region. More would come only from a box that is far larger than any image."""


def intersection_over_union(boxes: HostArray) -> Overlaps:
    """For `[count, 4]` boxes, each given by two opposite corners."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(axis=1)

    def overlaps(box: int, others: HostArray) -> HostArray:
        sides = np.maximum(np.minimum(high[box], high[others]) - np.maximum(low[box], low[others]), 0)
        shared = sides[:, 0] * sides[:, 1]
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return overlaps


def suppress(
    scores: HostArray,
    overlaps: Overlaps,
    *,
    max_boxes: int,
    threshold: float,
    min_score: float,
    sigma: float = 0,
) -> tuple[HostArray, HostArray]:
    """Non-maximum suppression: the indices and scores of the boxes kept, the best first.

    With a positive `sigma` it is soft: overlap lowers a box's score, and `threshold` has no effect.
    """
    kept: list[int] = []
    kept_scores = []
    left = np.flatnonzero(scores > min_score)
    scores = scores[left]
    while left.size and len(kept) < max_boxes:
        best = scores.argmax()
        kept.append(left[best])
        kept_scores.append(scores[best])
        overlap = overlaps(left[best], left)
        if sigma > 0:
            scores = scores * np.exp(-0.5 / sigma * overlap * overlap)
        stays = scores > min_score if sigma > 0 else ~(overlap > threshold)
        stays[best] = False
        left, scores = left[stays], scores[stays]
    return np.array(kept, np.int64), np.array(kept_scores, scores.dtype)


def check_regions(boxes: HostArray, images: HostArray, batch: int) -> None:
    if boxes.shape != (images.size, 4) or images.ndim != 1:
        raise OpError("it takes boxes of four numbers each, and an image's index for each box")
    if ((images < 0) | (images >= batch)).any():
        raise OpError(f"a box refers to an image outside the batch of {batch}")
    if not np.isfinite(boxes).all():
        raise OpError("a box has a coordinate that is not finite")


def align_region(
    xp: ArrayModule,
    image: Array,
    start: HostArray,
    extent: HostArray,
    bins: tuple[int, int],
    *,
    samples: int,
    maximum: bool,
) -> Array:
    """RoiAlign of `[channels, height, width]`, with `samples` points along a bin, or else one a cell."""
    rows, columns = (
        _bin_stencil(start[axis], extent[axis], bins[axis], samples, image.shape[1 + axis]) for axis in (0, 1)
    )
    count = rows[0].shape[1] * columns[0].shape[1] // 4
    if not count:
        return xp.zeros((len(image), *bins), image.dtype)
    # Cutting the region out first keeps the cost independent of the image's size.
    top, left = rows[0].min(), columns[0].min()
    image = image[:, top : rows[0].max() + 1, left : columns[0].max() + 1]
    rows, columns = (rows[0] - top, rows[1]), (columns[0] - left, columns[1])
    if not maximum:
        return resample(xp, image, {1: Stencil(*rows), 2: Stencil(*columns)}) / count
    # The standard's maximum is over the four weighted terms of each point, not over their sum.
    cells = image[:, xp.asarray(rows[0][:, :, None, None]), xp.asarray(columns[0])]
    return (cells * xp.asarray(np.multiply.outer(rows[1], columns[1]).astype(image.dtype))).max(axis=(2, 4))


def _bin_stencil(
    start: float, extent: float, bins: int, samples: int, length: int
) -> tuple[HostArray, HostArray]:
    """Indices and weights `[bins, 2 * samples]`. A point more than a cell outside the image counts as 0."""
    step = extent / bins
    samples = samples if samples > 0 else max(0, math.ceil(step))
    if bins * samples > _MAX_SAMPLES:
        raise OpError(f"a region would need {bins * samples:,} samples along one side")
    dtype = np.asarray(start).dtype
    within = (np.arange(samples, dtype=dtype) + 0.5) * step / samples
    points = ((start + np.arange(bins, dtype=dtype) * step)[:, None] + within).ravel()
    indices, weights = filter_stencil(np.clip(points, 0, length - 1), length, LINEAR)
    weights = weights * ((points >= -1) & (points <= length))[:, None]
    return indices.reshape(bins, 2 * samples), weights.reshape(bins, 2 * samples)


def max_pool_region(image: HostArray, first: HostArray, last: HostArray, bins: tuple[int, ...]) -> HostArray:
    """The maxima of `[channels, height, width]` in bins between two cells. An empty bin gives 0."""
    spans = []
    for axis, count in enumerate(bins):
        extent = np.float32(max(last[axis] - first[axis] + 1, 1))
        edges = np.arange(count + 1, dtype=np.float32) * (extent / count)
        bounds = np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], axis=1) + first[axis]
        spans.append(np.clip(bounds, 0, image.shape[1 + axis]).astype(int).tolist())
    y = np.zeros((len(image), *bins), image.dtype)
    for row, (top, bottom) in enumerate(spans[0]):
        for column, (left, right) in enumerate(spans[1]):
            if bottom > top and right > left:
                y[:, row, column] = image[:, top:bottom, left:right].max(axis=(1, 2))
    return y
