"""Random ops. They draw from the session's seeded stream, so the values are not TensorFlow's own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import tf_op

_SEEDED: dict[str, Any] = {"cpu_only": True, "ignore": ("seed", "seed2", "S", "R", "Tout")}
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _shape(shape: HostArray) -> tuple[int, ...]:
    if shape.ndim > 1 or (shape < 0).any():
        raise OpError(f"{shape.tolist()} is not a shape")
    return tuple(shape.reshape(-1).tolist())


def _redraw_outside(draw: Callable[[int], HostArray], low: Array, high: Array, count: int) -> HostArray:
    values = draw(count)
    while (outside := (values < low) | (values > high)).any():
        values[outside] = draw(int(outside.sum()))
    return values


@tf_op("RandomUniform", **_SEEDED)
def random_uniform(ctx: OpContext, shape: HostArray, *, dtype: DType) -> HostArray:
    # Dropout takes floor(keep_prob + u), so 1 + u must be exact: u has no more bits than a mantissa.
    steps = 1 << _MANTISSA_BITS[dtype.name]
    return np.asarray(ctx.state.rng.integers(0, steps, _shape(shape)) / steps).astype(dtype.to_numpy())


@tf_op("RandomUniformInt", **_SEEDED)
def random_uniform_int(ctx: OpContext, shape: HostArray, minval: HostArray, maxval: HostArray) -> HostArray:
    if minval >= maxval and shape.all():
        raise OpError(f"there is no integer from {minval} up to {maxval}")
    return ctx.state.rng.integers(minval, maxval, _shape(shape), minval.dtype)


@tf_op("RandomStandardNormal", **_SEEDED)
def random_normal(ctx: OpContext, shape: HostArray, *, dtype: DType) -> HostArray:
    return np.asarray(ctx.state.rng.standard_normal(_shape(shape))).astype(dtype.to_numpy())


@tf_op("TruncatedNormal", **_SEEDED)
def truncated_normal(ctx: OpContext, shape: HostArray, *, dtype: DType) -> HostArray:
    dims = _shape(shape)
    values = _redraw_outside(ctx.state.rng.standard_normal, -2, 2, int(np.prod(dims)))
    return values.reshape(dims).astype(dtype.to_numpy())


@tf_op("RandomShuffle", widen=False, **_SEEDED)
def random_shuffle(ctx: OpContext, value: HostArray) -> HostArray:
    return value[ctx.state.rng.permutation(len(value))] if value.ndim else value


@tf_op("RandomGamma", **_SEEDED)
def random_gamma(ctx: OpContext, shape: HostArray, alpha: HostArray) -> HostArray:
    values = ctx.state.rng.standard_gamma(alpha, (*_shape(shape), *alpha.shape))
    return np.asarray(values).astype(alpha.dtype)


@tf_op("RandomPoissonV2", **_SEEDED)
def random_poisson(ctx: OpContext, shape: HostArray, rate: HostArray, *, dtype: DType | None = None) -> Array:
    values = ctx.state.rng.poisson(rate, (*_shape(shape), *rate.shape))
    return np.asarray(values).astype(dtype.to_numpy() if dtype else np.int64)


@tf_op("Multinomial", **_SEEDED)
def multinomial(
    ctx: OpContext, logits: HostArray, num_samples: HostArray, *, output_dtype: DType | None = None
) -> HostArray:
    if logits.ndim != 2 or not logits.shape[1]:
        raise OpError("the logits must be a matrix with at least one class")
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.nan_to_num(np.exp(finite - finite.max(axis=1, keepdims=True))).cumsum(axis=1)
    draws = ctx.state.rng.random((len(logits), int(num_samples))) * totals[:, -1:]
    picks = [np.searchsorted(row, found, side="right") for row, found in zip(totals, draws, strict=True)]
    return np.array(picks, output_dtype.to_numpy() if output_dtype else np.int64).reshape(draws.shape)
