"""Products with quantized weights, and ops from codes to codes."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, quantization
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.kernels.indexing import checked_indices, gather
from ckptscope.runtime.kernels.linalg import matmul
from ckptscope.runtime.kernels.quantization import broadcastable, dequantize, unpack_bits
from ckptscope.runtime.ops.onnx.microsoft.fused import embed_layer_norm
from ckptscope.runtime.ops.onnx.pooling import average_pool, global_average_pool
from ckptscope.runtime.ops.onnx.quantized import per_column
from ckptscope.runtime.registry import onnx_op

_DOMAIN = "com.microsoft"
_POOLING = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")
_MAX_BLOCK_WEIGHTS = 1 << 19
"""Unpacked weights are up to 16 times their stored size, so only so many exist at a time."""


@onnx_op("MatMulNBits", domain=_DOMAIN, ignore=("accuracy_level",))
def matmul_n_bits(
    ctx: OpContext,
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Array:
    """`accuracy_level` allows less precision than this has, but does not ask for it."""
    xp, step = ctx.xp, max(1, _MAX_BLOCK_WEIGHTS // K)

    def bands() -> Iterator[tuple[slice, Array]]:
        blocks = -(-K // block_size)
        codes, factors = packed.reshape(N, blocks * block_size * bits // 8), scales.reshape(N, blocks)
        middles = xp.full((N, blocks), 2 ** (bits - 1), np.uint8) if zeros is None else zeros
        if zeros is not None and zeros.dtype == np.uint8:
            middles = unpack_bits(xp, zeros.reshape(N, -(-blocks * bits // 8)), bits)[:, :blocks]
        middles = middles.reshape(N, blocks).astype(np.float32)
        block_of = None if groups is None else checked_indices(xp, groups[:K], blocks)
        for rows in (slice(start, start + step) for start in range(0, N, step)):
            own = unpack_bits(xp, codes[rows], bits)
            if block_of is None:
                own = dequantize(
                    own.reshape(len(own), blocks, -1), factors[rows, :, None], middles[rows, :, None]
                )
                yield rows, own.reshape(len(own), -1)[:, :K].T
            else:
                yield (
                    rows,
                    dequantize(
                        own[:, :K], factors[rows].take(block_of, 1), middles[rows].take(block_of, 1)
                    ).T,
                )

    def unpacked() -> Array:
        whole = xp.empty((K, N), np.float32)
        for columns, weights in bands():
            whole[:, columns] = weights
        return whole

    key = ("unpacked", K, N, block_size, bits, xp is np)
    if (
        kept := ctx.state.kept.derived(key, [packed, scales, zeros, groups], 4 * K * N, unpacked)
    ) is not None:
        return _plus(matmul(xp, a, kept), bias)
    return _plus(xp.concatenate([matmul(xp, a, weights) for _, weights in bands()], -1), bias)


@onnx_op("GatherBlockQuantized", domain=_DOMAIN)
def gather_block_quantized(
    ctx: OpContext,
    table: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: int = 1,
) -> Array:
    """Rows of an embedding table. uint8 packs its codes, and its default zero point is the middle one."""
    xp, axis = ctx.xp, normalize_axis(quantize_axis, table.ndim)
    if axis == 0:
        raise OpError("blocks along the gathered axis are not supported")
    codes, scales = (gather(xp, x, indices.reshape(-1), wrap=True) for x in (table, scales))
    zeros = None if zeros is None else gather(xp, zeros, indices.reshape(-1), wrap=True)
    if table.dtype == np.uint8:
        codes = unpack_bits(xp, codes, bits)
        middle = xp.full(scales.shape, 2 ** (bits - 1), np.uint8)
        zeros = middle if zeros is None else unpack_bits(xp, zeros, bits)[..., : scales.shape[-1]]
    scales, zeros = (
        None if x is None else broadcastable(xp, x, codes.shape, axis, block_size) for x in (scales, zeros)
    )
    return dequantize(codes, scales, zeros).reshape(*indices.shape, *codes.shape[1:])


@onnx_op("QEmbedLayerNormalization", domain=_DOMAIN)
def quantized_embed_layer_norm(
    ctx: OpContext, ids: Array, segment_ids: Array | None, *inputs: Array, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    """The five tables and the mask are followed by the tables' scales, and then by their zero points."""
    if len(inputs) != 16:
        raise OpError("each table needs a scale and a zero point")
    tables = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    floats = [None if codes is None else dequantize(codes, scale, zero) for codes, scale, zero in tables]
    words, positions, segments, gamma, beta = floats
    mask = inputs[5]
    return embed_layer_norm(
        ctx, ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon
    )[:2]


