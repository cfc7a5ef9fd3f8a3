import math
import pickle

import ml_dtypes
import numpy as np
import pytest

from ckptscope.analysis.scan.scanner import TASK_SIZE, Scanner
from ckptscope.analysis.stats.distance import DistanceReducer
from ckptscope.model import Tensor


def distance(a, b, jobs=1, **tolerance):
    reducer = pickle.loads(pickle.dumps(DistanceReducer(**tolerance)))
    return Scanner(jobs).reduce(reducer, Tensor.from_array("a", a), Tensor.from_array("b", b))


@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e300, 5e-324])
def test_figures_are_right_at_any_magnitude(scale):
    found = distance(np.array([3.0, 4.0]) * scale, np.array([4.0, 3.0]) * scale)
    assert found.max_abs == pytest.approx(scale, rel=1e-12, abs=0)
    assert (found.rel_l2, found.cosine) == pytest.approx((math.sqrt(2) / 5, 24 / 25))


def test_opposite_extremes_do_not_overflow_the_ratios():
    found = distance([1.7e308], [-1.7e308])
    assert (found.max_abs, found.rel_l2, found.cosine) == (math.inf, 2.0, -1.0)


def test_many_blocks_give_numpys_figures_whatever_the_jobs():
    a, b = np.random.default_rng(0).random((2, TASK_SIZE + 5), np.float32)
    found, apart = distance(a, b, jobs=2), b.astype(float) - a
    assert found == distance(a, b)
    assert (found.max_abs, found.largest_at) == (abs(apart).max(), abs(apart).argmax())
    assert found.rel_l2 == pytest.approx(np.linalg.norm(apart) / np.linalg.norm(a.astype(float)), rel=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "apart"),
    [
        (np.int64(2**62), np.int64(2**62 + 1), 1),
        (np.int64(-(2**63)), np.int64(2**63 - 1), 2.0**64),
        (np.uint64(2**63), np.int64(2**63 - 1), 1),
        (np.int64(2**53 + 1), np.float64(2**53), 1),
        (np.uint8(0), np.uint8(255), 255),
        (np.int64(-1), np.float32(-1), 0),
        (np.bool_(True), np.bool_(False), 1),
        (np.complex64(3j), np.float32(4), 5),
        (np.float32(0.0), np.float32(-0.0), 0),
    ],
)
def test_values_of_any_two_types_are_subtracted_exactly(a, b, apart):
    found = distance(a, b)
    assert (found.max_abs, found.changed) == (apart, int(apart > 0))


def test_a_nan_hides_nothing():
    nan, inf = math.nan, math.inf
    found = distance([nan, inf, 1, 1, nan, inf, 2], [nan, inf, nan, inf, 1, -inf, 5], atol=1e9)
    assert (found.became_nan, found.became_inf, found.became_finite) == (1, 2, 1)
    assert (found.changed, found.beyond_tolerance, found.max_abs, found.largest_at) == (5, 4, 3, 6)


def test_figures_that_do_not_exist_are_none():
    strings = distance(["a", "b"], ["a", "c"])
    assert (strings.changed, strings.max_abs, strings.rel_l2, strings.cosine) == (1, None, None, None)
    assert distance(["1"], [1.0]).changed == 1
    assert distance([1.0], [math.nan]).max_abs is None
    from_zeros = distance([0.0], [1.0])
    assert (from_zeros.rel_l2, from_zeros.cosine) == (math.inf, None)


def test_the_tolerance_holds_for_each_value():
    assert distance([100.0, 1.0], [100.5, 1.5], rtol=0.01).beyond_tolerance == 1


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_is_told_from_a_change(narrow):
    a = np.linspace(0.1, 0.9, 50, dtype=np.float32)
    b = a.astype(narrow)
    b[0] = 0.2
    for found in (distance(a, b), distance(b, a)):
        assert found.changed > 40
        assert found.beyond_cast == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("noise", "scale"), [(1, 1), (1e-2, 1), (1e-6, 1), (1, 1e-30), (1, 1e30), (-2, 1)])
def test_long_blocks_keep_double_precision(dtype, noise, scale):
    a, other = np.random.default_rng(0).standard_normal((2, 100_000)) * (1 if dtype is np.float16 else scale)
    a, b = a.astype(dtype), (a + noise * other).astype(dtype)
    found, x, y = distance(a, b), a.astype(float), b.astype(float)
    assert found.max_abs == np.abs(x - y).max()
    assert found.rel_l2 == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x), rel=1e-9)
    assert found.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y), rel=1e-9)
