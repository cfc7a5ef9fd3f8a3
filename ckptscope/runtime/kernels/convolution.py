"""Convolution in any number of dimensions, and its two adjoints, as matrix products.

Images are `[batch, channels, *space]` and weights `[outputs, channels / groups, *taps]`. Other layouts
come as transposed views; `channels_last` says that this is so, and picks the products that suit it.
"""

import math
from collections.abc import Iterator

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.hollow import Hollow, product
from ckptscope.runtime.kernels.depthwise import depthwise
from ckptscope.runtime.kernels.normalization import per_channel
from ckptscope.runtime.kernels.windows import (
    Index,
    Shape,
    Window,
    allocate,
    count_positions,
    fold,
    patches,
    window_size,
)

_HOST_BLOCK_NBYTES = 1 << 23
_DEVICE_BLOCK_NBYTES = 1 << 29
"""How much of the matrix of patches, which is many times the input's size, exists at once."""
_MANY_CHANNELS = 32


def convolve(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    window: Window,
    *,
    groups: int = 1,
    bias: Array | None = None,
    channels_last: bool = False,
) -> Array:
    """Cross-correlation with zero padding, as every framework defines it. The result has `x`'s type."""
    _check_shapes(x.shape, weights.shape, window, groups)
    shape = (len(x), len(weights), *count_positions(window, x.shape))
    if isinstance(x, Hollow) or isinstance(weights, Hollow):
        return product(shape, x.dtype, math.prod(shape) * math.prod(weights.shape[1:]))
    # A depthwise convolution gains more from adjacent channels than it costs to bring them together,
    # and a pointwise one, which is as quick either way, leaves them so for the next.
    is_depthwise, is_adjacent = groups == x.shape[1] > 1, x.shape[1] > 1 and x.strides[1] == x.itemsize
    channels_last |= (is_depthwise and groups >= _MANY_CHANNELS) or (
        is_adjacent and weights[:1].size == x.shape[1]
    )
    y = allocate(xp, shape, x.dtype, channels_last=channels_last)
    if not (y.size and weights.size):
        y.fill(0)
        return _add_bias(y, bias)
    if is_depthwise and (channels_last or xp is not np):
        depthwise(xp, patches(xp, x, window, channels_last=channels_last), weights, y)
        return _add_bias(y, bias)
    multiply = _multiply_channels_last if channels_last else _multiply_channels_first
    row_nbytes = x.shape[1] * math.prod((*weights.shape[2:], *shape[3:])) * x.itemsize
    for images in _blocks(xp, len(x), row_nbytes * shape[2]):
        cells = patches(xp, x[images], window, channels_last=channels_last)
        for rows in _blocks(xp, shape[2], row_nbytes * len(cells)):
            block: Index = (..., rows, *[slice(None)] * (len(window) - 1))
            multiply(xp, cells[block], weights, groups, y[images][block])
    return _add_bias(y, bias)


def _multiply_channels_first(xp: ArrayModule, cells: Array, weights: Array, groups: int, y: Array) -> None:
    depth = weights[0].size
    # This copies the patches, unless the window is a single cell with stride 1.
    columns = cells.reshape(len(y), groups, depth, -1)
    matrix = weights.reshape(groups, -1, depth)
    if y.flags.c_contiguous:
        xp.matmul(matrix, columns, out=y.reshape(len(y), groups, matrix.shape[1], -1))
    else:
        y[...] = xp.matmul(matrix, columns).reshape(y.shape)


def _multiply_channels_last(xp: ArrayModule, cells: Array, weights: Array, groups: int, y: Array) -> None:
    rank, depth = y.ndim - 2, weights[0].size
    taps, positions = list(range(2, 2 + rank)), list(range(2 + rank, 2 + 2 * rank))
    cells = cells.transpose(0, *positions, *taps, 1)
    weights = weights.transpose(*taps, 1, 0)
    y = y.transpose(0, *taps, 1)
    if groups == 1:
        xp.matmul(cells.reshape(-1, depth), weights.reshape(depth, -1), out=y.reshape(-1, y.shape[-1]))
    else:
        grouped = xp.moveaxis(cells.reshape(*cells.shape[:-1], groups, -1), -2, 0).reshape(groups, -1, depth)
        sums = xp.matmul(grouped, weights.reshape(depth, groups, -1).transpose(1, 0, 2))
        y[...] = sums.transpose(1, 0, 2).reshape(y.shape)


