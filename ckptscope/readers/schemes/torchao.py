"""torchao's tensor subclasses, as a pickle has them or flattened into safetensors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptscope.errors import NotFoundError
from ckptscope.model import QuantizedWeight, Tensor
from ckptscope.model.storage.quantized import block_counts
from ckptscope.readers.common.text import parse_json_object
from ckptscope.readers.schemes.layer import Layer, Rule, grain

_AFFINE = ("Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor")
_ACTIVATION_PARTS = ("act_quant_scale", "act_quant_zero_point")
_FLATTENED = re.compile(r"(.*\.)?_(\w+)_qdata")


def read_subclass(
    layer: Layer, kind: str, attributes: Mapping[str, Any], names: Mapping[str, str]
) -> QuantizedWeight:
    """`names` has the stored name of each of its tensors but the codes."""
    wanted = [key for key in names if key not in _ACTIVATION_PARTS]
    parts = dict(zip(wanted, layer.take(*map(names.__getitem__, wanted)), strict=True))
    layer.scheme, codes = f"torchao {kind}", layer.codes
    if kind not in _AFFINE or codes.dtype.bits != 8 or (layer.shape or codes.shape) != codes.shape:
        raise layer.unsupported("its class lays out its codes in a way that is unknown here")
    if others := [key for key in parts if key not in ("scale", "zero_point")]:
        raise layer.unsupported(f"it has a {others[0]}")
    target = re.search(r"int([1-8])\b", _name_of(attributes.get("target_dtype")))
    layer.bits, stated = int(target[1]) if target else 8, attributes.get("block_size")
    if not isinstance(stated, list | tuple) or len(stated) != codes.ndim:
        raise layer.contradiction(f"its block_size does not fit the shape {list(codes.shape)}")
    block = tuple(layer.integer({"block_size": size}, "block_size") for size in stated)
    scales = layer.need(parts.get("scale"), names.get("scale", "scale"))
    zero_points = layer.need(parts["zero_point"], names["zero_point"]) if "zero_point" in parts else None
    if scales.ndim == codes.ndim:
        layer.expect(scales, block_counts(codes.shape, block), f"blocks of {list(block)}")
    layer.scheme = f"torchao {'FP8' if kind == 'Float8Tensor' else f'int{layer.bits}'}"
    return layer.weight(grain(codes.shape, block), partial(_decode, block), scales, zero_points)


def _name_of(dtype: Any) -> str:
    """JSON and a pickle each wrap it."""
    name = dtype.get("_data") if isinstance(dtype, dict) else getattr(dtype, "name", "")
    return name if isinstance(name, str) else ""


def _decode(block: tuple[int, ...], codes: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    return codes.dequantized(scales, zero_points, block)


def _weight_name(codes: Tensor, tensors: Mapping[str, Tensor], method: str) -> str | None:
    found = _FLATTENED.fullmatch(codes.name) if codes.name.endswith("_qdata") else None
    return f"{found[1] or ''}{found[2]}" if found else None


def _read(layer: Layer) -> QuantizedWeight:
    """The file's metadata describes each weight, as JSON under its name."""
    stem, text = layer.codes.name.removesuffix("qdata"), layer.metadata.get(layer.name)
    match parse_json_object(text, where=layer.where) if isinstance(text, str) else None:
        case {"_type": str(kind), "_data": dict(attributes), "_tensor_data_names": list(keys)}:
            names = {str(key): f"{stem}{key}" for key in keys if key != "qdata"}
            return read_subclass(layer, kind, attributes, names)
    layer.take(f"{stem}scale", f"{stem}zero_point")
    hint = "A tool that rewrote the file may have dropped its metadata."
    raise NotFoundError("the file's metadata lacks its class and block size", where=layer.where, hint=hint)


RULES = (Rule("torchao", ("torchao",), _weight_name, _read),)
