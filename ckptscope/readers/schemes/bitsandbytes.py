"""bitsandbytes: NF4 and FP4, whose scales may be quantized too, and LLM.int8. They need no config."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from functools import partial

from ckptscope.limits import check_limit
from ckptscope.model import QuantizedWeight, Tensor
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.text import parse_json_object
from ckptscope.readers.schemes.layer import Layer, Rule

_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")
_PARTS = (".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map")
_MAX_STATE_NBYTES = 1 << 16


def _four_bit_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    has_parts = any(codes.name + part in tensors for part in (*_STATES, *_PARTS))
    is_column = method == "bitsandbytes" and codes.dtype.name == "uint8" and codes.shape[1:] == (1,)
    return codes.name if has_parts or is_column else None


def _read_four_bit(layer: Layer) -> QuantizedWeight:
    layer.bits = 4
    nf4, fp4, absmax, levels, outer, inner_levels = layer.take(*(layer.name + p for p in (*_STATES, *_PARTS)))
    stored = layer.need(nf4 or fp4, f"{layer.name}.quant_state")
    layer.scheme = "bitsandbytes NF4" if nf4 else "bitsandbytes FP4"
    check_limit("the size of its quant_state", stored.size, _MAX_STATE_NBYTES, where=layer.where)
    state = parse_json_object(stored.numpy().tobytes(), where=layer.where)
    dims, size = state.get("shape"), layer.integer(state, "blocksize")
    if not isinstance(dims, list) or set(map(type, dims)) != {int}:
        raise layer.contradiction(f"its quant_state gives the shape as {dims!r:.60}")
    shape = layer.shape = checked_shape(dims, where=layer.where)
    if layer.codes.nbytes != (needed := -(-math.prod(shape) // 2)):
        raise layer.contradiction(f"has {layer.codes.nbytes:,} bytes, where {dims} needs {needed:,}")
    absmax = layer.need(absmax, f"{layer.name}.absmax")
    layer.expect(layer.need(levels, f"{layer.name}.quant_map"), (16,), "4 bits")
    nested = None
    if "nested_blocksize" in state or absmax.dtype.bits == 8:
        layer.need(outer, f"{layer.name}.nested_absmax")
        layer.need(inner_levels, f"{layer.name}.nested_quant_map")
        if not isinstance(offset := state.get("nested_offset"), float) or absmax.dtype.name != "uint8":
            raise layer.contradiction("its quant_state does not fit its quantized scales")
        nested = layer.integer(state, "nested_blocksize"), offset
    detail = f"groups of {size}" + (", double quantized" if nested else "")
    return layer.weight(
        detail, partial(_decode_nested, shape, size, nested), absmax, levels, outer, inner_levels
    )


def _decode_nested(
    shape: tuple[int, ...],
    size: int,
    nested: tuple[int, float] | None,
    packed: Tensor,
    absmax: Tensor,
    levels: Tensor,
    outer: Tensor,
    inner_levels: Tensor,
) -> Tensor:
    if nested is not None:
        absmax = absmax.reshaped([absmax.size]).dequantized(outer, None, nested[:1], levels=inner_levels)
        absmax = absmax.mapped(partial(operator.add, nested[1]))
    return decode_four_bit(shape, size, packed, absmax, levels)


def decode_four_bit(
    shape: tuple[int, ...], size: int, packed: Tensor, scales: Tensor, levels: Tensor
) -> Tensor:
    """Blocks run through the flat weight, and the high nibble is first. The bytes may pose as any type."""
    codes = packed.reshaped([packed.size]).unpacked(4, math.prod(shape), order=(1, 0))
    return codes.dequantized(scales, None, [size], levels=levels).reshaped(shape)


def _int8_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    is_weight = codes.dtype.name == "int8" and f".{codes.name}".endswith(".weight")
    return (
        codes.name if is_weight and (method or codes.name.removesuffix("weight") + "SCB" in tensors) else None
    )


def _read_int8(layer: Layer) -> QuantizedWeight:
    layer.bits = 8
    scales, layout = layer.take(layer.module + "SCB", layer.module + "weight_format")
    layer.expect_words(layer.codes, 8, 2, 2)
    if layout is not None and (layout.size != 1 or layout.numpy().any()):
        raise layer.unsupported("its weight_format is the tiling of one kind of GPU")
    layer.expect(layer.need(scales, layer.module + "SCB"), layer.codes.shape[:1], "its rows")
    return layer.weight("per channel", _decode_int8, scales)


def _decode_int8(codes: Tensor, absmax: Tensor) -> Tensor:
    return codes.dequantized(absmax.mapped(partial(operator.mul, 1 / 127)), None, (1, codes.shape[1]))


RULES = (
    Rule("bitsandbytes", ("bitsandbytes",), _four_bit_name, _read_four_bit),
    Rule("bitsandbytes int8", ("bitsandbytes",), _int8_name, _read_int8),
)
