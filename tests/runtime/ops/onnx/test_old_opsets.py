"""Opset 6, which onnxruntime no longer runs, against the standard's definitions."""

import numpy as np
import pytest
from onnx import helper

import ckptscope
from tests.runtime.ops.onnx.oracle import make_model

X = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("f4")
CHANNELS = np.float32([0.5, 2, 3])
ALONG = CHANNELS[:, None, None]


@pytest.mark.parametrize(
    ("op", "others", "attributes", "want"),
    [
        ("Add", [CHANNELS], {"broadcast": 1, "axis": 1}, X + ALONG),
        ("Div", [X[0, 0]], {"broadcast": 1}, X / X[0, 0]),
        ("Mul", [X[:, :, 0, 0]], {"broadcast": 1, "axis": 0}, X * X[:, :, :1, :1]),
        ("PRelu", [CHANNELS], {}, np.where(X > 0, X, X * ALONG)),
        (
            "BatchNormalization",
            [CHANNELS] * 4,
            {"is_test": 1, "epsilon": 1.0},
            (X - ALONG) / np.sqrt(ALONG + 1) * ALONG + ALONG,
        ),
        ("Dropout", [], {"is_test": 1, "ratio": 0.5}, X),
        ("ImageScaler", [], {"scale": 2.0, "bias": CHANNELS.tolist()}, 2 * X + ALONG),
    ],
)
def test_an_op_has_its_old_meaning(op, others, attributes, want, device):
    feeds = {f"x{at}": each for at, each in enumerate([X, *others])}
    model = make_model([helper.make_node(op, list(feeds), ["y"], **attributes)], feeds, ["y"], opset=6)
    np.testing.assert_allclose(
        ckptscope.Session(ckptscope.open(model), device).run("y", feeds), want, 1e-5, 1e-6
    )
