"""Activations, products and normalizations with their neighbours folded in."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations
from ckptscope.runtime.kernels.indexing import gather
from ckptscope.runtime.kernels.linalg import matmul
from ckptscope.runtime.kernels.normalization import layer_norm, rms_norm
from ckptscope.runtime.ops.onnx.convolution import conv
from ckptscope.runtime.ops.onnx.linalg import gemm
from ckptscope.runtime.ops.onnx.quantized import CONV_ATTRIBUTES
from ckptscope.runtime.registry import onnx_op

_DOMAIN = "com.microsoft"
_Activation: TypeAlias = Literal["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"]


@onnx_op("Gelu", "BiasGelu", domain=_DOMAIN)
def bias_gelu(ctx: OpContext, x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(ctx.xp, x if bias is None else x + bias)


@onnx_op("FastGelu", domain=_DOMAIN)
def fast_gelu(ctx: OpContext, x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(ctx.xp, x if bias is None else x + bias, approximate=True)


@onnx_op("QuickGelu", domain=_DOMAIN)
def quick_gelu(ctx: OpContext, x: Array, *, alpha: float = 1.702) -> Array:
    return activations.swish(ctx.xp, x, alpha)


@onnx_op("FusedMatMul", "TransposeMatMul", domain=_DOMAIN)
def fused_matmul(
    ctx: OpContext,
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, swap: int, rows_first: int) -> Array:
        x = ctx.xp.moveaxis(x, 0, -2) if rows_first else x
        return x.swapaxes(-1, -2) if swap and x.ndim > 1 else x

    y = matmul(ctx.xp, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


@onnx_op("FusedConv", domain=_DOMAIN, accepts=CONV_ATTRIBUTES)
def fused_conv(
    ctx: OpContext,
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: _Activation = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Array:
    y = conv(ctx, x, w, bias, **attributes)
    return _activate(ctx.xp, y if residual is None else y + residual, activation, activation_params)


@onnx_op("FusedGemm", domain=_DOMAIN, accepts=("alpha", "beta", "transA", "transB"))
def fused_gemm(
    ctx: OpContext,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: _Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Array:
    parameters = [value for value in (activation_alpha, activation_beta) if value is not None]
    return _activate(ctx.xp, gemm(ctx, a, b, c, **attributes), activation, parameters)


def _activate(xp: ArrayModule, x: Array, name: _Activation, parameters: Sequence[float]) -> Array:
    match name, parameters:
        case "", _:
            return x
        case "Relu", _:
            return activations.relu(xp, x)
        case "Tanh", _:
            return xp.tanh(x)
        case "Sigmoid", _:
            return activations.sigmoid(xp, x)
        case "LeakyRelu", [slope]:
            return activations.leaky_relu(xp, x, slope)
        case "HardSigmoid", [alpha, beta]:
            return activations.hard_sigmoid(xp, x, alpha, beta)
        case "Clip", [low, high]:
            return xp.clip(x, low, high)
    raise OpError(f"the activation {name} cannot take {len(parameters)} parameters")


@onnx_op("SimplifiedLayerNormalization", wide_outputs=(1,))
def simplified_layer_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Array, Array]:
    """onnxruntime puts this one in the default domain."""
    y, inverse = rms_norm(ctx.xp, x, scale, axis=axis, epsilon=epsilon)
    return y, inverse.astype(np.float32)


@onnx_op("SkipLayerNormalization", domain=_DOMAIN, wide_outputs=(1, 2))
def skip_layer_norm(
    ctx: OpContext,
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = x + skip if bias is None else x + skip + bias
    return *layer_norm(ctx.xp, total, scale, shift, axis=-1, epsilon=epsilon), total


@onnx_op("SkipSimplifiedLayerNormalization", domain=_DOMAIN, wide_outputs=(1, 2))
def skip_simplified_layer_norm(
    ctx: OpContext, x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = x + skip if bias is None else x + skip + bias
    y, inverse = rms_norm(ctx.xp, total, scale, axis=-1, epsilon=epsilon)
    return y, ctx.xp.zeros_like(inverse), inverse, total


@onnx_op("EmbedLayerNormalization", domain=_DOMAIN)
def embed_layer_norm(
    ctx: OpContext,
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Array, ...]:
    """`mask_index_type` only says whether the second output, each sequence's length, is used."""
    xp = ctx.xp
    batch, length = ids.shape
    total = gather(xp, words, ids) + gather(
        xp, positions, xp.arange(length) if position_ids is None else position_ids
    )
    if segment_ids is not None:
        total += gather(xp, segments, segment_ids)
    lengths = xp.zeros(batch, np.int32) if mask is None else (mask == 1).sum(axis=1).astype(np.int32)
    return layer_norm(xp, total, scale, shift, axis=-1, epsilon=epsilon)[0], lengths, total
