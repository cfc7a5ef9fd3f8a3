"""Linear models and support vector machines."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import svm
from ckptscope.runtime.kernels.activations import sigmoid
from ckptscope.runtime.ops.onnx.ml.scores import (
    DOMAIN,
    Transform,
    as_rows,
    both_classes,
    class_labels,
    transform,
)
from ckptscope.runtime.registry import onnx_op


def _matrix(ctx: OpContext, name: str, values: Sequence[float], rows: int, columns: int) -> HostArray:
    if len(values) != rows * columns:
        raise OpError(f"it has {len(values)} {name}, but this input needs {rows} rows of {columns}")
    if name not in ctx.cache:
        ctx.cache[name] = np.array(values, np.float32)
    return ctx.cache[name].reshape(rows, columns)


def _affine(
    ctx: OpContext, x: HostArray, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> HostArray:
    x = as_rows(x).astype(np.float32, copy=False)
    y = x @ _matrix(ctx, "coefficients", coefficients, count, x.shape[1]).T
    return y + _matrix(ctx, "intercepts", intercepts, 1, count) if intercepts else y


@onnx_op("LinearRegressor", domain=DOMAIN, cpu_only=True)
def linear_regressor(
    ctx: OpContext,
    x: HostArray,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> HostArray:
    return transform(_affine(ctx, x, coefficients, intercepts, targets), post_transform)


@onnx_op("LinearClassifier", domain=DOMAIN, cpu_only=True, ignore=("multi_class",))
def linear_classifier(
    ctx: OpContext,
    x: HostArray,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    post_transform: Transform = "NONE",
) -> tuple[HostArray, HostArray]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = _affine(ctx, x, coefficients, intercepts, len(intercepts) or len(labels))
    if scores.shape[1] == 1 and len(labels) == 2:
        return labels.take(scores[:, 0] > 0), both_classes(scores, post_transform, is_margin=False)
    if scores.shape[1] != len(labels) or len(labels) < 2:
        raise OpError(f"it has {scores.shape[1]} scores for {len(labels)} classes")
    return labels[scores.argmax(axis=1)], transform(scores, post_transform)


def _kernels(
    ctx: OpContext,
    x: HostArray,
    vectors: Sequence[float],
    count: int,
    kind: svm.KernelType,
    params: Sequence[float],
) -> HostArray:
    x = as_rows(x)
    gamma, offset, degree = params or (0, 0, 0)
    return svm.kernel_values(
        x, _matrix(ctx, "support_vectors", vectors, count, x.shape[1]), kind, gamma, offset, degree
    )


@onnx_op("SVMRegressor", domain=DOMAIN, cpu_only=True)
def svm_regressor(
    ctx: OpContext,
    x: HostArray,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: svm.KernelType = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: Literal["NONE"] = "NONE",
    support_vectors: Sequence[float] = (),
) -> HostArray:
    if n_supports:
        kernels = _kernels(ctx, x, support_vectors, n_supports, kernel_type, kernel_params)
        y = kernels @ _matrix(ctx, "coefficients", coefficients, n_supports, 1) + rho[0]
    else:
        y = _affine(ctx, x, coefficients, rho[:1], 1)
    return (np.where(y > 0, 1, -1) if one_class else y).astype(np.float32)


@onnx_op("SVMClassifier", domain=DOMAIN, cpu_only=True)
def svm_classifier(
    ctx: OpContext,
    x: HostArray,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float],
    vectors_per_class: tuple[int, ...],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: svm.KernelType = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
) -> tuple[HostArray, HostArray]:
    """The label is that of the class that wins the most pairs, even if another is more probable."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes, count = len(labels), sum(vectors_per_class)
    pairs = classes * (classes - 1) // 2
    if len(vectors_per_class) != classes or not pairs or min(vectors_per_class) < 0:
        raise OpError(f"vectors_per_class does not fit {classes} classes")
    intercepts = _matrix(ctx, "rho", rho, 1, pairs)
    kernels = _kernels(ctx, x, support_vectors, count, kernel_type, kernel_params)
    weights = _matrix(ctx, "coefficients", coefficients, classes - 1, count)
    scores = svm.pairwise_decisions(kernels, weights, vectors_per_class) + intercepts
    winners = labels[svm.pairwise_table(scores > 0, classes).sum(axis=2).argmax(axis=1)]
    if prob_a:
        logits = scores * _matrix(ctx, "prob_a", prob_a, 1, pairs) + _matrix(ctx, "prob_b", prob_b, 1, pairs)
        scores = svm.couple(svm.pairwise_table(np.clip(sigmoid(np, -logits), 1e-7, 1 - 1e-7), classes))
    elif classes == 2:
        return winners, both_classes(scores, post_transform, is_margin=True).astype(np.float32)
    return winners, transform(scores, post_transform).astype(np.float32)
