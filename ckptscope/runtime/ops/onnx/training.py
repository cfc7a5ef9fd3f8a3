"""The optimizers of the training preview. Each takes all weights, then all gradients, then its own slots."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import onnx_op

_DOMAIN = "ai.onnx.preview.training"


@onnx_op("Adagrad", domain=_DOMAIN, host=("rate", "count"))
def adagrad(
    ctx: OpContext,
    rate: HostArray,
    count: HostArray,
    *tensors: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:
    step = rate.item() / (1 + count.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - step * gradient / (ctx.xp.sqrt(squares) + epsilon), squares

    return _for_each_weight(update, tensors, 3)


@onnx_op("Momentum", domain=_DOMAIN, host=("rate", "count"))
def momentum(
    ctx: OpContext,
    rate: HostArray,
    count: HostArray,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> tuple[Array, ...]:
    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (beta if count.item() > 0 else 1) * gradient
        return x - rate.item() * (velocity if mode == "standard" else gradient + alpha * velocity), velocity

    return _for_each_weight(update, tensors, 3)


@onnx_op("Adam", domain=_DOMAIN, host=("rate", "count"))
def adam(
    ctx: OpContext,
    rate: HostArray,
    count: HostArray,
    *tensors: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:
    done = count.item()
    step = rate.item() * (math.sqrt(1 - beta**done) / (1 - alpha**done) if done > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (
            (1 - norm_coefficient_post) * (x - step * mean / (ctx.xp.sqrt(squares) + epsilon)),
            mean,
            squares,
        )

    return _for_each_weight(update, tensors, 4)


def _for_each_weight(
    update: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], kinds: int
) -> tuple[Array, ...]:
    count, extra = divmod(len(tensors), kinds)
    if extra:
        raise OpError(f"it needs {kinds} tensors for each weight, but has {len(tensors)}")
    results = [update(*tensors[at::count]) for at in range(count)]
    return tuple(value for kind in zip(*results, strict=True) for value in kind)
