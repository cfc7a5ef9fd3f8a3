"""Activations, by the names that layers give them, and as layers of their own."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ckptscope.runtime.arrays import Array, ArrayModule
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations
from ckptscope.runtime.kernels.axes import normalize_axes
from ckptscope.runtime.registry import keras_op

MASKED = -1e9
"""The score of what is masked."""
FUNCTIONS: dict[str | None, Callable[[ArrayModule, Array], Array]] = {
    **dict.fromkeys((None, "linear"), lambda xp, x: x),
    **dict.fromkeys(("swish", "silu"), activations.swish),
    **dict.fromkeys(("hard_swish", "hard_silu"), lambda xp, x: x * (x + 3).clip(0, 6) / 6),
    **dict.fromkeys(("softmax", "softmax_v2"), lambda xp, x: activations.softmax(xp, x, axes=(x.ndim - 1,))),
    **dict.fromkeys(
        ("log_softmax", "log_softmax_v2"), lambda xp, x: activations.log_softmax(xp, x, axes=(x.ndim - 1,))
    ),
    **dict.fromkeys(("elu", "celu"), activations.elu),
    "relu": activations.relu,
    "relu6": lambda xp, x: x.clip(0, 6),
    "leaky_relu": partial(activations.leaky_relu, slope=0.2),
    "selu": activations.selu,
    "gelu": activations.gelu,
    "sigmoid": activations.sigmoid,
    "hard_sigmoid": partial(activations.hard_sigmoid, alpha=1 / 6, beta=0.5),
    "hard_sigmoid of Keras 2": partial(activations.hard_sigmoid, alpha=0.2, beta=0.5),
    "log_sigmoid": lambda xp, x: -activations.softplus(xp, -x),
    "tanh": lambda xp, x: xp.tanh(x),
    "hard_tanh": lambda xp, x: x.clip(-1, 1),
    "tanh_shrink": lambda xp, x: x - xp.tanh(x),
    "soft_shrink": lambda xp, x: x - x.clip(-0.5, 0.5),
    "hard_shrink": lambda xp, x: x * (abs(x) > 0.5),
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "squareplus": lambda xp, x: (x + xp.sqrt(x * x + 4)) / 2,
    "exponential": lambda xp, x: xp.exp(x),
    "mish": activations.mish,
}


def known_activations(attributes: Mapping[str, Any]) -> Iterator[str]:
    for key in ("activation", "recurrent_activation"):
        if attributes.get(key) not in FUNCTIONS:
            yield f"the {key} {attributes[key]!r} is not one of Keras's own"


def activate(ctx: OpContext, x: Array, name: str | None) -> Array:
    return FUNCTIONS[name](ctx.xp, x)


@keras_op("Activation", check=known_activations)
def activation_layer(ctx: OpContext, x: Array, *, activation: str) -> Array:
    return activate(ctx, x, activation)


@keras_op("ReLU")
def relu(
    ctx: OpContext,
    x: Array,
    *,
    max_value: float | None = None,
    negative_slope: float = 0.0,
    threshold: float = 0.0,
) -> Array:
    above = x if max_value is None else x.clip(None, max_value)
    if not (negative_slope or threshold):
        return activations.relu(ctx.xp, above)
    return ctx.xp.where(x > threshold, above, (x - threshold) * negative_slope)


@keras_op("LeakyReLU")
def leaky_relu(ctx: OpContext, x: Array, *, alpha: float = 0.3, negative_slope: float | None = None) -> Array:
    return activations.leaky_relu(ctx.xp, x, alpha if negative_slope is None else negative_slope)


@keras_op("PReLU", ignore=("shared_axes",))
def prelu(ctx: OpContext, x: Array, *, alpha: Array) -> Array:
    return activations.leaky_relu(ctx.xp, x, alpha)


@keras_op("ELU")
def elu(ctx: OpContext, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.elu(ctx.xp, x, alpha)


@keras_op("ThresholdedReLU")
def thresholded_relu(ctx: OpContext, x: Array, *, theta: float = 1.0) -> Array:
    return x * (x > theta)


@keras_op("Softmax", ignore=("robust_masking",))
def softmax(
    ctx: OpContext,
    x: Array,
    mask: Array | None = None,
    *,
    axis: int | tuple[int, ...] = -1,
    zeroes_masked: bool = False,
) -> Array:
    axes = normalize_axes(axis if isinstance(axis, tuple) else (axis,), x.ndim)
    if mask is None:
        return activations.softmax(ctx.xp, x, axes=axes)
    seen = mask > 0.5
    y = activations.softmax(ctx.xp, ctx.xp.where(seen, x, MASKED), axes=axes)
    return y * seen if zeroes_masked else y
