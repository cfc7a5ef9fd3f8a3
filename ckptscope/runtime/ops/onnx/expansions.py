"""Ops that run as the function by which the standard defines them."""

from typing import Any, Literal

from ckptscope.model.dtypes import from_numpy
from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import onnx_op

_ATTENTION = (
    *("is_causal", "kv_num_heads", "q_num_heads", "scale", "softcap"),
    *("softmax_precision", "left_window_size", "right_window_size"),
)
_LINEAR_ATTENTION = ("chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule", "v_num_heads")
_PACKING = ("axis", "bits", "group_size", "output_type", "radix")


@onnx_op("RotaryEmbedding", since=23, accepts=("interleaved", "num_heads", "rotary_embedding_dim"))
@onnx_op("LinearAttention", since=27, widen=False, accepts=_LINEAR_ATTENTION)
@onnx_op("GeGLU", since=29, accepts=("approximate",))
@onnx_op("SwiGLU", since=28, accepts=("alpha",))
@onnx_op("GroupedMatMul", since=29, accepts=("transB",))
@onnx_op("Pack", "Unpack", since=29, accepts=_PACKING)
def expand(ctx: OpContext, *inputs: Array, **attributes: Any) -> tuple[Array, ...]:
    """A definition may depend on its inputs' types and ranks, so there is one for each set of these."""
    from ckptscope.readers.onnx.standard import standard_function  # It imports onnx, which is slow.

    types = tuple(None if x is None else (from_numpy(x.dtype), x.ndim) for x in inputs)
    if types not in ctx.cache:
        ctx.cache[types] = standard_function(ctx.node, attributes, ctx.opsets[ctx.node.domain], types)
    return ctx.body(ctx.cache[types], attributes)(*inputs)


@onnx_op("Attention", since=23, accepts=_ATTENTION)
def attention(
    ctx: OpContext, *inputs: Array, qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0, **attributes: Any
) -> tuple[Array, ...]:
    return expand(ctx, *inputs, qk_matmul_output_mode=qk_matmul_output_mode, **attributes)


@onnx_op("BlackmanWindow", "HannWindow", since=17, accepts=("output_datatype",))
@onnx_op("HammingWindow", since=17, accepts=("output_datatype", "alpha", "beta"))
def window(
    ctx: OpContext, size: Array, *, periodic: Literal[0, 1] = 1, **attributes: Any
) -> tuple[Array, ...]:
    return expand(ctx, size, periodic=periodic, **attributes)
