"""Non-maximum suppression, and pooling over regions of interest."""

import math
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import detection
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.registry import onnx_op


@onnx_op("NonMaxSuppression", since=10, cpu_only=True)
def non_max_suppression(
    ctx: OpContext,
    boxes: HostArray,
    scores: HostArray,
    max_per_class: HostArray | None = None,
    iou_threshold: HostArray | None = None,
    score_threshold: HostArray | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> HostArray:
    """A row of image, class and box for each box that is kept."""
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise OpError("it takes boxes [batch, count, 4] and scores [batch, classes, count]")
    max_boxes = 0 if max_per_class is None else scalar(max_per_class, "max_output_boxes_per_class")
    threshold = 0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    min_score = -math.inf if score_threshold is None else scalar(score_threshold, "score_threshold")
    if not 0 <= threshold <= 1:
        raise OpError(f"iou_threshold must be between 0 and 1, not {threshold}")
    if center_point_box:
        centers, halves = boxes[..., :2], np.maximum(boxes[..., 2:], 0) / 2
        boxes = np.concatenate([centers - halves, centers + halves], axis=-1)
    rows = []
    for image, by_class in enumerate(scores):
        overlaps = detection.intersection_over_union(boxes[image])
        for label, values in enumerate(by_class):
            kept, _ = detection.suppress(
                values, overlaps, max_boxes=max_boxes, threshold=threshold, min_score=min_score
            )
            rows += [(image, label, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


@onnx_op("RoiAlign", since=10, host=("rois", "batch_indices"))
def roi_align(
    ctx: OpContext,
    x: Array,
    rois: HostArray,
    batch_indices: HostArray,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", None] = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    _check_images(x)
    detection.check_regions(rois, batch_indices, len(x))
    default = "half_pixel" if ctx.opsets[""] >= 16 else "output_half_pixel"
    half_pixel = (coordinate_transformation_mode or default) == "half_pixel"
    corners = rois[:, [1, 0, 3, 2]] * spatial_scale - 0.5 * half_pixel
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if half_pixel else np.maximum(extents, 1)
    bins = output_height, output_width
    y = ctx.xp.empty((len(rois), x.shape[1], *bins), x.dtype)
    for at, image in enumerate(batch_indices.tolist()):
        y[at] = detection.align_region(
            ctx.xp,
            x[image],
            corners[at, :2],
            extents[at],
            bins,
            samples=sampling_ratio,
            maximum=mode == "max",
        )
    return y


@onnx_op("MaxRoiPool", cpu_only=True)
def max_roi_pool(
    ctx: OpContext,
    x: HostArray,
    rois: HostArray,
    *,
    pooled_shape: tuple[int, ...],
    spatial_scale: float = 1.0,
) -> HostArray:
    _check_images(x)
    detection.check_regions(rois[:, 1:], rois[:, 0], len(x))
    corners = rois[:, [2, 1, 4, 3]] * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners))
    y = np.empty((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for at, box in enumerate(corners):
        y[at] = detection.max_pool_region(x[int(rois[at, 0])], box[:2], box[2:], pooled_shape)
    return y


def _check_images(x: Array) -> None:
    if x.ndim != 4:
        raise OpError("the input must have 4 axes")
