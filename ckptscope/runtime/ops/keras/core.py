"""Dense layers, embeddings, merges and masks, and the layers that do nothing outside training."""

from functools import reduce
from typing import Any, Literal

import numpy as np

from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import casting, indexing, linalg, shaping
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.ops.keras.activations import activate, known_activations
from ckptscope.runtime.registry import keras_op

_RANDOM = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur
    Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation
    Width Zoom"""
_MERGES = {
    "Add": "add",
    "Average": "add",
    "Subtract": "subtract",
    "Multiply": "multiply",
    "Maximum": "maximum",
}


def as_float(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float32)


def finished(ctx: OpContext, y: Array, bias: Array | None, activation: str | None) -> Array:
    return activate(ctx, y if bias is None else y + bias, activation)


@keras_op("Dense", streamed=("kernel",), ignore=("units", "use_bias"), check=known_activations)
def dense(
    ctx: OpContext, x: Array, *, kernel: Array, bias: Array | None = None, activation: str | None = None
) -> Array:
    return finished(ctx, linalg.matmul(ctx.xp, as_float(x), kernel), bias, activation)


@keras_op("EinsumDense", ignore=("output_shape", "bias_axes"), check=known_activations)
def einsum_dense(
    ctx: OpContext,
    x: Array,
    *,
    kernel: Array,
    equation: str,
    bias: Array | None = None,
    activation: str | None = None,
) -> Array:
    return finished(ctx, linalg.einsum(ctx.xp, equation, [as_float(x), kernel]), bias, activation)


@keras_op("Embedding", streamed=("embeddings",), widen=False, ignore=("input_dim", "output_dim", "mask_zero"))
def embedding(ctx: OpContext, x: Array, *, embeddings: Array) -> Array:
    return indexing.gather(ctx.xp, embeddings, x.astype(np.int64))


@keras_op("Identity", "ActivityRegularization", "GaussianNoise", "GaussianDropout", "AlphaDropout", "Dropout")
@keras_op(*(f"SpatialDropout{rank}D" for rank in (1, 2, 3)), *(f"Random{each}" for each in _RANDOM.split()))
def inference(ctx: OpContext, x: Array, *, training: Literal[False] = False, **settings: Any) -> Array:
    return as_float(x) if ctx.node.op.startswith("Random") else x


@keras_op("Functional", "Model", "Sequential", widen=False)
def model_outputs(ctx: OpContext, x: tuple[Value, ...]) -> tuple[Value, ...]:
    return x


@keras_op("Cast", widen=False)
@keras_op("cast", domain="ops", widen=False)
def cast(ctx: OpContext, x: Array, dtype: str) -> Array:
    if dtype not in DTYPES:
        raise OpError(f"there is no type {dtype!r}")
    target = DTYPES[dtype].to_numpy()
    return casting.cast(x if casting.is_native(target) else ctx.host(x), target)


@keras_op("Rescaling", ignore=("data_format",))
def rescaling(ctx: OpContext, x: Array, *, scale: Any, offset: Any = 0.0) -> Array:
    x = as_float(x)
    scale, offset = (ctx.xp.asarray(np.array(each, x.dtype)) for each in (scale, offset))
    return x * scale + offset


@keras_op(*_MERGES, "Minimum")
def merge(ctx: OpContext, x: tuple[Array, ...]) -> Array:
    """An input with fewer axes gets more after its batch."""
    x = x if isinstance(x, tuple) else (x,)
    rank = max(each.ndim for each in x)
    parts = [each.reshape(*each.shape[:1], *[1] * (rank - each.ndim), *each.shape[1:]) for each in x]
    total = reduce(getattr(ctx.xp, _MERGES.get(ctx.node.op, "minimum")), parts)
    return total / len(x) if ctx.node.op == "Average" else total


@keras_op("Concatenate", widen=False)
def concatenate(ctx: OpContext, x: Array, *, axis: int = -1) -> Array:
    return shaping.concatenate(ctx.xp, x if isinstance(x, tuple) else [x], axis)


@keras_op("Dot")
def dot(ctx: OpContext, x: tuple[Array, Array], *, axes: Any, normalize: bool = False) -> Array:
    xp, rows = ctx.xp, []
    for each, axis in zip(x, axes if isinstance(axes, tuple) else (axes, axes), strict=True):
        each = xp.moveaxis(each, normalize_axis(axis, each.ndim), -1)
        rows.append(unit_length(ctx, each, (-1,)) if normalize else each)
    a, b = (each.reshape(len(each), -1, each.shape[-1]) for each in rows)
    y = linalg.matmul(xp, a, b.swapaxes(1, 2))
    return y.reshape(len(y), *((*rows[0].shape[1:-1], *rows[1].shape[1:-1]) or (1,)))


def unit_length(ctx: OpContext, x: Array, axes: tuple[int, ...] | None, epsilon: float = 1e-12) -> Array:
    return x / ctx.xp.sqrt(ctx.xp.maximum((x * x).sum(axis=axes, keepdims=True), epsilon))


@keras_op("LayerScale", ignore=("init_values",))
def layer_scale(ctx: OpContext, x: Array, *, gamma: Array, projection_dim: int) -> Array:
    """That of Keras's own ConvNeXt."""
    return x * gamma.reshape(projection_dim)


@keras_op("CustomScaleLayer")
def scaled_residual(ctx: OpContext, x: tuple[Array, Array], *, scale: float) -> Array:
    """That of Keras's own InceptionResNetV2."""
    first, second = x
    return first + second * scale


@keras_op("Masking")
def masking(ctx: OpContext, x: Array, *, mask_value: float = 0.0) -> Array:
    return x * masking_mask(ctx, x, mask_value=mask_value)[..., None]


@keras_op("Masking", domain="mask")
def masking_mask(ctx: OpContext, x: Array, *, mask_value: float) -> Array:
    return (x != mask_value).any(axis=-1)


@keras_op("Embedding", domain="mask")
def embedding_mask(ctx: OpContext, x: Array, *, mask_value: float) -> Array:
    return x != mask_value


@keras_op("Merge", domain="mask")
def merged_mask(ctx: OpContext, *, masks: tuple[Array, ...], needs_all: bool) -> Array:
    """Keras 2 keeps a step that every input keeps, and Keras 3 one that any does."""
    return reduce(ctx.xp.logical_and if needs_all else ctx.xp.logical_or, [m for m in masks if m is not None])


@keras_op("Concatenate", domain="mask")
def concatenated_mask(
    ctx: OpContext, x: tuple[Array, ...], *, masks: tuple[Array, ...], needs_all: bool, axis: int
) -> Array:
    xp, parts = ctx.xp, []
    for each, mask in zip(x, masks, strict=True):
        mask = xp.ones((), bool) if mask is None else mask[..., None] if mask.ndim < each.ndim else mask
        parts.append(xp.broadcast_to(mask, each.shape))
    joined = shaping.concatenate(xp, parts, axis)
    return joined.all(axis=-1) if needs_all else joined.any(axis=-1)
