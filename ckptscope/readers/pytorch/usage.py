"""What a checkpoint's tensors are for, and how far its training had come."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from ckptscope.model import Role, Tensor, Usage
from ckptscope.readers.common.roles import averaged_copies, guess_usage
from ckptscope.readers.pytorch.contents import Contents
from ckptscope.readers.pytorch.packed import packed_usage

_SLOT = re.compile(r"(?:(.*)\.)?state\.([0-9]+)\.[^.]+")
"""An optimizer's state dict numbers its parameters, where the model's names them."""
_NAMED_SLOT = re.compile(r"(?:.*optim.*?\.)?state\.(.+\.(?:weight|bias)|(?<=\.state\.).+)\.[^.]+")
_BOOKKEEPING = re.compile(r"(?:callbacks|loops|(?:lr_)?schedulers?|(?:\w+_)?rng(?:_states?)?)(?:\.|$)")
_STEP_KEYS = ("global_step", "step", "steps", "iteration", "iter", "iter_num", "num_updates")
_PARAMETER = Usage(Role.PARAMETER)


def usage_of(contents: Contents, tensors: Mapping[str, Tensor]) -> dict[str, Usage]:
    usage = guess_usage(tensors, averages=False)
    usage |= {
        name: Usage(Role.OTHER) for name in tensors if name in contents.transient or _BOOKKEEPING.match(name)
    }
    optimizers = _slots_by_optimizer(tensors)
    for slots in optimizers.values():
        usage |= {name: Usage(Role.OPTIMIZER) for names in slots.values() for name in names}
    usage |= averaged_copies(tensors, usage)
    _mark_ties(contents, usage)
    parameters = [tensor for name, tensor in tensors.items() if name not in usage]
    for path, slots in optimizers.items():
        for numbers in _parameter_groups(contents.metadata, path) or [sorted(slots)]:
            usage |= _with_owners([slots[n] for n in numbers if n in slots], parameters, tensors)
    usage |= named_owners(tensors)
    if any(each.quantization for each in contents.tensors.values()):
        usage.update(packed_usage(tensors))
    for name, rebuilt in contents.tensors.items():
        if rebuilt.quantization is not None:
            usage[name] = replace(usage.get(name, _PARAMETER), quantization=rebuilt.quantization)
    return usage


def named_owners(tensors: Mapping[str, Tensor]) -> dict[str, Usage]:
    """A distributed optimizer's slots have their owners' names: `optim.state.0.weight.exp_avg`."""
    slots = {
        name: found[1] for name in tensors if "state." in name and (found := _NAMED_SLOT.fullmatch(name))
    }
    known = (
        {key: name for name in tensors if name not in slots for key in (name.partition(".")[2], name)}
        if slots
        else {}
    )
    return {name: Usage(Role.OPTIMIZER, known[owner]) for name, owner in slots.items() if owner in known}


def _mark_ties(contents: Contents, usage: dict[str, Usage]) -> None:
    """The first name of a role counts, so a parameter is never hidden behind its average."""
    first: dict[tuple[Hashable, Role], str] = {}
    for name, rebuilt in contents.tensors.items():
        own = usage.get(name, _PARAMETER)
        if rebuilt.identity is not None and first.setdefault((rebuilt.identity, own.role), name) != name:
            usage[name] = replace(own, tied_to=first[rebuilt.identity, own.role])


def _slots_by_optimizer(tensors: Mapping[str, Tensor]) -> dict[str, dict[int, list[str]]]:
    optimizers: dict[str, dict[int, list[str]]] = {}
    for name in tensors:
        found = _SLOT.fullmatch(name) if "state." in name else None
        # A model may have a list of layers that is called `state`.
        if found and len(found[2]) < 20 and not name.endswith((".weight", ".bias")):
            optimizers.setdefault(found[1] or "", {}).setdefault(int(found[2]), []).append(name)
    return optimizers


def _parameter_groups(plain: Any, path: str) -> list[list[int]]:
    """The numbers of the parameters in each group of the optimizer at `path`."""
    for key in [*filter(None, path.split(".")), "param_groups"]:
        items = {str(at): item for at, item in enumerate(plain)} if isinstance(plain, list) else plain
        plain = items.get(key) if isinstance(items, dict) else None
    groups = (
        [each.get("params") for each in plain if isinstance(each, dict)] if isinstance(plain, list) else []
    )
    return [[n for n in group if isinstance(n, int)] for group in groups if isinstance(group, list)]


def _with_owners(
    slots: list[list[str]], parameters: list[Tensor], tensors: Mapping[str, Tensor]
) -> dict[str, Usage]:
    """The file does not say whose a slot is. An owner is given where the shapes leave one choice.

    A group has its parameters in the model's order, with frozen ones and buffers left out. So the
    earliest and the latest way to find the slots' shapes in that order agree on those that are certain.
    """
    shapes = [max((tensors[name].shape for name in names), key=len) for names in slots]
    earliest = _subsequence(shapes, parameters)
    latest = _subsequence(shapes[::-1], parameters[::-1])[::-1]
    if not earliest:  # They are in another order, so only a shape that comes once tells.
        by_shape: dict[tuple[int, ...], list[str]] = {}
        for tensor in parameters:
            by_shape.setdefault(tensor.shape, []).append(tensor.name)
        earliest, latest = ([by_shape.get(shape, [""])[end] for shape in shapes] for end in (0, -1))
    return {
        name: Usage(Role.OPTIMIZER, owner)
        for names, owner, other in zip(slots, earliest, latest, strict=True)
        if owner and owner == other
        for name in names
    }


def _subsequence(shapes: list[tuple[int, ...]], tensors: list[Tensor]) -> list[str]:
    rest = iter(tensors)
    found = [next((tensor.name for tensor in rest if tensor.shape == shape), "") for shape in shapes]
    return found if all(found) else []


def stored_step(metadata: Mapping[str, Any]) -> int | None:
    return next((metadata[key] for key in _STEP_KEYS if type(metadata.get(key)) is int), None)
