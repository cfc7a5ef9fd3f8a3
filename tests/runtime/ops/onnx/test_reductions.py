"""Reductions, sorting and matrix products against onnxruntime, with random axes and at older opsets."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def _values(rng, dtype=np.float32, shape=None):
    return rng.integers(1, 4, rng.integers(1, 4, rng.integers(1, 4)) if shape is None else shape).astype(
        dtype
    )


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("opset", [7, 11, 13, 18])
def test_reduction(name, opset, device):
    rng = np.random.default_rng(opset)
    for dtype in (np.float32, np.float32, np.float32, np.int32):
        x = _values(rng, dtype if "Log" not in name else np.float32) * (1 if "Log" in name else -1)
        axes = rng.permutation(x.ndim)[: rng.integers(0, x.ndim + 1)] - x.ndim * (opset >= 11)
        options = {"opset": opset, "device": device, "keepdims": int(rng.integers(2))}
        if opset >= (13 if name == "Sum" else 18):
            assert_node_agrees(f"Reduce{name}", x, axes, noop_with_empty_axes=int(rng.integers(2)), **options)
        else:
            assert_node_agrees(f"Reduce{name}", x, axes=list(axes) or None, **options)


def test_a_scalar_may_be_reduced_along_its_last_axis(device):
    assert_node_agrees("ReduceSumSquare", np.float32(3), np.array([-1]), device=device)


def test_a_long_mean_over_an_outer_axis_keeps_its_digits():
    (mean,) = run_node("ReduceMean", np.full((500_000, 2), 0.1, np.float32), np.array([0]))
    np.testing.assert_allclose(mean, 0.1, rtol=1e-6)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("opset", "last"), [(7, None), (12, 0), (12, 1)])
def test_ties_in_arg_extremes(op, opset, last, device):
    x = _values(np.random.default_rng(0), shape=(4, 6))
    assert_node_agrees(op, x, axis=1, keepdims=0, select_last_index=last, opset=opset, device=device)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_arg_extremes_pass_over_nan_unless_it_is_first(op, last, device):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [3, 1, np.nan]])
    assert_node_agrees(op, x, axis=-1, select_last_index=last, device=device)


@pytest.mark.parametrize("k", [1, 5])
def test_ties_in_top_k_go_to_the_earlier(k, device):
    x = _values(np.random.default_rng(0), shape=(9, 2, 40))
    assert_node_agrees("TopK", x, k=k, opset=9, outputs=2, device=device)
    assert_node_agrees("TopK", x, np.array([k]), axis=0, opset=10, outputs=2, device=device)
    assert_node_agrees("TopK", x, np.array([k]), largest=0, opset=11, outputs=2, device=device)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(axis, is_sorted, device):
    x = np.array([list("baba"), list("abab"), list("baba")], object)
    assert_node_agrees("Unique", x, axis=axis, sorted=is_sorted, outputs=4, device=device)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 4, 3), (3, 5)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 2, 0), (0, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_mat_mul(left, right, dtype, device):
    rng = np.random.default_rng(0)
    assert_node_agrees(
        "MatMul", _values(rng, dtype, left), _values(rng, dtype, right), opset=9, device=device
    )


@pytest.mark.parametrize("bias", [(), (4,), (2, 1), (2, 4)])
def test_gemm(bias, device):
    rng = np.random.default_rng(0)
    a, b, c = (_values(rng, shape=shape) for shape in ((3, 2), (4, 3), bias))
    assert_node_agrees("Gemm", a, b, c, alpha=0.5, beta=-2.0, transA=1, transB=1, opset=7, device=device)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], "cannot be multiplied"),
        ("Gemm", [(1, 3), (3, 5), (2, 5)], "C does not broadcast"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(op, shapes, message, device):
    with pytest.raises(CkptscopeError, match=message):
        run_node(op, *(np.ones(shape, np.float32) for shape in shapes), device=device)
