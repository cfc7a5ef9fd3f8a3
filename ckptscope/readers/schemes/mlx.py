"""MLX, which packs each row into unsigned 32-bit words."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ckptscope.model import Kind, QuantizedWeight, Tensor
from ckptscope.readers.schemes.layer import Layer, Rule
from ckptscope.readers.schemes.microscaling import as_scales

_MODES = {"affine": (4, 64), "mxfp4": (4, 32), "nvfp4": (4, 16), "mxfp8": (8, 32)}
"""The default bits and group size of each."""


def _weight_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    is_packed = codes.dtype.name == "uint32" and codes.ndim > 1 and f".{codes.name}".endswith(".weight")
    return (
        codes.name
        if is_packed and (method or codes.name.removesuffix("weight") + "scales" in tensors)
        else None
    )


def _read(layer: Layer) -> QuantizedWeight:
    scales, biases = layer.take(layer.module + "scales", layer.module + "biases")
    settings = layer.need_settings()
    if isinstance(own := settings.get(layer.module.removesuffix(".")), dict):
        settings = {"mode": "affine" if biases else settings.get("mode"), **own}
    mode = str(settings.get("mode") or "affine")
    layer.scheme = f"MLX {mode}"
    if mode not in _MODES:
        raise layer.unsupported("its mode is unknown here")
    bits = layer.bits = layer.integer(settings, "bits", _MODES[mode][0])
    size = layer.integer(settings, "group_size", _MODES[mode][1])
    *rows, words = layer.codes.shape
    if bits > 8 or (mode != "affine" and bits != _MODES[mode][0]) or words * 32 % bits:
        raise layer.contradiction(f"its rows of {words} words cannot hold {mode} codes of {bits} bits")
    layer.shape = (*rows, words * 32 // bits)
    scales, because = layer.need(scales, layer.module + "scales"), f"{bits} bits in groups of {size}"
    layer.expect(scales, (*rows, -(-layer.shape[-1] // size)), because)
    if (mode == "affine") != (scales.dtype.kind is Kind.FLOAT):
        raise layer.contradiction(f"its scales are {scales.dtype}, which the mode {mode} does not have")
    if mode == "affine":
        layer.expect(layer.need(biases, layer.module + "biases"), scales.shape, because)
    return layer.weight(f"groups of {size}", partial(_decode, mode, bits, size), scales, biases)


def _decode(mode: str, bits: int, size: int, packed: Tensor, scales: Tensor, biases: Tensor | None) -> Tensor:
    dtype = "uint8" if mode == "affine" else "float4_e2m1fn" if bits == 4 else "float8_e4m3fn"
    codes = packed.unpacked(bits, packed.shape[-1] * 32 // bits, dtype=dtype)
    if mode == "nvfp4":
        scales = scales.unpacked(8, scales.shape[-1], dtype="float8_e4m3fn")
    return codes.dequantized(as_scales(scales), None, (*[1] * (codes.ndim - 1), size), offsets=biases)


RULES = (Rule("MLX", ("mlx",), _weight_name, _read),)
