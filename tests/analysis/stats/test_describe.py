import math
import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from ckptscope import CkptscopeError, stats
from ckptscope.analysis.scan import scanner as scan
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats import quantile_sketch as tallies

FRACTIONS = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99]


def normal(count):
    return np.random.default_rng(0).standard_normal(count)


def treat_as_large(patch, block):
    patch.setattr(tallies, "EXACT_SIZE", 0)
    patch.setattr(tallies, "_PATTERNS_FROM_SIZE", 0)
    patch.setattr(tallies, "_SAMPLE_SIZE", 1)
    patch.setattr(scan, "BLOCK_SIZE", block)
    patch.setattr(scan, "TASK_SIZE", 3 * block)


def assert_agrees_with_rationals(values):
    found = stats(values, scanner=Scanner(1))
    numbers = values.tolist()
    finite = [x for x in numbers if math.isfinite(x)]
    assert (found.count, found.zeros) == (len(numbers), numbers.count(0))
    assert (found.nan, found.inf) == (sum(map(math.isnan, numbers)), sum(map(math.isinf, numbers)))
    if not finite:
        assert found.min is found.mean is found.std is found.quantiles is found.histogram is None
        return
    assert (found.min, found.max) == (min(finite), max(finite))
    assert (found.argmin, found.argmax) == ((numbers.index(found.min),), (numbers.index(found.max),))
    mean = sum(map(Fraction, finite)) / len(finite)
    variance = sum((Fraction(x) - mean) ** 2 for x in finite) / len(finite)
    least = Fraction(math.ulp(0))
    assert abs(Fraction(found.mean) - mean) <= Fraction(max(map(abs, finite))) / 10**14 + least
    std, slack = Fraction(found.std), Fraction(found.std) / 10**12 + least
    assert max(std - slack, 0) ** 2 <= variance <= (std + slack) ** 2
    edges = found.histogram.edges
    places = [sum(x >= edge for edge in edges[1:-1]) for x in finite]
    assert list(found.histogram.counts) == [places.count(at) for at in range(len(edges) - 1)]
    assert edges[0] == found.min and edges[-1] >= found.max


TYPES = ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
def test_any_values_agree_with_exact_arithmetic(dtype, is_large, monkeypatch):
    if is_large:
        treat_as_large(monkeypatch, block=2)

    @settings(max_examples=25)
    @given(arrays.arrays(dtype, arrays.array_shapes(max_dims=1, max_side=14)))
    def check(values):
        assert_agrees_with_rationals(values)

    check()


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        1e9 + normal(50) * 1e-4,
        (1e4 + normal(50) * 1e-2).astype("f4"),
        np.array([3.4e38, -3.4e38, 3.3e38, -1e-45, 1e-45], "f4"),
        np.array([1.7e308, -1.7e308, 1.6e308, -5e-324]),
        np.array([1.7e308, 1.6e308, 1.5e308]),
        np.arange(-9, 30) * 5e-324,
        (np.arange(30) * 1.4e-45).astype("f4"),
        np.array([2**63 - 1, 2**63 - 2, 2**63 - 5]),
        np.array([-(2**63), 2**63 - 1, 0]),
        np.array([-(2**63), 1 - 2**63]),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 1, 0], "u8"),
        np.full(9, 0.1),
        np.zeros(9, "f4"),
        np.array([np.nan, np.inf]),
        np.zeros(0),
        normal(50).astype(ml_dtypes.bfloat16),
        np.arange(256, dtype="u1").view(ml_dtypes.float8_e5m2),
        np.arange(256, dtype="u1").view(ml_dtypes.float8_e8m0fnu),
        np.arange(-8, 8).astype(ml_dtypes.int4),
        np.array([True, False, True]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_hard_values_agree_with_exact_arithmetic(values, is_large, monkeypatch):
    if is_large:
        treat_as_large(monkeypatch, block=3)
    assert_agrees_with_rationals(values)


def test_a_norm_survives_squares_that_would_overflow_or_vanish():
    assert stats([3e200, 4e200]).l2 == pytest.approx(5e200, rel=1e-15)
    assert stats([3e-200, -4e-200]).l2 == pytest.approx(5e-200, rel=1e-15, abs=0)


@pytest.mark.parametrize(("dtype", "count"), [("f4", 999), (ml_dtypes.bfloat16, 1_200_000), ("i1", 50_000)])
def test_quantiles_of_small_tensors_and_narrow_types_are_numpys(dtype, count):
    values = (normal(count) * 20).astype(dtype)
    found = stats(values)
    assert list(found.quantiles) == FRACTIONS and not found.approximate
    np.testing.assert_allclose(list(found.quantiles.values()), np.quantile(values.astype("f8"), FRACTIONS))


def test_an_outlier_leaves_the_quantiles_of_a_large_tensor_meaningful():
    values = normal(1_200_006).astype("f4").reshape(-1, 9) + np.arange(9, dtype="f4")
    values[7, 3] = 1e30
    found = stats(values)
    assert found.approximate == ("quantiles",) and found.argmax == (7, 3)
    for fraction, value in found.quantiles.items():
        assert np.mean(values < value) == pytest.approx(fraction, abs=0.005)
    assert list(found.histogram.counts) == np.histogram(values, found.histogram.edges)[0].tolist()


def test_the_result_does_not_depend_on_the_number_of_jobs(monkeypatch):
    monkeypatch.setattr(scan, "TASK_SIZE", 200_000)
    values = normal(1_100_000).astype("f4")
    found = stats(values, scanner=Scanner(1))
    assert pickle.loads(pickle.dumps(stats(values, scanner=Scanner(3)))) == found
    cheap = stats(values, distribution=False)
    assert (cheap.mean, cheap.std, cheap.quantiles, cheap.histogram) == (found.mean, found.std, None, None)


def test_the_first_nan_and_inf_are_located():
    values = np.ones((3, 100_000), "f4")
    values[2, 5] = values[2, 9] = np.nan
    values[1, 70_000] = -np.inf
    found = stats(values)
    assert (found.nan, found.first_nan, found.inf, found.first_inf) == (2, (2, 5), 1, (1, 70_000))


def test_complex_numbers_are_measured_by_magnitude_and_strings_by_length():
    found = stats(np.array([3 + 4j, 0, complex(np.inf, np.nan)], "c8"))
    assert (found.of, found.max, found.zeros, found.nan, found.inf) == ("magnitude", 5, 1, 1, 0)
    found = stats(["", "abc", "é"])
    assert (found.of, found.min, found.max) == ("length", 0, 3)


def test_other_objects_are_refused():
    with pytest.raises(CkptscopeError, match="numbers or strings"):
        stats([None, 1])
