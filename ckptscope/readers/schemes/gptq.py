"""GPTQ and AWQ, which pack a transposed weight into 32-bit words, with a scale and a zero point a group."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptscope.model import QuantizedWeight, Tensor
from ckptscope.readers.common.patterns import fits_pattern
from ckptscope.readers.schemes.layer import Layer, Rule, grain

_AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)
_ZERO_POINT_OFFSETS = {"gptq": 1, "gptq_v2": 0}
"""By `checkpoint_format`. The first stores each zero point less one."""


def _gptq_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    return codes.name.removesuffix("qweight") + "weight" if f".{codes.name}".endswith(".qweight") else None


def _awq_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    """With no config, only their shapes tell the two apart: AWQ packs along the axis that the scales have."""
    name = _gptq_name(codes, tensors, method)
    if name is None or method:
        return name
    scales = name.removesuffix("weight") + "scales"
    return name if scales in tensors and tensors[scales].shape[-1:] != codes.shape[-1:] else None


def _read_gptq(layer: Layer) -> QuantizedWeight:
    zeros, scales, groups = layer.take(*(layer.module + part for part in ("qzeros", "scales", "g_idx")))
    if groups is not None and layer.codes.ndim == 2:
        layer.shape = layer.codes.shape[1], groups.size
    settings = _own_settings(layer)
    layout = str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
    if layout not in _ZERO_POINT_OFFSETS or settings.get("is_marlin_format"):
        raise layer.unsupported(f"its checkpoint_format is {layout!r}")
    bits = layer.bits = layer.integer(settings, "bits")
    if bits > 8:
        raise layer.unsupported(f"it has {bits} bits")
    layer.expect_words(layer.codes, 32, 2, 2)
    words, rows = layer.codes.shape
    _, columns = layer.shape = layer.shape or (rows, words * 32 // bits)
    layer.expect(layer.codes, (-(-columns * bits // 32), rows), f"{columns} inputs at {bits} bits")
    size = _check_groups(layer, settings, zeros, scales)
    if settings.get("desc_act") and not settings.get("static_groups") and size < columns:
        layer.need(groups, layer.module + "g_idx")
    decode = partial(_decode_gptq, bits, layer.shape, size, _ZERO_POINT_OFFSETS[layout])
    return layer.weight(grain(layer.shape, (1, size)), decode, zeros, scales, groups)


def _own_settings(layer: Layer) -> Mapping[str, Any]:
    """GPTQModel's `dynamic` and AutoRound's `extra_config` give some layers other settings."""
    settings, module = layer.need_settings(), layer.module.removesuffix(".")
    dynamic, extra = settings.get("dynamic"), settings.get("extra_config")
    if isinstance(extra, dict) and isinstance(extra.get(module), dict):
        return {**settings, **extra[module]}
    for pattern, own in dynamic.items() if isinstance(dynamic, dict) else ():
        if isinstance(own, dict) and fits_pattern(pattern.removeprefix("+:"), module, layer.path):
            return {**settings, **own}
    return settings


def _check_groups(
    layer: Layer, settings: Mapping[str, Any], zeros: Tensor | None, scales: Tensor | None
) -> int:
    """Returns the size of a group."""
    assert layer.shape is not None
    rows, columns = layer.shape
    size = layer.integer(settings, "group_size", -1)
    size = columns if size == -1 else size
    count, because = -(-columns // max(size, 1)), f"{layer.bits} bits in groups of {size}"
    layer.expect(layer.need(scales, layer.module + "scales"), (count, rows), because)
    zeros = layer.need(zeros, layer.module + "qzeros")
    layer.expect_words(zeros, 32)
    layer.expect(zeros, (count, -(-rows * layer.bits // 32)), because)
    return size


def _decode_gptq(
    bits: int,
    shape: tuple[int, ...],
    size: int,
    offset: int,
    packed: Tensor,
    zeros: Tensor,
    scales: Tensor,
    groups: Tensor | None,
) -> Tensor:
    codes = packed.transposed((1, 0)).unpacked(bits, shape[1])
    zeros = zeros.transposed((1, 0)).unpacked(bits, shape[0], axis=0).mapped(partial(operator.add, offset))
    return codes.dequantized(scales.transposed((1, 0)), zeros, (1, size), groups=groups)


def _read_awq(layer: Layer) -> QuantizedWeight:
    zeros, scales = layer.take(layer.module + "qzeros", layer.module + "scales")
    settings = _own_settings(layer)
    layer.bits = layer.integer(settings, "bits", 4)
    version = str(settings.get("format") or settings.get("version") or "gemm").lower()
    if version != "gemm" or layer.bits != 4 or settings.get("backend") == "llm-awq":
        raise layer.unsupported(f"it has {layer.bits} bits in the layout {version!r}")
    layer.expect_words(layer.codes, 32, 2, 2)
    layer.shape = layer.codes.shape[1] * 8, layer.codes.shape[0]
    size = _check_groups(layer, settings, zeros, scales)
    return layer.weight(grain(layer.shape, (1, size)), partial(_decode_awq, size), zeros, scales)


def _decode_awq(size: int, packed: Tensor, zeros: Tensor, scales: Tensor) -> Tensor:
    codes, zeros = (
        each.transposed((1, 0)).unpacked(4, scales.shape[1], axis=0, order=_AWQ_ORDER)
        for each in (packed, zeros)
    )
    return codes.dequantized(scales.transposed((1, 0)), zeros, (1, size))


RULES = (Rule("AWQ", ("awq",), _awq_name, _read_awq), Rule("GPTQ", ("gptq",), _gptq_name, _read_gptq))
