"""Random ops.

Stateless ops give TensorFlow's values. So do the uniform and normal ops that have seeds in the graph, under
the session's default seed of 0. The others draw from the session's stream.
"""

from __future__ import annotations  # Evaluating them would import numpy.random, which is slow.

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import philox
from ckptscope.runtime.kernels.philox import Stream
from ckptscope.runtime.registry import tf_op

_TRAITS: dict[str, Any] = {"cpu_only": True, "ignore": ("S", "R", "Tout", "Tseed")}
_FLOAT32, _INT64, _UINT64 = DTYPES["float32"], DTYPES["int64"], DTYPES["uint64"]
_PHILOX, _AUTOMATIC = 1, 3
"""TensorFlow's numbers for algorithms. On a CPU, the automatic choice is Philox."""


def _dims(shape: HostArray) -> tuple[int, ...]:
    if shape.ndim > 1 or (shape < 0).any():
        raise OpError(f"{shape.tolist()} is not a shape")
    return tuple(shape.reshape(-1).tolist())


def _node_stream(ctx: OpContext, count: int, seed: int, seed2: int) -> Stream:
    """The stream for this node's next `count` samples."""
    state = ctx.state
    if not (seed or seed2):
        return lambda positions: state.rng.integers(0, 2**32, (len(positions), 4), np.uint32)
    used = state.resources.get(key := ("random", id(ctx.node)), 0)
    state.resources[key] = used + count * philox.BLOCKS_RESERVED
    return philox.philox((seed ^ state.seed) % 2**64, ((seed2 % 2**64) << 64) + used)


def node_generator(ctx: OpContext, seed: int, seed2: int) -> np.random.Generator:
    return np.random.default_rng(philox.bits(_node_stream(ctx, 1, seed, seed2), 4, np.dtype(np.uint32)))


def _seeded_stream(seed: HostArray) -> Stream:
    if seed.shape != (2,):
        raise OpError("the seed must be two numbers")
    return philox.philox(*philox.scramble(*seed.tolist()))


def _keyed_stream(key: HostArray, counter: HostArray, algorithm: HostArray) -> Stream:
    if int(algorithm) not in (_PHILOX, _AUTOMATIC):
        raise OpError(f"the algorithm numbered {algorithm} is not supported, only Philox")
    return philox.philox(int(key[0]), int(counter[0]) | int(counter[1]) << 64)


def _sample(ctx: OpContext, stream: Stream, shape: HostArray, dtype: DType) -> HostArray:
    """Samples from the distribution that is in the op's name."""
    distributions: dict[str, Callable[[Stream, int, np.dtype[Any]], HostArray]] = {
        "FullInt": philox.bits,
        "Uniform": philox.uniform,
        "Truncated": philox.truncated_normal,
        "Normal": philox.normal,
    }
    draw = next(draw for word, draw in distributions.items() if word in ctx.node.op)
    return draw(stream, math.prod(_dims(shape)), dtype.to_numpy()).reshape(_dims(shape))


def _sample_integers(stream: Stream, shape: HostArray, low: HostArray, high: HostArray) -> HostArray:
    if low >= high and shape.all():
        raise OpError(f"there is no integer from {low} up to {high}")
    return philox.integers(stream, math.prod(_dims(shape)), low, high).reshape(_dims(shape))


@tf_op("RandomUniform", "RandomStandardNormal", "TruncatedNormal", **_TRAITS)
def random(ctx: OpContext, shape: HostArray, *, dtype: DType, seed: int = 0, seed2: int = 0) -> HostArray:
    return _sample(ctx, _node_stream(ctx, math.prod(_dims(shape)), seed, seed2), shape, dtype)


@tf_op("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal", **_TRAITS)
def seeded(ctx: OpContext, shape: HostArray, seed: HostArray, *, dtype: DType = _FLOAT32) -> HostArray:
    return _sample(ctx, _seeded_stream(seed), shape, dtype)


@tf_op("StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2", **_TRAITS)
@tf_op("StatelessRandomUniformFullIntV2", **_TRAITS)
def keyed(
    ctx: OpContext,
    shape: HostArray,
    key: HostArray,
    counter: HostArray,
    alg: HostArray,
    *,
    dtype: DType | None = None,
) -> HostArray:
    default = _UINT64 if "FullInt" in ctx.node.op else _FLOAT32
    return _sample(ctx, _keyed_stream(key, counter, alg), shape, dtype or default)


