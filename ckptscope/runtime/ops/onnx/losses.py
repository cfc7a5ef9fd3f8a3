"""Losses. Classes lie along axis 1."""

from typing import Literal, TypeAlias

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.activations import log_softmax
from ckptscope.runtime.kernels.indexing import gather_elements
from ckptscope.runtime.registry import onnx_op

_Reduction: TypeAlias = Literal["none", "sum", "mean"]


@onnx_op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    ctx: OpContext,
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
) -> Array:
    xp = ctx.xp
    weight = xp.ones(x.shape[1], x.dtype) if weight is None else weight
    if target.shape != (len(x), *x.shape[2:]) or weight.shape != x.shape[1:2]:
        raise OpError(
            "the labels must have the scores' shape without axis 1, and the weights that axis alone"
        )
    counted = xp.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    classes = target * counted
    chosen = gather_elements(xp, x, classes[:, None], 1)[:, 0]
    weights = weight[classes] * counted
    losses = xp.where(counted, -chosen * weights, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / weights.sum()


@onnx_op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    ctx: OpContext,
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
) -> tuple[Array, Array]:
    logs = log_softmax(ctx.xp, scores, axes=(1,))
    return negative_log_likelihood(
        ctx, logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    ), logs
