"""The filters of a two-dimensional convolution, as small images."""

from __future__ import annotations

from typing import NamedTuple

from ckptscope.analysis.values.plane import as_floats
from ckptscope.model import Dialect, Tensor
from ckptscope.model.storage.base import Values

_MAX_SIDE = 32
_COLOURS = 3


class FilterAxes(NamedTuple):
    outputs: int
    height: int
    width: int
    inputs: int


def filter_axes(shape: tuple[int, ...], dialect: Dialect | None) -> FilterAxes | None:
    """How a kernel of this shape is laid out; None if it is no kernel.

    With no graph to say so, its sides are taken to be the pair of axes that is square, or else smaller.
    """
    if len(shape) != len(FilterAxes._fields) or 0 in shape:
        return None

    def unlikeliness(axes: FilterAxes) -> tuple[bool, int]:
        height, width = shape[axes.height], shape[axes.width]
        return height != width, height * width

    layouts = [dialect.kernel_layout] if dialect else ["hwio", "oihw"]
    axes = min((FilterAxes(*map(layout.index, "ohwi")) for layout in layouts), key=unlikeliness)
    return axes if max(shape[axes.height], shape[axes.width]) <= _MAX_SIDE else None


def is_coloured(shape: tuple[int, ...], axes: FilterAxes) -> bool:
    """Whether its input channels can be shown as red, green and blue."""
    return shape[axes.inputs] == _COLOURS


def read_filters(tensor: Tensor, axes: FilterAxes, outputs: range, channel: int | None) -> Values:
    """[filter, height, width, channel], of one input channel or of all."""
    index = [slice(None)] * tensor.ndim
    index[axes.outputs] = slice(outputs.start, outputs.stop)
    if channel is not None:
        index[axes.inputs] = slice(channel, channel + 1)
    return as_floats(tensor[tuple(index)].transpose(axes))
