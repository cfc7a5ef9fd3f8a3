"""Arithmetic and casts against onnxruntime, in the types and opsets that ONNX's node tests leave out."""

import numpy as np
import pytest
from onnx import TensorProto

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, assert_same, run_node

EDGES = np.array([-np.inf, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5, 70000, np.inf, np.nan], np.float32)
WHOLE = np.array([-7, -4, -1, 1, 2, 5, 9])


@pytest.mark.parametrize(
    "op",
    [
        "Abs",
        "Neg",
        "Ceil",
        "Floor",
        "Round",
        "Exp",
        "Log",
        "Sqrt",
        "Reciprocal",
        "Erf",
        "Atan",
        "Asinh",
        "Sign",
        "IsNaN",
        "IsInf",
    ],
)
def test_special_values(op, device):
    assert_node_agrees(op, EDGES, opset=13, device=device)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Mod", "Less", "Equal", "Max", "Min"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_of_both_signs(op, dtype, device):
    assert_node_agrees(op, WHOLE[:, None].astype(dtype), WHOLE.astype(dtype), opset=15, device=device)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Greater", "Max", "Min", "Sum", "Mean"])
@pytest.mark.parametrize("opset", [8, 13])
def test_floats_broadcast(op, opset, device):
    assert_node_agrees(op, EDGES[:, None], EDGES, opset=opset, device=device)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1])
@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_power_of_one_exponent_keeps_type_and_broadcasts(exponent, shape, device):
    assert_node_agrees("Pow", EDGES[1:-2], np.full(shape, exponent, np.float64), device=device)


def test_large_integers_divide_exactly(device):
    assert_node_agrees("Div", np.array([2**62 + 1, -(2**62) - 1]), np.array(3), device=device)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op, device):
    with pytest.raises(CkptscopeError, match="division by zero"):
        run_node(op, np.array([1, 2]), np.array([1, 0]), device=device)


@pytest.mark.parametrize("bounds", [{}, {"min": -1.0}, {"max": 0.5}, {"min": 0.0, "max": 1.0}])
def test_clip_with_attributes(bounds, device):
    assert_node_agrees("Clip", EDGES, opset=9, device=device, **bounds)


def test_clip_with_crossed_bounds_gives_the_upper_one(device):
    assert_node_agrees("Clip", EDGES, np.float32(2), np.float32(1), device=device)


@pytest.mark.parametrize(
    "x",
    [EDGES, np.array([1 / 3, 1e-9, 1e20, 123456789.0]), np.array([2**62 + 1, -3]), np.array([True, False])],
)
def test_numbers_become_text(x, device):
    assert_node_agrees("Cast", x, to=TensorProto.STRING, device=device)


@pytest.mark.parametrize(
    ("texts", "to"),
    [
        (["1.5", "-1E3", "+INF", "-inf", "NaN"], TensorProto.FLOAT),
        (["4611686018427387905", "-7", "100.5"], TensorProto.INT64),
        (["0", "1", "2"], TensorProto.BOOL),
    ],
)
def test_text_becomes_numbers(texts, to, device):
    assert_node_agrees("Cast", np.array(texts, object), to=to, device=device)


def test_text_that_is_no_number_is_an_error():
    with pytest.raises(CkptscopeError, match="'ten' is not a number"):
        run_node("Cast", np.array(["ten"], object), to=TensorProto.FLOAT)


def test_an_unknown_type_code_is_an_error():
    with pytest.raises(CkptscopeError, match="99 is not the code"):
        run_node("Cast", EDGES, to=99)


def test_floats_become_integers_by_truncation(device):
    assert_same(
        run_node("Cast", EDGES[1:-3], to=TensorProto.INT8, device=device),
        [np.int8([-2, -1, 0, 0, 0, 0, 1, 1, 2])],
    )
