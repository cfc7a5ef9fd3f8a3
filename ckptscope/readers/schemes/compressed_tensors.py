"""compressed-tensors, the format of llm-compressor and vLLM. Each group of its config has its own scheme."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptscope.model import Kind, QuantizedWeight, Tensor
from ckptscope.model.storage.quantized import block_counts
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.patterns import fits_pattern
from ckptscope.readers.schemes import microscaling
from ckptscope.readers.schemes.layer import Layer, Rule, grain
from ckptscope.readers.schemes.scaled import block_of, scaled_weight

_PARTS = ("_scale", "_zero_point", "_shape", "_g_idx", "_global_scale")
_FORMATS = ("int", "float", "naive", "pack", "nvfp4-pack", "mxfp4-pack", "mxfp8")


def _weight_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    if f".{codes.name}".endswith(".weight_packed"):
        return codes.name.removesuffix("_packed")
    is_narrow = codes.dtype.bits == 8 and codes.dtype.kind in (Kind.INT, Kind.FLOAT) and codes.ndim > 1
    is_weight = f".{codes.name}".endswith(".weight")
    has_scale = codes.dtype.kind is Kind.INT and f"{codes.name}_scale" in tensors
    return codes.name if is_narrow and is_weight and (method or has_scale) else None


def _read(layer: Layer) -> QuantizedWeight:
    scales, zero_points, dims, groups, overall = layer.take(*(layer.name + part for part in _PARTS))
    is_packed, codes = layer.codes.name != layer.name, layer.codes
    settings = _group_of(layer) if is_packed or layer.settings is not None else {}
    layer.bits = layer.integer(settings, "num_bits", 8)
    kind = "int" if codes.dtype.kind is Kind.INT else "FP"
    layer.scheme = f"compressed {kind}{layer.bits}"
    scales = layer.need(scales, f"{layer.name}_scale")
    if is_packed and codes.dtype.name == "uint8" and layer.bits == 4:
        return _read_fp4(layer, settings, scales, overall)
    if settings.get("symmetric") is False:
        layer.need(zero_points, f"{layer.name}_zero_point")
    if overall is not None or layer.bits > 8:
        raise layer.unsupported(f"it has {layer.bits} bits" + (" and a global scale" if overall else ""))
    if is_packed:
        return _read_packed(
            layer, settings, layer.need(dims, f"{layer.name}_shape"), scales, zero_points, groups
        )
    if groups is not None:
        raise layer.unsupported("it has a group index, and is not packed")
    return scaled_weight(layer, scales, zero_points, _stated_block(settings))


def _group_of(layer: Layer) -> Mapping[str, Any]:
    """Its `weights`. A target is a module's name, a pattern or a class, which the files do not show."""
    settings, module = layer.need_settings(), layer.module.removesuffix(".")
    listed = settings.get("config_groups")
    ranked: dict[int, list[dict[str, Any]]] = {}
    for group in listed.values() if isinstance(listed, dict) else ():
        match group:
            case {"weights": dict(), "targets": list(targets)}:
                for target in map(str, targets):
                    if (rank := _rank(target, module, layer.path)) is not None:
                        ranked.setdefault(rank, []).append(group)
    if not ranked:
        raise layer.contradiction("is quantized, but no group of its config targets it")
    group = ranked[min(ranked)][0]
    layout = str(group.get("format") or settings.get("format"))
    if layout.removesuffix("-quantized") not in (*_FORMATS, "mixed-precision", "dense", "None"):
        raise layer.unsupported(f"its format is {layout!r}")
    weights: dict[str, Any] = group["weights"]
    return weights


def _rank(target: str, module: str, path: str) -> int | None:
    if target.startswith("re:"):
        return 1 if fits_pattern(target[3:], module, path) else None
    if target == module or not target[:1].isupper():
        return 0 if target == module else None
    return 2 if ("Embedding" in target) == ("embed" in module.rpartition(".")[2]) else 3


def _stated_block(settings: Mapping[str, Any]) -> Any:
    if settings.get("strategy") == "block":
        return settings.get("block_structure")
    return None if settings.get("group_size") in (None, -1) else [settings["group_size"]]


def _read_fp4(
    layer: Layer, settings: Mapping[str, Any], scales: Tensor, overall: Tensor | None
) -> QuantizedWeight:
    layer.expect_words(layer.codes, 8)
    size, is_mx = layer.integer(settings, "group_size"), scales.dtype.name in ("uint8", "float8_e8m0fnu")
    layer.scheme = "MXFP4" if is_mx else "NVFP4"
    microscaling.check_fp4(layer, scales, size)
    if is_mx:
        return layer.weight(f"groups of {size}", partial(microscaling.decode_fp4, size), scales)
    if layer.need(overall, f"{layer.name}_global_scale").size != 1 or size != microscaling.NV_GROUP:
        raise layer.unsupported("its scales are not those of plain NVFP4")
    return layer.weight(
        f"groups of {size}", partial(microscaling.decode_nvfp4, divides=True), scales, overall
    )


def _read_packed(
    layer: Layer,
    settings: Mapping[str, Any],
    dims: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
) -> QuantizedWeight:
    codes, bits = layer.codes, layer.bits
    layer.expect_words(codes, 32)
    if dims.shape != (codes.ndim,) or dims.dtype.kind is not Kind.INT:
        raise layer.contradiction(f"its weight_shape is {dims.dtype} {list(dims.shape)}")
    shape = layer.shape = checked_shape(dims.numpy().tolist(), where=layer.where)
    words = -(-shape[-1] * bits // 32)
    if words != codes.shape[-1] == -(-shape[-1] // (32 // bits)):
        raise layer.unsupported(f"its {bits}-bit codes are padded in each word")
    layer.expect(codes, (*shape[:-1], words), f"{list(shape)} values of {bits} bits")
    block = block_of(layer, shape, scales, _stated_block(settings))
    if zero_points is not None and zero_points.dtype.bits == 32:
        *outer, rows, count = block_counts(shape, block)
        layer.expect(zero_points, (*outer, -(-rows * bits // 32), count), f"{bits} bits")
    if settings.get("actorder") in ("group", True):
        layer.need(groups, f"{layer.name}_g_idx")
    decode = partial(_decode_packed, bits, shape, block)
    return layer.weight(grain(shape, block), decode, scales, zero_points, groups)


def _decode_packed(
    bits: int,
    shape: tuple[int, ...],
    block: tuple[int, ...],
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
) -> Tensor:
    """Signed values are packed with half their range added. Older files leave the zero points unpacked."""
    codes = packed.unpacked(bits, shape[-1])
    if zero_points is not None and zero_points.dtype.bits == 32:
        zero_points = zero_points.unpacked(bits, block_counts(shape, block)[-2], axis=-2)
    else:
        codes = codes.mapped(partial(operator.add, -(1 << bits - 1)))
    return codes.dequantized(scales, zero_points, block, groups=groups)


RULES = (Rule("compressed-tensors", ("compressed-tensors",), _weight_name, _read),)
