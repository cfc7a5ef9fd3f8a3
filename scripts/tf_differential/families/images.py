"""Resizing, warping and rearranging images, colours, and choosing among boxes."""

import numpy as np

from scripts.tf_differential.cases import Call, cases


def _images(draw, dtype="float32", channels=None):
    return draw.array(dtype, (draw.integer(1, 2), *draw.shape(2, high=7), channels or draw.integer(1, 2)))


def _alignment(draw):
    return draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True})


@cases("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea")
def resize(draw, op):
    x = _images(draw, draw.choice("float32", "float32", "float64", "float16", "uint8", "int32"))
    options = {"align_corners": draw.flag()} if op == "ResizeArea" else _alignment(draw)
    return Call(op, x, draw.shape(2, high=12), **options)


@cases("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def resize_gradient(draw, op):
    x = _images(draw)
    gradient = draw.floats((len(x), *draw.shape(2, high=9), x.shape[3]))
    return Call(op, gradient, x.shape[1:3] if "Nearest" in op else x, **_alignment(draw))


@cases("ScaleAndTranslate", rtol=1e-4, atol=1e-4)
def scale_and_translate(draw, op):
    x, size = _images(draw, draw.choice("float32", "uint8")), draw.shape(2, high=9)
    scale = np.divide(size, x.shape[1:3], dtype="float32")
    shift = draw.floats((2,)) * draw.flag()
    kernels = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
    return Call(op, x, size, scale, shift, kernel_type=draw.choice(*kernels.split()), antialias=draw.flag())


@cases("CropAndResize")
def crop_and_resize(draw, op):
    x, size, count = _images(draw, draw.choice("float32", "uint8")), draw.shape(2), draw.integer(0, 3)
    boxes, images = draw.floats((count, 4), -0.2, 1.2), draw.ints((count,), 0, len(x) - draw.flag(0.9))
    boxes[:1] = 0, 0, 1, 1
    method, gradient = draw.choice("bilinear", "nearest"), draw.floats((count, *size, x.shape[3]))
    return (
        Call(op, x, boxes, images, size, method=method, extrapolation_value=draw.choice(0.0, 7.5)),
        Call("CropAndResizeGradImage", gradient, boxes, images, x.shape, T="float32", method=method),
    )


@cases("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", rtol=1e-4, atol=1e-4)
def projective_transform(draw, op):
    x = _images(draw)
    transforms = draw.floats((draw.choice(1, len(x)), 8)) * np.float32([1, 1, 4, 1, 1, 4, 0.02, 0.02])
    options = {
        "interpolation": draw.choice("NEAREST", "BILINEAR"),
        "fill_mode": draw.choice("CONSTANT", "REFLECT", "WRAP", "NEAREST"),
    }
    return Call(op, x, transforms, draw.shape(2, high=6), *([1.5] if op.endswith("3") else []), **options)


@cases("ImageProjectiveTransform", old=True, rtol=1e-4, atol=1e-4)
def transform_in_place(draw, op):
    return Call(
        op, *projective_transform(draw, op).inputs[:2], interpolation=draw.choice("NEAREST", "BILINEAR")
    )


@cases("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", "AdjustContrastv2")
def colors(draw, op):
    shape = (*draw.shape(3, high=3), 3)
    x = draw.choice(draw.floats(shape, 0, 1), draw.ints(shape, 0, 2, "float32") / 2, draw.floats(shape))
    amount = draw.floats((), -1, 1) if op == "AdjustHue" else draw.floats((), 0, 3)
    return Call(op, x, amount) if op.startswith("Adjust") else Call(op, x)


@cases("SpaceToDepth", "DepthToSpace")
def depth(draw, op):
    block, (batch, height, width, channels) = draw.integer(2, 3), draw.shape(4, high=2)
    space, deep = (block, 1) if op == "SpaceToDepth" else (1, block * block)
    shape = (batch, height * space, width * space + draw.flag(0.1), channels * deep)
    return Call(op, draw.array(draw.choice("float32", "int32", "float16"), shape), block_size=block)


@cases("SpaceToBatchND", "SpaceToBatch")
def batch(draw, op):
    blocks = draw.shape(draw.integer(1, 3), high=3) if op.endswith("ND") else (draw.integer(2, 3),) * 2
    rest = draw.shape(draw.integer(0, 2) if op.endswith("ND") else 1, high=2)
    x = draw.array(
        draw.choice("float32", "int32"), (draw.integer(1, 2), *draw.shape(len(blocks), 2, 3), *rest)
    )
    paddings = draw.ints((len(blocks), 2), 0, 1)
    paddings[:, 1] += -(paddings.sum(axis=1) + x.shape[1 : 1 + len(blocks)]) % blocks
    inputs, options = ([blocks], {}) if op.endswith("ND") else ([], {"block_size": blocks[0]})
    y = Call(op, x, *inputs, paddings, **options)
    crops = draw.ints(paddings.shape, 0, 1)
    return y, Call(op.replace("SpaceToBatch", "BatchToSpace"), y, *inputs, crops, **options)


@cases("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(draw, op):
    count, threshold = draw.integer(0, 12), draw.choice(0.0, 0.25, 0.5)
    boxes = draw.choice(draw.floats((count, 4)), draw.ints((count, 4), 0, 3, "float32"))
    scores = draw.choice(draw.floats((count,), 0, 1), draw.ints((count,), 0, 4, "float32") / 4)
    inputs = boxes, scores, draw.integer(0, 10)
    if op == "NonMaxSuppression":
        return Call(op, *inputs, iou_threshold=threshold)
    version = int(op[-1])
    thresholds = [threshold, draw.choice(-1.0, 0.25), draw.choice(0.0, 0.3)][: {2: 1, 5: 3}.get(version, 2)]
    return Call(op, *inputs, *thresholds, **({"pad_to_max_output_size": draw.flag()} if version > 3 else {}))


@cases("NonMaxSuppressionWithOverlaps")
def suppression_with_overlaps(draw, op):
    count = draw.integer(1, 8)
    return Call(
        op, draw.floats((count, count), 0, 1), draw.floats((count,), 0, 1), draw.integer(1, 6), 0.7, 0.2
    )


@cases("CombinedNonMaxSuppression")
def combined_suppression(draw, op):
    scores = draw.floats((draw.integer(1, 2), draw.integer(1, 8), draw.integer(1, 3)), 0, 1)
    boxes = draw.floats((*scores.shape[:2], draw.choice(1, scores.shape[2]), 4), -0.2, 1.2)
    limits = draw.integer(1, 3), draw.integer(1, 8), 0.2, 0.3
    return Call(op, boxes, scores, *limits, pad_per_class=draw.flag(), clip_boxes=draw.flag())
