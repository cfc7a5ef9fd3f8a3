"""PyTorch's quantized modules, which keep their tensors outside `_parameters`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ckptscope.model import Role, Tensor, Usage
from ckptscope.readers.pytorch.pickles import Instance

_QUANTIZED_CLASS = re.compile(r"torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.")
_PACKED = re.compile(r"(.*\.)?_packed_params\.(?:_packed_params\.([01])|_packed_weight)")
_CELL_BIAS = re.compile(r"(.*\bparam\.0)\.1\.([01])")
"""A recurrent cell has its two biases beside the packed layers, and again in them."""


def packed_state(module: Instance, attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """What the module's state dict has besides parameters and buffers."""
    state: dict[str, Any] = {}
    for key, item in attributes.items():
        if isinstance(item, Instance) and item.name == "torch.ScriptObject" and isinstance(key, str):
            match key, item.state:
                case ("_packed_params", (inner, _)) | ("_packed_weight", ((_, [inner], *_), _)):
                    item = inner
            state[key] = item
    if not _QUANTIZED_CLASS.match(module.name):
        return state
    match module.state:
        case (_, _, _, _, _, _, _, _, _, str(), weight, bias, scale, zero_point, _):  # A convolution.
            state |= {"weight": weight, "bias": bias}
            attributes = {"scale": scale, "zero_point": zero_point}
    match attributes:
        case {"scale": float(scale), "zero_point": int(zero_point)} if abs(zero_point) < 1 << 32:
            import numpy as np

            with np.errstate(over="ignore"):
                state["scale"] = Tensor.from_array("", np.float32(scale))
            state["zero_point"] = Tensor.from_array("", np.int64(zero_point))
    return state


def packed_aliases(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The names that a packed layer's tensors have in the unquantized model."""
    found = (_PACKED.fullmatch(name) for name in tensors if "_packed_" in name)
    return {each[0]: (each[1] or "") + ("bias" if each[2] == "1" else "weight") for each in found if each}


def packed_usage(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Usage]]:
    """For a model that has quantized tensors."""
    for name in tensors:
        if (found := _CELL_BIAS.fullmatch(name)) and (twin := f"{found[1]}.4.{found[2]}.0.1") in tensors:
            yield twin, Usage(Role.PARAMETER, tied_to=name)
        pair = name, name.removesuffix("zero_point") + "scale"
        if name.endswith("zero_point") and all(key in tensors and tensors[key].size == 1 for key in pair):
            yield from ((key, Usage(Role.OTHER, is_activation_scale=True)) for key in pair)
