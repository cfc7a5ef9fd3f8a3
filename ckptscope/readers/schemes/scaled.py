"""FP8 and int8 weights that are stored in their own shape, with scales for the tensor, channels or blocks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptscope.model import Kind, QuantizedWeight, Tensor
from ckptscope.model.storage.quantized import block_counts
from ckptscope.readers.schemes.layer import Layer, Rule, grain
from ckptscope.readers.schemes.microscaling import as_scales


def scale_names(name: str) -> list[str]:
    """`_scale_inv` is a factor too, despite its name. The last two are DeepSeek's and ComfyUI's."""
    module = name.removesuffix("weight")
    return [
        f"{name}_scale_inv",
        f"{name}_scale",
        *([f"{module}scale", f"{module}scale_weight"] * (module != name)),
    ]


def _is_fp8(tensor: Tensor) -> bool:
    return tensor.dtype.kind is Kind.FLOAT and tensor.dtype.bits == 8


def _fp8_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    """With no config and no scale, it is a plain cast."""
    if codes.ndim < 2 or "scale" in codes.name.rpartition(".")[2] or codes.dtype.kind is not Kind.FLOAT:
        return None
    if not _is_fp8(codes):  # Codes that were cast to a wider type still need their scales.
        return codes.name if f"{codes.name}_scale_inv" in tensors else None
    return codes.name if method or any(name in tensors for name in scale_names(codes.name)) else None


def _read_fp8(layer: Layer) -> QuantizedWeight:
    layer.bits, names = 8, scale_names(layer.name)
    stated = (layer.settings or {}).get("weight_block_size")
    key = next((name for name in names if name in layer.tensors), names[stated is None])
    (scales,) = layer.take(key)
    return scaled_weight(layer, layer.need(scales, key), None, stated)


def scaled_weight(layer: Layer, scales: Tensor, zero_points: Tensor | None, stated: Any) -> QuantizedWeight:
    block = block_of(layer, layer.codes.shape, scales, stated)
    return layer.weight(grain(layer.codes.shape, block), partial(_decode, block), scales, zero_points)


def block_of(layer: Layer, shape: tuple[int, ...], scales: Tensor, stated: Any) -> tuple[int, ...]:
    """`stated` is the config's block, for the last axes. Shapes cannot tell it: one may be partial."""
    if isinstance(stated, list) and 0 < len(stated) <= len(shape):
        sizes = [layer.integer({"the block size": size}, "the block size") for size in stated]
        block = (*[1] * (len(shape) - len(sizes)), *sizes)
        if scales.ndim or block_counts(shape, block) == (1,) * len(shape):
            layer.expect(scales, block_counts(shape, block), f"blocks of {sizes}")
            return block
    if scales.size == 1:
        return shape
    counts = (*scales.shape, *[1] * (len(shape) - scales.ndim))
    by_axes = len(counts) == len(shape) and all(n in (1, size) for n, size in zip(counts, shape, strict=True))
    if by_axes and 1 in counts:
        return tuple(size if count == 1 else 1 for count, size in zip(counts, shape, strict=True))
    layer.need_settings()
    raise layer.contradiction(
        f"has scales of the shape {list(scales.shape)}, but its config states no blocks"
    )


def _decode(block: tuple[int, ...], codes: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    return codes.dequantized(as_scales(scales), zero_points, block)


RULES = (Rule("FP8", ("fp8", "fbgemm_fp8", "modelopt"), _fp8_name, _read_fp8),)
