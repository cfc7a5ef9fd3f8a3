"""Channels-first layouts, which TensorFlow's CPU kernels mostly lack, against the channels-last ones."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from scripts.tf_differential.cases import Draw
from tests.runtime.graphs import run_tf_op

_draw = Draw("layouts", 0)
X, Y, FILTER = _draw.floats((2, 6, 4, 4)), _draw.floats((2, 3, 4, 8)), _draw.floats((3, 2, 4, 8))
DEPTHWISE_FILTER, GROUPED_FILTER = FILTER[..., :2], FILTER[:, :, :2]
WINDOW = {"strides": (1, 2, 1, 1), "padding": "SAME"}
POOL = {"ksize": (1, 3, 2, 1), **WINDOW}


def _first(value):
    """An image, or a tuple with a value for each of its axes, with the channels first."""
    if isinstance(value, tuple):
        return value[0], value[3], *value[1:3]
    return value.transpose(0, 3, 1, 2) if np.ndim(value) == 4 else value


@pytest.mark.parametrize(
    ("op", "inputs", "images", "options"),
    [
        ("Conv2D", [X, FILTER], [0], {**WINDOW, "dilations": (1, 1, 2, 1)}),
        ("Conv2D", [X, GROUPED_FILTER], [0], WINDOW),
        ("DepthwiseConv2dNative", [X, DEPTHWISE_FILTER], [0], {**WINDOW, "dilations": (1, 1, 2, 1)}),
        ("Conv2DBackpropInput", [X.shape, FILTER, Y], [0, 2], WINDOW),
        ("Conv2DBackpropFilter", [X, FILTER.shape, Y], [0, 2], WINDOW),
        ("DepthwiseConv2dNativeBackpropInput", [X.shape, DEPTHWISE_FILTER, Y], [0, 2], WINDOW),
        ("MaxPool", [X], [0], POOL),
        ("MaxPoolGrad", [X, Y[..., :4], Y[..., :4]], [0, 1, 2], POOL),
        ("AvgPool", [X], [0], POOL),
        ("AvgPoolGrad", [X.shape, Y[..., :4]], [0, 1], POOL),
        ("SpaceToDepth", [X], [0], {"block_size": 2}),
        ("DepthToSpace", [Y], [0], {"block_size": 2}),
    ],
)
def test_channels_first_agrees(op, inputs, images, options, device):
    (last,) = run_tf_op(op, *inputs, **options)
    inputs = [_first(value) if at in images else value for at, value in enumerate(inputs)]
    options = {name: _first(value) for name, value in options.items()}
    (first,) = run_tf_op(op, *inputs, data_format="NCHW", device=device, **options)
    np.testing.assert_allclose(first, last if op.endswith("Filter") else _first(last), atol=1e-4)


@pytest.mark.parametrize("kernel", [FILTER, GROUPED_FILTER])
def test_gradients_are_the_adjoints_of_a_dilated_convolution(kernel, device):
    options = {**WINDOW, "dilations": (1, 2, 3, 1), "device": device}
    (y,) = run_tf_op("Conv2D", X, kernel, **options)
    (of_x,) = run_tf_op("Conv2DBackpropInputV2", X, kernel, Y, **options)
    (of_kernel,) = run_tf_op("Conv2DBackpropFilterV2", X, kernel, Y, **options)
    np.testing.assert_allclose([(of_x * X).sum(), (of_kernel * kernel).sum()], (y * Y).sum(), rtol=1e-4)


def test_statistics_of_a_large_batch_stay_accurate():
    x, ones = np.full((64, 64, 64, 2), 0.1, np.float32), np.ones(2, np.float32)
    _, mean = run_tf_op("FusedBatchNorm", x, ones, ones, ones[:0], ones[:0], outputs=2)
    np.testing.assert_allclose(mean, 0.1, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Conv2D", [X[..., :3], FILTER], WINDOW, "has 3 channels, but the filter takes 4"),
        ("Conv2D", [X, FILTER], {**WINDOW, "strides": (2, 1, 1, 1)}, "along the batch"),
        ("Conv2D", [X, FILTER], {**WINDOW, "data_format": "NCHW_VECT_C"}, "not supported"),
        ("Conv2DBackpropInput", [(2, 9, 4, 4), FILTER, Y], WINDOW, "the gradient must be"),
        ("AvgPoolGrad", [X.shape, Y[:1, ..., :4]], POOL, "expected the pooled shape"),
        ("ReluGrad", [X, X[:1]], {}, "the same shape"),
    ],
)
def test_mismatch_is_an_error(op, inputs, options, message):
    with pytest.raises(CkptscopeError, match=message):
        run_tf_op(op, *inputs, **options)
