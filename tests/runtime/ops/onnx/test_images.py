"""Resizing, sampling and detection with seeded random attributes, against onnxruntime."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from scripts.tf_differential.cases import Draw
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

SEEDS = range(25)
_SCALES = (0.3, 0.5, 0.6, 0.75, 1.5, 2, 2.5, 3)
_NOTHING = np.zeros(0, np.float32)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, seed, device):
    draw = Draw(mode, seed)
    opset, x = draw.choice(11, 13, 18, 19), draw.floats((2, 2, *draw.shape(2, 4, 9)))
    extra = {11: ["tf_half_pixel_for_nn"] * (mode == "nearest"), 19: ["half_pixel_symmetric"]}.get(opset, [])
    transformation = draw.choice(
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", *extra
    )
    options = {"coordinate_transformation_mode": transformation, "extrapolation_value": 7.0}
    if mode == "nearest":
        options["nearest_mode"] = draw.choice("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        options["antialias"] = draw.integer(0, 1) if opset >= 18 else None
    if mode == "cubic":
        options |= {"cubic_coeff_a": draw.choice(-0.5, -0.75), "exclude_outside": draw.integer(0, 1)}
    roi = np.float32([0, 0, *draw.floats((2,), -0.1, 0.4), 1, 1, *draw.floats((2,), 0.6, 1.1)])
    if draw.flag():
        target = [np.float32([1, 1, draw.choice(*_SCALES), draw.choice(*_SCALES)])]
    else:  # onnxruntime does not crop an axis that keeps its length.
        sizes = [draw.choice(*(n for n in range(1, 15) if n != length)) for length in x.shape[2:]]
        target = [_NOTHING if opset == 11 else None, np.int64([2, 2, *sizes])]
    assert_node_agrees("Resize", x, roi, *target, opset=opset, mode=mode, device=device, **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("op", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
def test_old_resize(op, opset, seed, device):
    draw = Draw(op, seed)
    x, choices = draw.floats((1, 2, *draw.shape(2, 4, 7))), _SCALES if op == "Resize" else _SCALES[4:]
    scales = [1.0, 1.0, float(draw.choice(*choices)), float(draw.choice(*choices))]
    inputs, options = ([], {"scales": scales}) if opset == 7 else ([np.float32(scales)], {})
    assert_node_agrees(
        op, x, *inputs, opset=opset, mode=draw.choice("nearest", "linear"), device=device, **options
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_integers(mode, dtype, device):
    x = Draw(mode, 0).array(dtype, (1, 2, 4, 5))
    assert_node_agrees("Resize", x, None, np.float32([1, 1, 2, 4]), mode=mode, device=device)


@pytest.mark.parametrize(
    ("scales", "sizes", "message"),
    [
        ([1, 2], [2, 2], "either scales or sizes"),
        ([2], None, "with 2 values"),
        ([1, 0], None, "must be positive"),
    ],
)
def test_bad_resize_is_an_error(scales, sizes, message):
    with pytest.raises(CkptscopeError, match=message):
        run_node("Resize", np.ones((2, 2), np.float32), None, np.float32(scales), sizes and np.int64(sizes))


@pytest.mark.parametrize("seed", SEEDS)
def test_grid_sample(seed, device):
    draw = Draw("GridSample", seed)
    opset, rank = draw.choice((16, 2), (20, 2), (20, 3))
    mode = draw.choice("nearest", "linear", *["cubic"] * (rank == 2))
    assert_node_agrees(
        "GridSample",
        draw.floats((2, 2, *draw.shape(rank, 2, 5))),
        draw.floats((2, *draw.shape(rank), rank), -3.5, 3.5),
        opset=opset,
        mode=f"bi{mode}" if opset == 16 and mode != "nearest" else mode,
        padding_mode=draw.choice("zeros", "border", "reflection"),
        align_corners=draw.integer(0, 1),
        device=device,
    )


@pytest.mark.parametrize("seed", range(6))
def test_deformable_conv(seed, device):
    draw = Draw("DeformConv", seed)
    group, offset_group = draw.shape(2, high=2)
    x, w = draw.floats((2, 4, 5, 6)), draw.floats((2, 4 // group, 2, 3))
    offset, mask = draw.floats((2, offset_group * 12, 3, 3)), draw.floats((2, offset_group * 6, 3, 3))
    options = {
        "group": group,
        "offset_group": offset_group,
        "strides": [2, 1],
        "dilations": [1, 2],
        "pads": [1, 0, 0, 1],
    }
    assert_node_agrees(
        "DeformConv", x, w, offset, draw.floats((2,)), mask, opset=22, device=device, **options
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_roi_align(seed, device):
    draw = Draw("RoiAlign", seed)
    opset, corners = draw.choice(10, 16), draw.floats((3, 2), -3, 8)
    assert_node_agrees(
        "RoiAlign",
        draw.floats((2, 2, 7, 9)),
        np.hstack([corners, corners + draw.floats((3, 2), 0, 9)]),
        draw.ints((3,), 0, 1, "int64"),
        opset=opset,
        coordinate_transformation_mode=draw.choice(None, "output_half_pixel") if opset == 16 else None,
        mode=draw.choice("avg", "max"),
        output_height=draw.integer(1, 3),
        output_width=draw.integer(1, 3),
        sampling_ratio=draw.integer(0, 2),
        spatial_scale=draw.choice(1.0, 0.5),
        device=device,
    )


def test_region_of_an_image_outside_the_batch_is_an_error():
    with pytest.raises(CkptscopeError, match="outside the batch of 1"):
        run_node("RoiAlign", np.ones((1, 1, 2, 2), np.float32), np.float32([[0, 0, 1, 1]]), np.int64([-1]))


@pytest.mark.parametrize("seed", range(6))
def test_max_roi_pool(seed):
    draw = Draw("MaxRoiPool", seed)
    corners = draw.floats((4, 2), -3, 8)
    rois = np.hstack([draw.ints((4, 1), 0, 1, "float32"), corners, corners + draw.floats((4, 2), 0, 9)])
    options = {"pooled_shape": draw.shape(2), "spatial_scale": draw.choice(1.0, 0.5)}
    assert_node_agrees("MaxRoiPool", draw.floats((2, 2, 7, 9)), rois, opset=11, **options)


@pytest.mark.parametrize("seed", range(12))
def test_non_max_suppression(seed, device):
    draw = Draw("NonMaxSuppression", seed)
    boxes, scores = draw.ints((2, 20, 4), 0, 5, "float32"), draw.ints((2, 3, 20), 0, 8, "float32") / 8
    limits = (
        np.int64([draw.integer(0, 9)]),
        np.float32([draw.choice(0, 0.25, 0.5)]),
        draw.choice(None, np.float32([0.5])),
    )
    options = {"opset": draw.choice(10, 11), "center_point_box": draw.integer(0, 1)}
    assert_node_agrees("NonMaxSuppression", boxes, scores, *limits, device=device, **options)


def test_bytes_that_are_no_image_are_an_error():
    with pytest.raises(CkptscopeError, match="not a whole image"):
        run_node("ImageDecoder", np.frombuffer(b"%!PS-Adobe-3.0 EPSF-3.0\n", np.uint8))
