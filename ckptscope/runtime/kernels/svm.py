"""Support vector machines, as LIBSVM defines them."""

from itertools import combinations
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import HostArray

KernelType: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]


def kernel_values(
    x: HostArray, vectors: HostArray, kind: KernelType, gamma: float, offset: float, degree: float
) -> HostArray:
    """[samples, vectors], in float64, in which distances can be had from products."""
    x, vectors = x.astype(np.float64), vectors.astype(np.float64)
    if kind == "RBF":
        centre = vectors.mean(axis=0)
        x, vectors = x - centre, vectors - centre
        return np.exp(
            -gamma * ((x * x).sum(axis=1)[:, None] + (vectors * vectors).sum(axis=1) - 2 * x @ vectors.T)
        )
    products = x @ vectors.T
    if kind == "LINEAR":
        return products
    return (gamma * products + offset) ** degree if kind == "POLY" else np.tanh(gamma * products + offset)


def pairwise_decisions(kernels: HostArray, coefficients: HostArray, counts: tuple[int, ...]) -> HostArray:
    """[samples, pairs of classes], before the intercepts. The vectors come class by class, `counts` of each.

    Each has a row of `coefficients` for every class but its own.
    """
    bounds = np.cumsum(counts)[:-1]
    parts = zip(np.split(kernels, bounds, 1), np.split(coefficients, bounds, 1), strict=True)
    sums = [values @ weights.T for values, weights in parts]
    return np.stack([sums[i][:, j - 1] + sums[j][:, i] for i, j in combinations(range(len(counts)), 2)], 1)


def pairwise_table(wins: HostArray, classes: int) -> HostArray:
    """[samples, classes, classes]: how likely each class is to beat each other, from the same for pairs."""
    first, second = np.triu_indices(classes, 1)
    table = np.zeros((len(wins), classes, classes))
    table[:, first, second], table[:, second, first] = wins, 1 - wins
    return table


def couple(table: HostArray) -> HostArray:
    """Class probabilities from a `pairwise_table`, by the second method of Wu, Lin and Weng (2004).

    It minimizes p'Qp one coordinate at a time. LIBSVM's loose stopping rule is part of the result.
    """
    samples, classes, _ = table.shape
    q = -table * table.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = (table * table).sum(axis=1)
    p = np.full((samples, classes), 1 / classes)
    for _ in range(100):
        unsettled = np.abs(_residual(q, p)).max(axis=1) >= 0.005 / classes
        if not unsettled.any():
            break
        for at in range(classes):
            p[:, at] -= unsettled * _residual(q, p)[:, at] / q[:, at, at]
            p /= p.sum(axis=1, keepdims=True)
    return np.where(np.isnan(table.sum(axis=(1, 2)))[:, None], np.nan, p)


def _residual(q: HostArray, p: HostArray) -> HostArray:
    """Qp - p'Qp, which is zero at the optimum."""
    gradient = np.einsum("nij,nj->ni", q, p)
    return gradient - (p * gradient).sum(axis=1, keepdims=True)