@tf_op("RandomUniformInt", **_TRAITS)
def random_integers(
    ctx: OpContext, shape: HostArray, low: HostArray, high: HostArray, *, seed: int = 0, seed2: int = 0
) -> HostArray:
    return _sample_integers(_node_stream(ctx, math.prod(_dims(shape)), seed, seed2), shape, low, high)


@tf_op("StatelessRandomUniformInt", cpu_only=True, ignore=("dtype", "Tseed"))
def seeded_integers(
    ctx: OpContext, shape: HostArray, seed: HostArray, low: HostArray, high: HostArray
) -> HostArray:
    return _sample_integers(_seeded_stream(seed), shape, low, high)


@tf_op("StatelessRandomUniformIntV2", cpu_only=True, ignore=("dtype",))
def keyed_integers(
    ctx: OpContext,
    shape: HostArray,
    key: HostArray,
    counter: HostArray,
    alg: HostArray,
    low: HostArray,
    high: HostArray,
) -> HostArray:
    return _sample_integers(_keyed_stream(key, counter, alg), shape, low, high)


@tf_op("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", **_TRAITS)
def key_and_counter(ctx: OpContext, seed: HostArray) -> tuple[HostArray, ...]:
    key, counter = philox.scramble(*seed.tolist())
    return np.array([key], np.uint64), np.array([0, counter >> 64], np.uint64), algorithm(ctx)


@tf_op("StatelessRandomGetAlg")
def algorithm(ctx: OpContext) -> HostArray:
    return np.array(_PHILOX, np.int32)


def _categories(stream: Stream, logits: HostArray, count: int, dtype: DType) -> HostArray:
    if logits.ndim != 2 or not logits.shape[1]:
        raise OpError("the logits must be a matrix with at least one class")
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.nan_to_num(np.exp(finite - finite.max(axis=1, keepdims=True))).cumsum(axis=1)
    draws = (
        philox.uniform(stream, len(logits) * count, totals.dtype).reshape(len(logits), count) * totals[:, -1:]
    )
    picks = [np.searchsorted(row, found, side="right") for row, found in zip(totals, draws, strict=True)]
    return np.array(picks, dtype.to_numpy()).reshape(draws.shape)


@tf_op("Multinomial", **_TRAITS)
def multinomial(
    ctx: OpContext,
    logits: HostArray,
    count: HostArray,
    *,
    output_dtype: DType = _INT64,
    seed: int = 0,
    seed2: int = 0,
) -> HostArray:
    stream = _node_stream(ctx, len(logits) * int(count), seed, seed2)
    return _categories(stream, logits, int(count), output_dtype)


@tf_op("StatelessMultinomial", **_TRAITS)
def seeded_multinomial(
    ctx: OpContext, logits: HostArray, count: HostArray, seed: HostArray, *, output_dtype: DType = _INT64
) -> HostArray:
    return _categories(_seeded_stream(seed), logits, int(count), output_dtype)


@tf_op("RandomShuffle", widen=False, **_TRAITS)
def shuffle(ctx: OpContext, value: HostArray, *, seed: int = 0, seed2: int = 0) -> HostArray:
    return value[node_generator(ctx, seed, seed2).permutation(len(value))] if value.ndim else value


@tf_op("RandomGamma", **_TRAITS)
def gamma(ctx: OpContext, shape: HostArray, alpha: HostArray, *, seed: int = 0, seed2: int = 0) -> HostArray:
    values = node_generator(ctx, seed, seed2).standard_gamma(alpha, (*_dims(shape), *alpha.shape))
    return np.asarray(values).astype(alpha.dtype)


@tf_op("RandomPoisson", "RandomPoissonV2", **_TRAITS)
def poisson(
    ctx: OpContext, shape: HostArray, rate: HostArray, *, dtype: DType = _INT64, seed: int = 0, seed2: int = 0
) -> HostArray:
    values = node_generator(ctx, seed, seed2).poisson(rate, (*_dims(shape), *rate.shape))
    return np.asarray(values).astype(dtype.to_numpy())
