"""The special functions against the C library's, and against identities."""

import math

import numpy as np
import pytest

from ckptscope.runtime.kernels import gamma, special

POSITIVE = np.concatenate([np.linspace(0, 9, 40_001), np.logspace(-30, 0, 2_000), np.linspace(9, 26, 2_000)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("ours", "exact"), [(special.erf, math.erf), (special.erfc, math.erfc)])
def test_within_a_few_units_in_the_last_place(ours, exact, dtype):
    x = np.concatenate([POSITIVE, -POSITIVE]).astype(dtype)
    expected = np.array([exact(value) for value in x.tolist()])
    result = ours(np, x)
    assert result.dtype == dtype
    assert (np.abs(result - expected) / np.spacing(np.abs(expected).astype(dtype))).max() <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_limits_and_nan(dtype):
    x = np.array([-np.inf, -1e30, 1e30, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(special.erf(np, x), [-1, -1, 1, 1, np.nan])
        np.testing.assert_array_equal(special.erfc(np, x), [2, 2, 0, 0, np.nan])


def test_inverse_erf_undoes_erf_down_to_tiny_values():
    x = np.logspace(-20, 0.3, 200)
    np.testing.assert_allclose(gamma.inverse_erf(special.erf(np, x)), x, rtol=1e-13)


def test_known_values_of_the_gamma_family():
    one, x = np.array(1.0), np.array([0.1, 1.0, 5.0, 40.0])
    np.testing.assert_allclose(gamma.digamma(one), -np.euler_gamma, rtol=1e-14)
    np.testing.assert_allclose(gamma.zeta(2 * one, one), np.pi**2 / 6, rtol=1e-14)
    np.testing.assert_allclose(gamma.incomplete_gamma(one, x, upper=True), np.exp(-x), rtol=1e-13)
    np.testing.assert_allclose(gamma.incomplete_beta(3 * one, one, x / 41), (x / 41) ** 3, rtol=1e-13)
