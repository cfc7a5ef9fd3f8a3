"""Non-maximum suppression."""

import math

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.kernels.detection import intersection_over_union, suppress
from ckptscope.runtime.registry import tf_op


@tf_op("NonMaxSuppression", cpu_only=True)
def non_max_suppression_v1(
    ctx: OpContext, boxes: HostArray, scores: HostArray, max_boxes: HostArray, *, iou_threshold: float = 0.5
) -> HostArray:
    return non_max_suppression(ctx, boxes, scores, max_boxes, np.array(iou_threshold))[0]


@tf_op("NonMaxSuppressionV2", "NonMaxSuppressionV3", cpu_only=True, ignore=("T_threshold",))
@tf_op("NonMaxSuppressionV4", "NonMaxSuppressionV5", cpu_only=True, ignore=("T_threshold",))
def non_max_suppression(
    ctx: OpContext,
    boxes: HostArray,
    scores: HostArray,
    max_boxes: HostArray,
    iou_threshold: HostArray,
    score_threshold: HostArray | None = None,
    soft_nms_sigma: HostArray | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[HostArray, ...]:
    """The indices, then their scores if the op takes a sigma, then their count."""
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise OpError("it takes boxes [count, 4] and scores [count]")
    limit = scalar(max_boxes, "max_output_size")
    sigma = 0 if soft_nms_sigma is None else scalar(soft_nms_sigma, "soft_nms_sigma")
    if limit < 0 or sigma < 0:
        raise OpError("max_output_size and soft_nms_sigma cannot be negative")
    kept, kept_scores = suppress(
        scores,
        intersection_over_union(boxes),
        max_boxes=limit,
        threshold=_fraction(iou_threshold),
        min_score=-math.inf if score_threshold is None else scalar(score_threshold, "score_threshold"),
        sigma=sigma,
    )
    margin = (0, limit - len(kept) if pad_to_max_output_size else 0)
    indices, count = np.pad(kept, margin).astype(np.int32), np.array(len(kept), np.int32)
    return (indices, count) if soft_nms_sigma is None else (indices, np.pad(kept_scores, margin), count)


@tf_op("NonMaxSuppressionWithOverlaps", cpu_only=True)
def non_max_suppression_with_overlaps(
    ctx: OpContext,
    overlaps: HostArray,
    scores: HostArray,
    max_boxes: HostArray,
    threshold: HostArray,
    min_score: HostArray,
) -> HostArray:
    if scores.ndim != 1 or overlaps.shape != (len(scores), len(scores)):
        raise OpError("it takes overlaps [count, count] and scores [count]")
    kept, _ = suppress(
        scores,
        lambda box, others: overlaps[others, box],
        max_boxes=scalar(max_boxes, "max_output_size"),
        threshold=scalar(threshold, "overlap_threshold"),
        min_score=scalar(min_score, "score_threshold"),
    )
    return kept.astype(np.int32)


@tf_op("CombinedNonMaxSuppression", cpu_only=True)
def combined_non_max_suppression(
    ctx: OpContext,
    boxes: HostArray,
    scores: HostArray,
    max_per_class: HostArray,
    max_total: HostArray,
    iou_threshold: HostArray,
    score_threshold: HostArray,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[HostArray, ...]:
    """For each image, the best boxes of all classes, their scores and classes, and how many there are."""
    if scores.ndim != 3 or boxes.shape not in ((*scores.shape, 4), (*scores.shape[:2], 1, 4)):
        raise OpError("it takes boxes [batch, count, classes or 1, 4] and scores [batch, count, classes]")
    max_boxes, size = scalar(max_per_class, "max_output_size_per_class"), scalar(max_total, "max_total_size")
    if min(max_boxes, size) < 1:
        raise OpError("both limits on the number of boxes must be positive")
    threshold, min_score = _fraction(iou_threshold), scalar(score_threshold, "score_threshold")
    size = min(size, max_boxes * scores.shape[2]) if pad_per_class else size
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    table, counts = np.zeros((len(scores), size, 6), np.float32), np.zeros(len(scores), np.int32)
    for image in range(len(scores)):
        rows = []
        for label in range(scores.shape[2]):
            own, values = boxes[image, :, label], scores[image, :, label]
            kept, _ = suppress(
                values,
                intersection_over_union(own),
                max_boxes=max_boxes,
                threshold=threshold,
                min_score=min_score,
            )
            rows += [(*own[box], values[box], label) for box in kept]
        rows = sorted(rows, key=lambda row: -row[4])[:size]
        counts[image] = len(rows)
        table[image, : len(rows)] = np.reshape(rows, (-1, 6))
    return (
        np.clip(table[..., :4], 0, 1) if clip_boxes else table[..., :4],
        table[..., 4],
        table[..., 5],
        counts,
    )


def _fraction(iou_threshold: HostArray) -> float:
    if not 0 <= (threshold := scalar(iou_threshold, "iou_threshold")) <= 1:
        raise OpError(f"iou_threshold must be between 0 and 1, not {threshold}")
    return threshold