@onnx_op("DynamicQuantizeMatMul", domain=_DOMAIN)
def dynamic_quantize_matmul(
    ctx: OpContext, a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    return _plus(quantization.dynamic_matmul(ctx.xp, a, b, per_column(b_scale), per_column(b_zero)), bias)


@onnx_op("MatMulIntegerToFloat", domain=_DOMAIN)
def matmul_integer_to_float(
    ctx: OpContext,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    sums = quantization.integer_matmul(ctx.xp, a, b, _single(a_zero), per_column(b_zero))
    return _plus(sums.astype(np.float32) * (per_column(a_scale) * per_column(b_scale)), bias)


@onnx_op("QGemm", domain=_DOMAIN)
def quantized_gemm(
    ctx: OpContext,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    a, b = a.T if transA else a, b.T if transB else b
    sums = _plus(quantization.integer_matmul(ctx.xp, a, b, _single(a_zero), b_zero), c).astype(np.float32)
    factor = alpha * _single(a_scale) * b_scale
    if y_scale is None:
        return sums * factor
    dtype = a.dtype if y_zero is None else y_zero.dtype
    return quantization.quantize(ctx.xp, sums * (factor / y_scale), _single(y_zero), dtype)


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


def _single(value: Array | None) -> Array:
    return None if value is None else value.reshape(())


def _requantized(
    xp: ArrayModule, function: Callable[..., Array], operands: int, *inputs: Array | None
) -> Array:
    """A function of floats applied to codes.

    Each operand comes with its scale and zero point. The result's scale and zero point follow.
    """
    if not operands or len(inputs) - 3 * operands not in (1, 2):
        raise OpError("each operand and the result need a scale and a zero point")
    padded: list[Array] = [*inputs, None]
    triples = (padded[at : at + 3] for at in range(0, 3 * operands, 3))
    y = function(*(dequantize(codes, _single(scale), _single(zero)) for codes, scale, zero in triples))
    scale, zero = map(_single, padded[3 * operands :][:2])
    return quantization.quantize(xp, y / scale, zero, padded[0].dtype)


@onnx_op("QLinearAdd", domain=_DOMAIN)
def qlinear_add(ctx: OpContext, *inputs: Array) -> Array:
    return _requantized(ctx.xp, ctx.xp.add, 2, *inputs)


@onnx_op("QLinearMul", domain=_DOMAIN)
def qlinear_mul(ctx: OpContext, *inputs: Array) -> Array:
    return _requantized(ctx.xp, ctx.xp.multiply, 2, *inputs)


@onnx_op("QLinearSigmoid", domain=_DOMAIN)
def qlinear_sigmoid(ctx: OpContext, *inputs: Array) -> Array:
    return _requantized(ctx.xp, lambda x: activations.sigmoid(ctx.xp, x), 1, *inputs)


@onnx_op("QLinearLeakyRelu", domain=_DOMAIN)
def qlinear_leaky_relu(ctx: OpContext, *inputs: Array, alpha: float = 0.01) -> Array:
    return _requantized(ctx.xp, lambda x: activations.leaky_relu(ctx.xp, x, alpha), 1, *inputs)


@onnx_op("QLinearSoftmax", domain=_DOMAIN)
def qlinear_softmax(ctx: OpContext, codes: Array, *inputs: Array, opset: int, axis: int = -1) -> Array:
    axes = (axis,) if opset >= 13 else tuple(range(codes.ndim))[axis:]
    return _requantized(ctx.xp, lambda x: activations.softmax(ctx.xp, x, axes=axes), 1, codes, *inputs)


@onnx_op("QLinearConcat", domain=_DOMAIN)
def qlinear_concat(ctx: OpContext, scale: Array, zero: Array, *inputs: Array, axis: int) -> Array:
    return _requantized(
        ctx.xp, lambda *xs: ctx.xp.concatenate(xs, axis), len(inputs) // 3, *inputs, scale, zero
    )


@onnx_op("QLinearGlobalAveragePool", domain=_DOMAIN)
def qlinear_global_average_pool(ctx: OpContext, *inputs: Array, channels_last: Literal[0] = 0) -> Array:
    return _requantized(ctx.xp, lambda x: global_average_pool(ctx, x), 1, *inputs)


@onnx_op("QLinearAveragePool", domain=_DOMAIN, accepts=_POOLING)
def qlinear_average_pool(
    ctx: OpContext, *inputs: Array, channels_last: Literal[0] = 0, **pooling: Any
) -> Array:
    return _requantized(ctx.xp, lambda x: average_pool(ctx, x, **pooling), 1, *inputs)
