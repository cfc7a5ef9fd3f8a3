"""MXFP4 and NVFP4: pairs of 4-bit floats, with an 8-bit scale for each 32 or 16. Also gpt-oss's experts."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial

from ckptscope.model import QuantizedWeight, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.readers.schemes.layer import Layer, Rule

MX_GROUP, NV_GROUP = 32, 16


def as_scales(stored: Tensor) -> Tensor:
    """Bytes stand for powers of two (E8M0)."""
    return stored.mapped(_power_of_two) if stored.dtype.name == "uint8" else stored


def _power_of_two(exponents: Values) -> Values:
    import numpy as np

    return np.where(
        exponents == 255, np.float32("nan"), np.ldexp(np.float32(1), exponents.astype(np.int32) - 127)
    )


def check_fp4(layer: Layer, scales: Tensor, size: int) -> None:
    """Of codes whose last axis is packed."""
    *rows, words = layer.codes.shape
    layer.bits, layer.shape = 4, (*rows, words * layer.codes.dtype.bits // 4)
    layer.expect(scales, (*rows, -(-layer.shape[-1] // size)), f"4 bits in groups of {size}")


def decode_fp4(size: int, packed: Tensor, scales: Tensor) -> Tensor:
    codes = packed.unpacked(4, packed.shape[-1] * packed.dtype.bits // 4, dtype="float4_e2m1fn")
    return codes.dequantized(as_scales(scales), None, (*[1] * (codes.ndim - 1), size))


def decode_nvfp4(packed: Tensor, scales: Tensor, overall: Tensor, *, divides: bool = False) -> Tensor:
    """The scales are themselves quantized, with one scale for all."""
    overall = overall.mapped(partial(operator.truediv, 1)) if divides else overall
    return decode_fp4(NV_GROUP, packed, scales.dequantized(overall, None, scales.shape))


def _experts_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    is_packed = codes.dtype.name == "uint8" and codes.ndim > 2 and codes.shape[-1] == MX_GROUP // 2
    return (
        codes.name[: -len("_blocks")] if is_packed and codes.name.endswith(("_blocks", ".blocks")) else None
    )


def _read_experts(layer: Layer) -> QuantizedWeight:
    """transformers keeps the experts with their inputs first. OpenAI's own files, with `.blocks`, do not."""
    key, is_transposed = layer.codes.name.removesuffix("blocks") + "scales", layer.codes.name[-7] == "_"
    *outer, rows, groups, _ = layer.codes.shape
    last = rows, groups * MX_GROUP
    layer.bits, layer.shape = 4, (*outer, *(last[::-1] if is_transposed else last))
    (scales,) = layer.take(key)
    layer.expect(layer.need(scales, key), layer.codes.shape[:-1], "its blocks")
    return layer.weight(f"groups of {MX_GROUP}", partial(_decode_experts, is_transposed), scales)


def _decode_experts(is_transposed: bool, blocks: Tensor, scales: Tensor) -> Tensor:
    values = decode_fp4(
        MX_GROUP, blocks.reshaped((*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])), scales
    )
    *outer, rows, columns = range(values.ndim)
    return values.transposed((*outer, columns, rows)) if is_transposed else values


def _modelopt_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    is_packed = codes.dtype.name == "uint8" and codes.ndim > 1
    return codes.name if is_packed and f"{codes.name}_scale_2" in tensors else None


def _read_modelopt(layer: Layer) -> QuantizedWeight:
    scales, overall, smoothing = layer.take(
        f"{layer.name}_scale", f"{layer.name}_scale_2", f"{layer.module}pre_quant_scale"
    )
    scales = layer.need(scales, f"{layer.name}_scale")
    if smoothing or scales.dtype.name != "float8_e4m3fn" or not overall or overall.size != 1:
        raise layer.unsupported("its scales are not those of plain NVFP4")
    check_fp4(layer, scales, NV_GROUP)
    return layer.weight(f"groups of {NV_GROUP}", decode_nvfp4, scales, overall)


RULES = (
    Rule("MXFP4", ("mxfp4",), _experts_name, _read_experts),
    Rule("NVFP4", ("modelopt",), _modelopt_name, _read_modelopt),
)
