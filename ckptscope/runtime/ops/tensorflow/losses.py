"""Losses, and the accuracy op that goes with them."""

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.activations import log_softmax
from ckptscope.runtime.registry import tf_op


@tf_op("L2Loss")
def l2_loss(ctx: OpContext, x: Array) -> Array:
    return (x * x).sum() / 2


@tf_op("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(ctx: OpContext, logits: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's loss, and the gradient of that for the logits."""
    logits, labels = ctx.xp.broadcast_arrays(logits, labels)
    if logits.ndim != 2:
        raise OpError("the logits and the labels must be matrices")
    log_probabilities = log_softmax(ctx.xp, logits, axes=(1,))
    return -(labels * log_probabilities).sum(axis=1), ctx.xp.exp(log_probabilities) - labels


@tf_op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(ctx: OpContext, logits: Array, labels: Array) -> tuple[Array, Array]:
    _check_one_label_a_row(logits, labels)
    if ((labels < 0) | (labels >= logits.shape[1])).any():
        raise OpError(f"a label is outside the range [0, {logits.shape[1]})")
    log_probabilities = log_softmax(ctx.xp, logits, axes=(1,))
    chosen = ctx.xp.arange(len(labels)), labels
    gradient = ctx.xp.exp(log_probabilities)
    gradient[chosen] -= 1
    return -log_probabilities[chosen], gradient


@tf_op("InTopK")
def in_top_k(ctx: OpContext, predictions: Array, targets: Array, *, k: int) -> Array:
    """Classes that tie at the boundary are all in. A row with a bad target or an Inf or NaN is out."""
    _check_one_label_a_row(predictions, targets)
    valid = (targets >= 0) & (targets < predictions.shape[1]) & ctx.xp.isfinite(predictions).all(axis=1)
    scores = predictions[ctx.xp.arange(len(targets)), targets * valid]
    return valid & ((predictions > scores[:, None]).sum(axis=1) < k)


@tf_op("InTopKV2", host=("k",))
def in_top_k_v2(ctx: OpContext, predictions: Array, targets: Array, k: HostArray) -> Array:
    return in_top_k(ctx, predictions, targets, k=k.item())


def _check_one_label_a_row(scores: Array, labels: Array) -> None:
    if scores.ndim != 2 or labels.shape != scores.shape[:1]:
        raise OpError("it takes a matrix of scores, and one label for each row")
