"""Shape, creation and indexing ops against onnxruntime at older opsets, and what they refuse."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

X = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
TEXTS = np.array([["a", "b", "c"], ["d", "", "f"]], object)
MATRIX = X[0, 0]


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Squeeze", [X], {"opset": 7}),
        ("Squeeze", [X], {"opset": 11, "axes": [-3]}),
        ("Squeeze", [X, ints()], {"opset": 13}),
        ("Unsqueeze", [X], {"opset": 7, "axes": [5, 0]}),
        ("Unsqueeze", [X], {"opset": 11, "axes": [-1, 1]}),
        ("Flatten", [X], {"opset": 7, "axis": 4}),
        ("Flatten", [X[:0]], {"opset": 11, "axis": -1}),
        ("Reshape", [X, ints(0, -1, 0)], {"opset": 7}),
        ("Split", [X], {"opset": 7, "axis": 3, "outputs": 2}),
        ("Split", [X], {"opset": 11, "axis": -1, "split": [1, 0, 3], "outputs": 3}),
        ("Split", [X, ints(2, 1)], {"opset": 13, "axis": 2, "outputs": 2}),
        ("Concat", [X, X[:, :, :0], X], {"opset": 7, "axis": 2}),
        ("Concat", [TEXTS, TEXTS], {"axis": -1}),
        ("Expand", [X, ints(3, 1, 2, 1, 1)], {"opset": 8}),
        ("Tile", [X, ints(1, 2, 0, 2)], {"opset": 7}),
        ("Transpose", [TEXTS], {"opset": 7}),
        ("Gather", [TEXTS[0], np.array(-1)], {"opset": 11}),
        ("Gather", [X, ints().reshape(0, 2)], {"opset": 7, "axis": 2}),
        ("GatherND", [X, ints(0, -1, 0, 1).reshape(2, 1, 2)], {"opset": 12, "batch_dims": 1}),
        ("GatherElements", [MATRIX, ints(3, -1).reshape(2, 1)], {"opset": 11, "axis": 1}),
        ("Scatter", [MATRIX, ints(2, 0).reshape(1, 2), -MATRIX[:1, 1:3]], {"opset": 9}),
        ("ScatterND", [MATRIX, ints(1, 1, -1).reshape(3, 1), MATRIX], {"opset": 16, "reduction": "mul"}),
        ("ScatterND", [TEXTS, ints(1).reshape(1, 1), TEXTS[:1]], {"opset": 11}),
        ("Compress", [X, np.array([False, True])], {"opset": 9, "axis": 3}),
        ("NonZero", [MATRIX % 3], {"opset": 9}),
        ("Where", [np.array([True, False, True]), TEXTS, TEXTS[::-1]], {"opset": 9}),
        ("OneHot", [ints(0, -1, 3, 2), np.array(3), ints(5, 7)], {"opset": 11, "axis": 0}),
        ("ConstantOfShape", [ints()], {"opset": 9}),
        ("Range", [np.float32(0), np.float32(0.3), np.float32(0.1)], {"opset": 11}),
        ("Range", [np.float32(0), np.float32(0.9), np.float32(0.3)], {"opset": 11}),
        ("Range", [np.array(5), np.array(1), np.array(2)], {"opset": 11}),
        ("Constant", [], {"opset": 12, "value_ints": [1, 2]}),
        ("Constant", [], {"opset": 12, "value_float": 0.0}),
        ("Constant", [], {"opset": 12, "value_strings": ["é", ""]}),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, options, device):
    assert_node_agrees(op, *inputs, device=device, **options)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Reshape", [X, ints(5, -1)], {}, "24 values cannot take the shape"),
        ("Reshape", [X, ints(4, -2)], {}, "24 values cannot take the shape"),
        ("Squeeze", [X, ints(0)], {}, "axis 0 has size 2"),
        ("Concat", [X, MATRIX], {"axis": 0}, "may differ only along axis 0"),
        ("Split", [X, ints(1, 1)], {"axis": 2, "outputs": 2}, "cannot be split"),
        ("Tile", [X, ints(2)], {}, "do not fit rank 4"),
        ("Gather", [X, ints(0, 2)], {}, r"index 2 is not in \[-2, 2\)"),
        ("GatherND", [X, ints(0, 1)], {}, r"index 1 is not in \[-1, 1\)"),
        ("GatherElements", [MATRIX, ints(-4).reshape(1, 1)], {}, "index -4"),
        ("ScatterND", [MATRIX, ints(0).reshape(1, 1), MATRIX[0]], {}, r"must have shape \[1, 4\]"),
        ("Range", [np.array(0), np.array(1), np.array(0)], {}, "delta cannot be 0"),
    ],
)
def test_what_numpy_might_let_through_is_refused(op, inputs, options, message, device):
    with pytest.raises(CkptscopeError, match=message):
        run_node(op, *inputs, device=device, **options)


@pytest.mark.parametrize("value", [0, 1])
def test_a_scalar_has_no_coordinates(value, device):
    """The standard says so, although onnxruntime gives it one."""
    assert run_node("NonZero", np.float32(value), device=device)[0].shape == (0, value)


def test_concat_passes_over_an_empty_start_of_another_width(device):
    (joined,) = run_node("Concat", np.zeros((0, 0), np.float32), MATRIX, axis=0, device=device)
    np.testing.assert_array_equal(joined, MATRIX, strict=True)
