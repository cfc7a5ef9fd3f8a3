"""Random draws. The standard fixes their distributions, but not the values that a seed gives."""

from __future__ import annotations  # Evaluating them would import numpy.random, which is slow.

from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.activations import softmax
from ckptscope.runtime.kernels.axes import sizes
from ckptscope.runtime.ops.onnx.type_codes import numpy_type
from ckptscope.runtime.registry import onnx_op

_FLOAT = 1


@onnx_op("RandomNormalLike", passes_inputs_through=True)
@onnx_op("RandomNormal")
def random_normal(
    ctx: OpContext,
    like: Array | None = None,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: tuple[int, ...] | None = None,
) -> HostArray:
    return _stream(ctx, seed).normal(mean, scale, _shape(like, shape)).astype(_type(like, dtype))


@onnx_op("RandomUniformLike", passes_inputs_through=True)
@onnx_op("RandomUniform")
def random_uniform(
    ctx: OpContext,
    like: Array | None = None,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: tuple[int, ...] | None = None,
) -> HostArray:
    values = _stream(ctx, seed).uniform(low, high, _shape(like, shape)).astype(_type(like, dtype))
    values[values >= high] = low  # Rounding can reach the bound, which the range leaves out.
    return values


@onnx_op("Bernoulli", since=15, cpu_only=True, widen=False)
def bernoulli(
    ctx: OpContext, probabilities: HostArray, *, dtype: int = 0, seed: float | None = None
) -> HostArray:
    hits = _stream(ctx, seed).random(probabilities.shape) < probabilities.astype(np.float64)
    return hits.astype(_type(probabilities, dtype))


@onnx_op("Multinomial", since=7, cpu_only=True)
def multinomial(
    ctx: OpContext,
    logits: HostArray,
    *,
    dtype: Literal[6, 7] = 6,
    sample_size: int = 1,
    seed: float | None = None,
) -> HostArray:
    if logits.ndim != 2:
        raise OpError("the logits must be a matrix")
    stream, probabilities = _stream(ctx, seed), softmax(np, logits.astype(np.float64), axes=(1,))
    picks = [stream.choice(len(row), sample_size, p=row) for row in probabilities]
    return np.array(picks, _type(None, dtype)).reshape(len(logits), sample_size)


def _stream(ctx: OpContext, seed: float | None) -> np.random.Generator:
    """A node with a seed has a stream of its own, so nodes with the same seed draw the same values."""
    if seed is None:
        return ctx.state.rng
    key = "random stream", id(ctx.node)
    if key not in ctx.state.resources:
        ctx.state.resources[key] = np.random.default_rng([ctx.state.seed, abs(hash(seed))])
    return ctx.state.resources[key]


def _shape(like: Array | None, shape: tuple[int, ...] | None) -> tuple[int, ...]:
    if like is not None and shape is None:
        return like.shape
    if like is None and shape is not None:
        return sizes(shape)
    raise OpError("it needs either an input or the attribute 'shape'")


def _type(like: Array | None, code: int) -> np.dtype[Any]:
    return numpy_type(code or _FLOAT) if code or like is None else like.dtype
