"""Which tensors are codes and scales. The tensors that are there decide, as some layers stay unquantized."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from ckptscope.model import Kind, Model, Problem, QuantizedWeight, Role, Tensor, Usage
from ckptscope.readers.common.undecodable import refused, with_weights
from ckptscope.readers.schemes import (
    bitsandbytes,
    compressed_tensors,
    gptq,
    microscaling,
    mlx,
    scaled,
    torchao,
)
from ckptscope.readers.schemes.layer import Layer, decoded
from ckptscope.readers.schemes.settings import settings_in, stated_settings
from ckptscope.sources import Location

_RULES = [
    rule
    for module in (bitsandbytes, gptq, torchao, microscaling, compressed_tensors, mlx, scaled)
    for rule in module.RULES
]
_METHODS = {method for rule in _RULES for method in rule.methods}
_SCALE = re.compile(r"scale|zero|absmax|codebook|SCB|lookup_table")
_NO_CODES = re.compile(r"(_ids|mask|bias|index|indices)$")
_ACTIVATIONS = re.compile(
    r"(input|output|activation|act_quant|\b[qkv]|\bkv)_(global_)?(scale|zero_point)(_ub)?$|\bscale_input$"
)


def with_schemes(model: Model, folder: Location) -> Model:
    """The model with its quantized weights recognized. `folder` may have their settings."""
    settings = stated_settings(model)
    free = {
        name: tensor
        for name, tensor in model.tensors.items()
        if name not in model.quantized and model.role(name) is not Role.OPTIMIZER
    }
    for name in {key for weight in model.schemes.values() for key in weight.stored}:
        free.pop(name, None)
    if settings is None and (next(_layers(model, free, ""), None) or _unknown_modules(free, "")):
        settings = settings_in(folder)
    method = settings["quant_method"] if settings else ""
    found = {}
    for layer, read in list(_layers(model, free, method)):
        if layer.codes.name in free and (layer.name == layer.codes.name or layer.name not in model.tensors):
            weight = found[layer.name] = decoded(replace(layer, settings=settings), read)
            for name in weight.stored:
                free.pop(name, None)
    found |= dict(_unknown_weights(model, free, method, found))
    if not found and method and method not in _METHODS:
        message = f"{model.path}: its config names the quantization {method!r}, which is not supported"
        hint = "Its tensors are shown as they are stored, and may not be the real weights."
        return replace(model, problems=(*model.problems, Problem("unsupported", message, hint)))
    if not (found or method):
        return model
    activations = {
        name: Usage(Role.OTHER, is_activation_scale=True) for name in free if _ACTIVATIONS.search(name)
    }
    config = (
        model.config
        if stated_settings(model) or not settings
        else {**model.config, "quantization_config": settings}
    )
    return with_weights(replace(model, usage={**model.usage, **activations}, config=config), found)


def _layers(
    model: Model, free: Mapping[str, Tensor], method: str
) -> Iterator[tuple[Layer, Callable[[Layer], QuantizedWeight]]]:
    rules = [rule for rule in _RULES if not method or method in rule.methods]
    for codes in free.values():
        for rule in rules:
            if (name := rule.weight_name(codes, free, method)) is not None:
                yield Layer(name, codes, free, None, model.metadata, model.path, rule.scheme), rule.read
                break


def _unknown_weights(
    model: Model, free: Mapping[str, Tensor], method: str, found: Mapping[str, QuantizedWeight]
) -> Iterator[tuple[str, QuantizedWeight]]:
    for module, members in _unknown_modules(free, method).items():
        codes, *others = sorted(members, key=lambda each: (not _may_be_codes(each), -each.nbytes))
        name = f"{module}weight"
        if name in found or (name in model.tensors and model.tensors[name] not in members):
            name = codes.name
        layer = Layer(name, codes, free, None, {}, model.path, method or "unknown")
        if not method:
            why = f"{codes.name!r} has {others[0].name!r} beside it, and no config says what they mean"
        else:
            why = f"{codes.name!r} is {'not laid out as expected' if method in _METHODS else 'its codes'}"
        yield name, refused([codes, *others], layer.scheme, layer.unsupported(why))


def _unknown_modules(free: Mapping[str, Tensor], method: str) -> dict[str, list[Tensor]]:
    """The tensors, less the bias, of each module that is quantized in a way that no rule knows."""

    @cache
    def members_by_module() -> dict[str, list[Tensor]]:
        members: dict[str, list[Tensor]] = {}
        for name, tensor in free.items():
            if not name.endswith("bias") and not _ACTIVATIONS.search(name):
                members.setdefault(_module(name), []).append(tensor)
        return members

    unknown = {}
    for name, tensor in free.items():
        if _may_be_codes(tensor) or (method and method not in _METHODS and tensor.ndim > 1):
            members = members_by_module().get(module := _module(name), [])
            is_scaled = any(
                each is not tensor and _SCALE.search(each.name[len(module) :]) for each in members
            )
            if members and (is_scaled or (method and _may_be_codes(tensor))):
                unknown[module] = members
    return unknown


def _module(name: str) -> str:
    """With its last dot. What lies below a `weight` belongs to that weight's module."""
    at = f".{name}".rfind(".weight.")
    return name[:at] if at >= 0 else name[: name.rfind(".") + 1]


def _may_be_codes(tensor: Tensor) -> bool:
    kind, bits = tensor.dtype.kind, tensor.dtype.bits
    is_narrow = bits <= 32 if kind in (Kind.INT, Kind.UINT) else kind is Kind.FLOAT and bits <= 8
    return is_narrow and tensor.ndim > 1 and not _NO_CODES.search(tensor.name)
