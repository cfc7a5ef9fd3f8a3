"""Choosing among boxes. Every output has a fixed length, with zeros after the last that was found."""

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.kernels.detection import intersection_over_union, suppress
from ckptscope.runtime.registry import tflite_op


def _padded(values: HostArray, length: int) -> HostArray:
    whole = np.zeros((length, *values.shape[1:]), values.dtype)
    whole[: len(values)] = values
    return whole


@tflite_op("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", cpu_only=True)
def non_max_suppression(
    ctx: OpContext,
    boxes: HostArray,
    scores: HostArray,
    max_boxes: HostArray,
    threshold: HostArray,
    min_score: HostArray,
    sigma: HostArray | None = None,
) -> tuple[HostArray, ...]:
    """Unlike TensorFlow's, it drops a box whose overlap reaches the threshold, even when it is soft."""
    most, overlaps = scalar(max_boxes, "the count"), intersection_over_union(boxes)
    limit, spread = scalar(threshold, "the threshold"), 0 if sigma is None else scalar(sigma, "sigma")

    def within_limit(box: int, others: HostArray) -> HostArray:
        found = overlaps(box, others)
        return np.where(found >= limit, np.inf, found)

    lowest = scalar(min_score, "the lowest score")
    lowest = max(lowest, 0) if spread else lowest
    kept, values = suppress(scores, within_limit, max_boxes=most, threshold=1, min_score=lowest, sigma=spread)
    return _padded(kept, most), *([] if sigma is None else [_padded(values, most)]), np.array(len(kept))


@tflite_op("TFLite_Detection_PostProcess", cpu_only=True, decodes=True)
def post_process(
    ctx: OpContext,
    encodings: HostArray,
    scores: HostArray,
    anchors: HostArray,
    *,
    max_detections: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> tuple[HostArray, ...]:
    """An SSD's boxes, classes, scores and their count. A first column for the background is left out."""
    if len(encodings) != 1 or scores.shape[-1] - num_classes not in (0, 1):
        raise OpError(f"it takes one image, with scores for {num_classes} classes")
    moves = encodings[0, :, :4] / np.array([y_scale, x_scale, h_scale, w_scale], np.float32).astype(
        np.float64
    )
    centers = (moves[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (np.exp(moves[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
    boxes, scores = (
        np.hstack([centers - halves, centers + halves]),
        scores[0, :, scores.shape[-1] - num_classes :],
    )
    overlaps = intersection_over_union(boxes)
    below = float(np.nextafter(np.float32(nms_score_threshold), -np.inf))

    def best(values: HostArray, count: int) -> HostArray:
        return suppress(values, overlaps, max_boxes=count, threshold=nms_iou_threshold, min_score=below)[0]

    if use_regular_nms:
        kept = [best(column, min(detections_per_class, max_detections)) for column in scores.T]
        rows, classes = np.concatenate(kept), np.repeat(np.arange(num_classes), [*map(len, kept)])
        order = np.argsort(-scores[rows, classes], kind="stable")[:max_detections]
        rows, classes, count = rows[order], classes[order], len(order)
    else:
        rows = best(scores.max(axis=1), max_detections)
        ranked = np.argsort(-scores[rows], axis=1, kind="stable")[:, :max_classes_per_detection]
        rows, classes, count = np.repeat(rows, ranked.shape[1]), ranked.reshape(-1), len(rows)
    found = boxes[rows], classes.astype(np.float32), scores[rows, classes]
    length = max_detections * max_classes_per_detection
    return *(_padded(each, length)[None] for each in found), np.array([count], np.float32)
