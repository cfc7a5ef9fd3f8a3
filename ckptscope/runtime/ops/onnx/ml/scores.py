"""What the models share: samples as rows, class labels, and transforms of scores."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.kernels.activations import sigmoid, softmax
from ckptscope.runtime.kernels.gamma import normal_quantile
from ckptscope.runtime.ops.onnx.strings import strings

DOMAIN = "ai.onnx.ml"
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def as_rows(x: HostArray) -> HostArray:
    """A vector is one sample."""
    if x.ndim not in (1, 2):
        raise OpError("its input must be a vector or a matrix")
    return np.atleast_2d(x)


def class_labels(numbers: Sequence[int], names: Sequence[str]) -> HostArray:
    if bool(numbers) == bool(names):
        raise OpError("it needs either numbers or strings as labels")
    return strings(names) if names else np.array(numbers, np.int64)


def transform(scores: HostArray, name: Transform) -> HostArray:
    match name:
        case "SOFTMAX":
            return softmax(np, scores, axes=(1,))
        case "SOFTMAX_ZERO":
            return softmax(np, np.where(np.abs(scores) <= 1e-7, -np.inf, scores), axes=(1,))
        case "LOGISTIC":
            return sigmoid(np, scores)
        case "PROBIT":
            return normal_quantile(scores).astype(scores.dtype)
    return scores


def both_classes(score: HostArray, name: Transform, *, is_margin: bool) -> HostArray:
    """Two columns from the second class's alone, which is a margin around zero or else a probability."""
    if name not in ("NONE", "LOGISTIC"):
        raise OpError(f"post_transform={name!r} is not supported with one score for two classes")
    return transform(np.hstack([-score if is_margin or name == "LOGISTIC" else 1 - score, score]), name)