def convolve_transposed(
    xp: ArrayModule,
    y: Array,
    weights: Array,
    window: Window,
    lengths: Shape,
    *,
    groups: int = 1,
    bias: Array | None = None,
) -> Array:
    """The gradient for an input whose space has these lengths, given that of the output, `y`."""
    shape = (len(y), weights.shape[1] * groups, *lengths)
    _check_shapes(shape, weights.shape, window, groups)
    if y.ndim != weights.ndim or y.shape[1] != len(weights):
        raise OpError(f"the weights take {len(weights)} channels and {len(window)} more axes")
    if isinstance(y, Hollow) or isinstance(weights, Hollow):
        return product(shape, y.dtype, y.size * math.prod(weights.shape[1:]))
    x = xp.zeros(shape, y.dtype)
    if y.size and weights.size:
        matrix = weights.reshape(groups, len(weights) // groups, -1).transpose(0, 2, 1)
        cell_shape = (shape[1], *weights.shape[2:], *y.shape[2:])
        for images in _blocks(xp, len(y), math.prod(cell_shape) * y.itemsize):
            columns = y[images].reshape(-1, groups, matrix.shape[2], math.prod(y.shape[2:]))
            x[images] = fold(xp, xp.matmul(matrix, columns).reshape(-1, *cell_shape), window, lengths)
    return _add_bias(x, bias)


def weight_gradient(
    xp: ArrayModule, x: Array, y: Array, window: Window, shape: Shape, *, groups: int = 1
) -> Array:
    """The gradient for weights of this shape, given that of the output, `y`."""
    _check_shapes(x.shape, shape, window, groups)
    check_output_shape(y, x.shape, shape[0], window)
    depth, rank = math.prod(shape[1:]), len(window)
    total = xp.zeros((groups, shape[0] // groups, depth), x.dtype)
    if y.size and total.size:
        for images in _blocks(xp, len(x), groups * depth * math.prod(y.shape[2:]) * x.itemsize):
            columns = xp.moveaxis(patches(xp, x[images], window), 0, 1 + rank).reshape(groups, depth, -1)
            rows = y[images].swapaxes(0, 1).reshape(groups, total.shape[1], -1)
            total += xp.matmul(rows, columns.transpose(0, 2, 1))
    return total.reshape(shape)


def check_output_shape(y: Array, input_shape: Shape, channels: int, window: Window) -> None:
    expected = (input_shape[0], channels, *count_positions(window, input_shape))
    if y.shape != expected:
        raise OpError(f"with channels first, the gradient must be {list(expected)}, not {list(y.shape)}")


def _check_shapes(shape: Shape, weight_shape: Shape, window: Window, groups: int) -> None:
    if not window or len(shape) != len(window) + 2 or weight_shape[2:] != window_size(window):
        raise OpError(f"the input and the weights do not suit a window of {list(window_size(window))}")
    if groups < 1 or weight_shape[0] % groups:
        raise OpError(f"{weight_shape[0]} filters cannot be split into {groups} groups")
    if shape[1] != weight_shape[1] * groups:
        raise OpError(f"the input has {shape[1]} channels, but the weights take {weight_shape[1] * groups}")


def _blocks(xp: ArrayModule, count: int, nbytes_each: int) -> Iterator[slice]:
    budget = _HOST_BLOCK_NBYTES if xp is np else _DEVICE_BLOCK_NBYTES
    step = max(1, budget // max(1, nbytes_each))
    return (slice(start, start + step) for start in range(0, count, step))


def _add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += per_channel(bias, y, 1, "bias")
    return y
