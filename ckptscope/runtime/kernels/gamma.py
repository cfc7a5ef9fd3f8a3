"""The gamma function's family and the normal quantile: what probability distributions are made of.

These are rare in graphs, so they run on the host, in float64.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.kernels.special import erf

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B₂, B₄ and so on."""
_SHIFT = 12
"""From here on, the asymptotic series with those numbers are exact in float64."""
_MAX_TERMS = 10_000
_TINY = 1e-300


def _each(function: Callable[[float], float], x: HostArray) -> HostArray:
    return np.array([function(value) for value in x.ravel().tolist()], np.float64).reshape(x.shape)


def _is_pole(x: HostArray) -> HostArray:
    return (x <= 0) & (x == np.floor(x))


def log_gamma(x: HostArray) -> HostArray:
    is_infinite = _is_pole(x) | (x > 2.5e305)  # Where math.lgamma raises.
    return np.where(is_infinite, np.inf, _each(math.lgamma, np.where(is_infinite, 1.0, x)))


def digamma(x: HostArray) -> HostArray:
    positive = np.where(x > 0, x, 1 - x)
    far = positive + _SHIFT
    result = np.log(far) - 0.5 / far - sum(1 / (positive + step) for step in range(_SHIFT))
    for k, number in enumerate(_BERNOULLI, 1):
        result = result - number / (2 * k) / far ** (2 * k)
    reflected = result - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.select([x > 0, x == 0, _is_pole(x)], [result, -np.inf, np.nan], reflected)


def zeta(x: HostArray, q: HostArray) -> HostArray:
    """Hurwitz's zeta function, by the Euler-Maclaurin formula."""
    if (q < 0).any():
        raise OpError("a negative second argument is not supported")
    far = q + _SHIFT
    result = sum((q + step) ** -x for step in range(_SHIFT)) + far ** (1 - x) / (x - 1) + 0.5 * far**-x
    term = x * far ** (-x - 1)
    for k, number in enumerate(_BERNOULLI, 1):
        result = result + number / math.factorial(2 * k) * term
        term = term * (x + 2 * k - 1) * (x + 2 * k) / (far * far)
    return np.where(x < 1, np.nan, result)


def polygamma(order: HostArray, x: HostArray) -> HostArray:
    derivative = (-1.0) ** (order + 1) * np.exp(log_gamma(order + 1)) * zeta(order + 1, x)
    return np.where(order == 0, digamma(x), np.where(order == np.floor(order), derivative, np.nan))


def normal_quantile(p: HostArray) -> HostArray:
    is_inside = (p > 0) & (p < 1)
    inside = _each(NormalDist().inv_cdf, np.where(is_inside, p, 0.5))
    return np.select([is_inside, p == 0, p == 1], [inside, -np.inf, np.inf], np.nan)


def inverse_erf(y: HostArray) -> HostArray:
    x = -np.sign(y) * normal_quantile((1 - np.abs(y)) / 2) / math.sqrt(2)
    # Near 0, 1 - y has lost the low digits of y, which one Newton step brings back.
    return np.where(np.abs(y) < 0.5, x - (erf(np, x) - y) * math.sqrt(math.pi) / 2 * np.exp(x * x), x)


def _continued_fraction(first: HostArray, terms: Callable[[int], tuple[HostArray, HostArray]]) -> HostArray:
    """1 / (first + a₁ / (b₁ + a₂ / (b₂ + ...))) by Lentz's method, where `terms(n)` is aₙ and bₙ."""

    def nonzero(x: HostArray) -> HostArray:
        return np.where(x == 0, _TINY, x)

    value = upper = nonzero(first)
    lower = np.zeros_like(value)
    for n in range(1, _MAX_TERMS):
        a, b = terms(n)
        upper, lower = nonzero(b + a / upper), 1 / nonzero(b + a * lower)
        value = value * upper * lower
        if not (np.abs(upper * lower - 1) > 1e-15).any():
            return 1 / value
    raise OpError("its arguments are too large for its series to converge")


def incomplete_gamma(a: HostArray, x: HostArray, *, upper: bool) -> HostArray:
    """The regularized integral up to `x`, or from it if `upper`."""
    is_low = x < a + 1  # Each of the two fractions converges on one side of this.
    low, high = np.where(is_low, x, 0.0), np.where(is_low | np.isinf(x), 2 * a + 9, x)
    below = _continued_fraction(a + 0 * low, lambda n: ((-(a + n // 2) if n % 2 else n // 2) * low, a + n))
    above = _continued_fraction(high + 1 - a, lambda n: (n * (a - n), high + 2 * n + 1 - a))
    scale = np.where(x == np.inf, 0.0, np.exp(a * np.log(x) - x - log_gamma(a)))
    tail = scale * np.where(is_low, below, above)
    return np.where(a > 0, np.where(is_low != upper, tail, 1 - tail), np.nan)


def incomplete_beta(a: HostArray, b: HostArray, x: HostArray) -> HostArray:
    """The regularized integral up to `x`. The fraction converges below the mode, so the rest is mirrored."""
    is_mirrored = x > (a + 1) / (a + b + 2)
    a, b, x = np.where(is_mirrored, b, a), np.where(is_mirrored, a, b), np.where(is_mirrored, 1 - x, x)

    def terms(n: int) -> tuple[HostArray, HostArray]:
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return top * x / ((a + n - 1) * (a + n)), np.ones_like(x)

    log_scale = a * np.log(x) + b * np.log1p(-x) + log_gamma(a + b) - log_gamma(a) - log_gamma(b)
    tail = np.exp(log_scale) / a * _continued_fraction(np.ones_like(x), terms)
    return np.where((a > 0) & (b > 0), np.where(is_mirrored, 1 - tail, tail), np.nan)
