"""A tensor as a row of small pictures: a kernel's filters, a feature map's channels, or attention's heads."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ckptscope.analysis.pairing.uses import weight_uses
from ckptscope.analysis.values.plane import as_floats
from ckptscope.model import Family, Model, Tensor
from ckptscope.model.nesting import Address, inner_graphs
from ckptscope.model.storage.base import Values
from ckptscope.model.walk import origin, small_numbers, uses

_MAX_KERNEL_SIDE, _MAX_STEPS, _COLOURS = 32, 64, 3
_BY_SUFFIX = {"weight": "oihw", "kernel": "hwio"}
"""PyTorch's name for a kernel, and that of Keras and Flax."""
_HEADS = "heads"


class Tiling(NamedTuple):
    kind: Literal["filters", "channels", "heads", "pictures"]
    tile: int
    """The axis that counts the tiles."""
    height: int
    width: int
    other: int | None
    """A kernel's inputs, a picture's colours, or else the batch."""
    is_guess: bool = False

    def is_coloured(self, shape: tuple[int, ...]) -> bool:
        """Whether `other` can be shown as red, green and blue."""
        return (
            self.kind in ("filters", "pictures") and self.other is not None and shape[self.other] == _COLOURS
        )


def kernel_tiling(model: Model, tensor: Tensor) -> Tiling | None:
    """By the op that reads it, the format, its name, or at last its shape. None if it is no kernel."""
    shape = tensor.shape
    if len(shape) != 4 or 0 in shape:
        return None
    weight = model.quantized.get(tensor.name)
    used = weight_uses(model, {}).get(weight.stored[0] if weight else tensor.name, ()) if model.graph else ()
    stated = [
        *(use.axes for use in used if use.facts.family is Family.CONV),
        model.kernel_layout,
        _BY_SUFFIX.get(tensor.name.replace("/", ".").rpartition(".")[2]),
    ]
    known = next((each for each in stated if each and sorted(each) == sorted("oihw")), None)

    def tiling(layout: str) -> Tiling:
        return Tiling(
            "filters", layout.index("o"), layout.index("h"), layout.index("w"), layout.index("i"), not known
        )

    def unlikeliness(each: Tiling) -> tuple[bool, int]:
        return shape[each.height] != shape[each.width], shape[each.height] * shape[each.width]

    found = min(map(tiling, [known] if known else ["hwio", "oihw"]), key=unlikeliness)
    if shape[found.tile] == 1 and found.other is not None:  # A depthwise kernel has a filter for each input.
        found = found._replace(tile=found.other, other=found.tile)
    return found if max(shape[found.height], shape[found.width]) <= _MAX_KERNEL_SIDE else None


def activation_tiling(model: Model, name: str, shape: tuple[int, ...]) -> Tiling | None:
    """For the graph's value of this name, by the nearest op that says what its axes mean."""
    if len(shape) not in (3, 4) or 0 in shape:
        return None
    address = model.address(name)
    letters, is_input = _letters_before(address, len(shape))
    if letters == _HEADS:
        is_scores = len(shape) == 4 or shape[-1] == shape[-2]
        rank = len(shape)
        return Tiling("heads", rank - 3, rank - 2, rank - 1, 0 if rank == 4 else None) if is_scores else None
    if len(shape) != 4:
        return None
    known = letters or _letters_after(address)
    is_first = shape[1] in (1, _COLOURS) if is_input else model.require_graph().dialect.channels_first
    batch, channel, height, width = map((known or ("nihw" if is_first else "nhwi")).index, "nihw")
    if is_input and shape[channel] == _COLOURS:
        return Tiling("pictures", batch, height, width, channel, not known)
    if shape[height] * shape[width] == 1:
        return None
    return Tiling("channels", channel, height, width, batch, not known)


def _letters_before(address: Address, rank: int) -> tuple[str | None, bool]:
    """And whether the way back leads to an input through no layer."""
    order = list(range(rank))  # Which axis of the value in hand each of the tensor's own is.
    for _ in range(_MAX_STEPS):
        scope, value, _ = origin(address.scope, address.local_name)
        node = scope.graph.producers.get(value)
        if node is None or not node.inputs:
            return None, True
        facts = scope.graph.dialect.facts(node)
        if calls := [inner for inner in inner_graphs(node, scope.top.functions) if inner.is_call]:
            results = calls[0].graph.outputs[node.outputs.index(value) :]
            address = Address(scope.enter(node, calls[0]), results[0] if results else "")
            continue
        if facts.family is Family.CONV and (letters := facts.layout(0, rank)):
            return "".join(letters[at] for at in order).replace("o", "i"), False
        if facts.family is Family.MATMUL and order == sorted(order):
            is_weighted = any(origin(scope, each).constant for each in node.inputs) or not node.inputs[1:]
            return (None if is_weighted else _HEADS), False
        if facts.family is Family.TRANSPOSE:
            stated = small_numbers(origin(scope, node.inputs[-1]).constant) or facts.permutation or ()
            if sorted(stated) != sorted(order):
                break
            order = [int(stated[at]) for at in order]
        elif facts.family in (Family.RESHAPE, Family.MATMUL, Family.LOOKUP, Family.CONV):
            break
        inputs = node.inputs[::-1] if facts.family is Family.SELECT else node.inputs
        address = Address(scope, next((e for e in inputs if e and not origin(scope, e).constant), ""))
    return None, False


def _letters_after(address: Address) -> str | None:
    stops = (Family.CONV, Family.RESHAPE, Family.TRANSPOSE, Family.MATMUL, Family.SHAPE)
    found = uses(address, lambda use: use.facts.family not in stops)
    layouts = (use.facts.layout(0, 4) for use in found if use.facts.family is Family.CONV)
    return next((each.replace("o", "i") for each in layouts if each), None)


def read_tiles(tensor: Tensor, tiling: Tiling, numbers: range, other: int | None, pool: int = 1) -> Values:
    """[tile, height, width, 1] at one place on the other axis; with `other` None, all of that axis.

    Each square of `pool` values a side gives way to that of the largest magnitude, or in colour to its mean.
    """
    index = [slice(None)] * tensor.ndim
    index[tiling.tile] = slice(numbers.start, numbers.stop)
    if tiling.other is not None and other is not None:
        index[tiling.other] = slice(other, other + 1)
    axes = (tiling.tile, tiling.height, tiling.width, *([] if tiling.other is None else [tiling.other]))
    values = as_floats(tensor[tuple(index)].transpose(axes))
    values = values.reshape(*values.shape[:3], -1)
    if pool == 1:
        return values
    count, height, width, depth = values.shape
    padded = np.pad(values, ((0, 0), (0, -height % pool), (0, -width % pool), (0, 0)), mode="edge")
    squares = padded.reshape(count, -1, pool, padded.shape[2] // pool, pool, depth)
    if depth == _COLOURS:
        return np.asarray(squares.mean(axis=(2, 4)))
    low, high = squares.min(axis=(2, 4)), squares.max(axis=(2, 4))
    return np.asarray(np.where(-low > high, low, high))
