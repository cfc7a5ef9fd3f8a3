"""Convolution and pooling with seeded random attributes, against onnxruntime."""

import tracemalloc

import numpy as np
import pytest

from ckptscope import CkptscopeError
from ckptscope.runtime.kernels import convolution
from ckptscope.runtime.kernels.windows import WindowDim
from scripts.tf_differential.cases import Draw
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

SEEDS = range(40)


def _window(draw, *, dilate, skips=True):
    """Lengths of up to three axes, and the attributes of a window that fits them."""
    rank = draw.integer(1, 3)
    size, strides = draw.shape(rank), draw.shape(rank)
    auto_pad = draw.choice(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    # onnxruntime's SAME takes no account of dilation, and its fast pooling cannot skip cells.
    same = auto_pad in ("SAME_UPPER", "SAME_LOWER")
    dilations = draw.shape(rank, high=2) if dilate and not same else None
    strides = tuple(map(min, strides, size)) if same and not skips else strides
    pads = None if auto_pad else [draw.integer(0, n - 1) for n in size * 2]
    lengths = [(n - 1) * d + draw.integer(1, 6) for n, d in zip(size, dilations or (1,) * rank, strict=True)]
    names = "kernel_shape", "strides", "dilations", "pads", "auto_pad"
    return lengths, dict(zip(names, (size, strides, dilations, pads, auto_pad), strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed, device):
    draw = Draw("Conv", seed)
    lengths, options = _window(draw, dilate=True)
    batch, group, depth, outputs = draw.shape(4, high=3)
    x, w = (
        draw.floats((batch, group * depth, *lengths)),
        draw.floats((group * outputs, depth, *options["kernel_shape"])),
    )
    bias = draw.choice(None, draw.floats((len(w),)))
    assert_node_agrees(
        "Conv", x, w, bias, opset=draw.choice(7, 11, 22), group=group, device=device, atol=1e-4, **options
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed, device):
    draw = Draw("ConvTranspose", seed)
    lengths, options = _window(draw, dilate=True)
    batch, group, depth, outputs = draw.shape(4, high=2)
    x, w = (
        draw.floats((batch, group * depth, *lengths)),
        draw.floats((group * depth, outputs, *options["kernel_shape"])),
    )
    if options["pads"] and draw.flag(0.4):
        options["pads"] = None
        full = run_node("ConvTranspose", x, w, group=group, **options)[0].shape[2:]
        options["output_shape"] = [n - draw.integer(0, k - 1) for n, k in zip(full, w.shape[2:], strict=True)]
    elif options["pads"]:
        options["output_padding"] = [draw.integer(0, stride - 1) for stride in options["strides"]]
    inputs = x, w, draw.floats((group * outputs,))
    assert_node_agrees(
        "ConvTranspose",
        *inputs,
        opset=draw.choice(7, 11, 22),
        group=group,
        device=device,
        atol=1e-4,
        **options,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool_with_indices_and_ties(seed, device):
    draw = Draw("MaxPool", seed)
    opset = draw.choice(8, 10, 12, 22)
    lengths, options = _window(draw, dilate=opset >= 10, skips=False)
    x = draw.ints((2, 2, *lengths), -9, -5, draw.choice("float32", "int8") if opset >= 12 else "float32")
    options |= {"ceil_mode": draw.integer(0, 1) if opset >= 10 else None, "storage_order": draw.integer(0, 1)}
    assert_node_agrees("MaxPool", x, opset=opset, outputs=2, device=device, **options)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["AveragePool", "LpPool"])
def test_summing_pool(op, seed, device):
    draw = Draw(op, seed)
    opset = draw.choice(7, 11, 19, 22)
    lengths, options = _window(draw, dilate=opset >= 19, skips=op == "LpPool")
    options |= {"p": draw.integer(1, 3)} if op == "LpPool" else {"count_include_pad": draw.integer(0, 1)}
    options["ceil_mode"] = draw.integer(0, 1) if opset >= (19 if op == "LpPool" else 10) else None
    if options["ceil_mode"] and options.get("count_include_pad"):
        options["dilations"] = None  # The three together are refused, as one of ONNX's node cases shows.
    assert_node_agrees(op, draw.floats((2, 2, *lengths)), opset=opset, device=device, **options)


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("lengths", [(9,), (6, 7), (3, 4, 5)])
def test_depthwise_conv_of_many_channels(lengths, pad, device):
    draw, rank = Draw("depthwise", 0), len(lengths)
    inputs = draw.floats((2, 40, *lengths)), draw.floats((40, 1, *[3] * rank)), draw.floats((40,))
    assert_node_agrees("Conv", *inputs, group=40, pads=[pad] * 2 * rank, device=device)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_long_window(op, device):
    x = Draw(op, 0).floats((1, 2, 60, 3))
    assert_node_agrees(
        op, x, kernel_shape=[40, 2], strides=[7, 1], pads=[5, 0, 3, 1], ceil_mode=1, device=device
    )


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pool(op, device):
    assert_node_agrees(op, Draw(op, 0).floats((2, 3, 4, 5)), opset=11, device=device)


def test_same_padding_covers_a_dilated_window():
    x, w = np.float32([[[1, 2, 3, 4]]]), np.ones((1, 1, 3), np.float32)
    assert run_node("Conv", x, w, dilations=[2], auto_pad="SAME_UPPER")[0].tolist() == [[[4, 6, 4, 6]]]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("budget", [1, 4000, 30000])
def test_result_does_not_depend_on_blocks_or_layout(budget, groups, channels_last, monkeypatch):
    draw = Draw("blocks", 0)
    x, w = draw.floats((5, 4, 9, 8)), draw.floats((8, 4 // groups, 3, 3))
    window = (WindowDim(3, before=1, after=1),) * 2
    whole = convolution.convolve(np, x, w, window, groups=groups)
    monkeypatch.setattr(convolution, "_HOST_BLOCK_NBYTES", budget)
    parts = convolution.convolve(np, x, w, window, groups=groups, channels_last=channels_last)
    np.testing.assert_allclose(parts, whole, atol=1e-4)


@pytest.mark.parametrize("shape", [(16, 8, 64, 64), (1, 8, 256, 256)])
def test_patches_of_a_large_input_never_exist_all_at_once(shape):
    x, w = np.ones(shape, np.float32), np.ones((1, 8, 7, 7), np.float32)
    tracemalloc.start()
    try:
        convolution.convolve(np, x, w, (WindowDim(7, before=3, after=3),) * 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 49 * x.nbytes / 5


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(1, 3, 5), (2, 4, 2)], {}, "has 3 channels, but the weights take 4"),
        ([(1, 3, 5), (2, 3, 2), (1,)], {}, "one value for each channel"),
        ([(1, 4, 5), (3, 2, 2)], {"group": 2}, "cannot be split into 2 groups"),
        ([(1, 3, 5), (2, 3, 2)], {"kernel_shape": [3]}, "do not suit a window"),
        ([(1, 3, 5), (2, 3, 2)], {"strides": [0]}, "must be positive"),
        ([(1, 3, 5), (2, 3, 2)], {"pads": [1]}, "pads must have 2 values"),
        ([(1, 3, 5), (2, 3, 6)], {}, "larger than the padded input"),
        ([(1, 3, 5), (2, 3, 2)], {"auto_pad": "SAME"}, "not supported"),
    ],
)
def test_bad_conv_is_an_error(shapes, options, message):
    with pytest.raises(CkptscopeError, match=message):
        run_node("Conv", *(np.ones(shape, np.float32) for shape in shapes), **options)
