"""Activations and normalizations at the opsets that ONNX's node tests leave out, against onnxruntime."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from scripts.tf_differential.cases import Draw
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

X = Draw("x", 0).floats((2, 4, 3, 5), -6, 6)


def _vectors(count, shape=(4,)):
    return list(Draw("vectors", 0).floats((count, *shape), 0.5, 2))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "axis"), [(7, None), (7, 0), (11, -2), (11, 3), (13, None), (13, 1)])
def test_softmax_follows_its_opset(op, opset, axis, device):
    assert_node_agrees(op, X, opset=opset, axis=axis, device=device)


@pytest.mark.parametrize(
    "op", ["Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "Softplus", "Softsign", "Tanh"]
)
@pytest.mark.parametrize(
    "x", [np.float32([-1e4, -90, -1, 0, 1, 90, 1e4, np.nan]), np.float32(-0.5), X.astype("f2")]
)
def test_activation_of_extremes_scalars_and_halves(op, x, device):
    assert_node_agrees(op, x, opset=7, device=device, rtol=2e-3 if x.itemsize == 2 else 1e-5)


@pytest.mark.parametrize(("opset", "spatial"), [(7, 0), (7, 1), (9, None), (14, None), (15, None)])
def test_batch_norm(opset, spatial, device):
    parameters = _vectors(4, X.shape[1:] if spatial == 0 else (4,))
    assert_node_agrees(
        "BatchNormalization", X, *parameters, opset=opset, spatial=spatial, epsilon=0.1, device=device
    )


@pytest.mark.parametrize(("opset", "outputs", "mode"), [(9, 5, None), (15, 3, 1)])
def test_batch_norm_in_training(opset, outputs, mode, device):
    options = {"opset": opset, "outputs": outputs, "training_mode": mode, "momentum": 0.7}
    assert_node_agrees("BatchNormalization", X, *_vectors(4), device=device, **options)


def test_batch_norm_does_not_broadcast_a_short_vector():
    with pytest.raises(CkptscopeError, match="the mean must be a vector"):
        run_node("BatchNormalization", X, *_vectors(2), *_vectors(2, (1,)))


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("InstanceNormalization", _vectors(2), {"opset": 7}),
        ("GroupNormalization", _vectors(2), {"num_groups": 2}),
        ("LayerNormalization", _vectors(2, (3, 5)), {"axis": 2, "outputs": 3}),
        ("RMSNormalization", _vectors(1, (5,)), {"opset": 23}),
        ("MeanVarianceNormalization", [], {"opset": 9}),
        ("LpNormalization", [], {"p": 1, "axis": 1}),
        ("LRN", [], {"opset": 7, "size": 3, "alpha": 0.5}),
        ("LRN", [], {"size": 11, "alpha": 0.5, "beta": 0.5}),
        ("Dropout", [], {"opset": 7, "ratio": 0.3}),
        ("PRelu", _vectors(1, (4, 1, 1)), {"opset": 7}),
    ],
)
def test_agrees(op, inputs, options, device):
    assert_node_agrees(op, X, *inputs, device=device, **options)


def test_group_norm_before_opset_21_scales_whole_groups():
    scale, bias = _vectors(2, (2,))
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    (y,) = run_node("GroupNormalization", X, scale, bias, opset=18, num_groups=2)
    np.testing.assert_allclose(y, (normal * scale[:, None] + bias[:, None]).reshape(X.shape), atol=1e-5)


def test_layer_norm_of_values_far_from_zero(device):
    (y,) = run_node("LayerNormalization", np.float32([[9999, 10001]]), np.float32([1, 1]), device=device)
    np.testing.assert_allclose(y, [[-1, 1]], rtol=1e-4)


def test_label_out_of_range_is_an_error(device):
    with pytest.raises(CkptscopeError, match="-1"):
        run_node("SoftmaxCrossEntropyLoss", X[:, :, 0, 0], np.int64([0, -1]), device=device)
