"""Convolution of each channel by itself, whose products would be too thin for BLAS."""

from itertools import product

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule
from ckptscope.runtime.kernels.fusion import can_fuse, fused

_LONG_ROW = 128
"""With fewer channels, einsum's inner loop is too short."""
_FUSED_TAPS = 9
"""A kernel's arguments may take only 4 KiB."""


def depthwise(xp: ArrayModule, cells: Array, weights: Array, y: Array) -> None:
    """Fill `y` from the `patches` of an image. On the host, the channels of both are adjacent in memory."""
    multiplier = len(weights) // cells.shape[1]
    for at in range(multiplier):
        kernel, part = weights[at::multiplier, 0], y[:, at::multiplier]
        if xp is np:
            _on_host(cells, kernel, part)
        else:
            _on_device(xp, cells, kernel, part)


def _on_host(cells: Array, kernel: Array, y: Array) -> None:
    rank = y.ndim - 2
    taps = "ijklmnopqr"[:rank]
    cells = cells.transpose(0, *range(2 + rank, 2 + 2 * rank), 1, *range(2, 2 + rank))
    kernel, y = np.ascontiguousarray(np.moveaxis(kernel, 0, -1)), np.moveaxis(y, 1, -1)
    count, step = y.shape[-1], y.itemsize
    if count < _LONG_ROW and cells.strides[rank : rank + 2] == (count * step, step) and y.flags.c_contiguous:
        # With stride 1, a row of the image is one run in memory, and counts as so many more channels.
        kernel = np.tile(kernel, y.shape[-2])
        cells, y = cells.reshape(*y.shape[:-2], -1, *kernel.shape[:-1]), y.reshape(*y.shape[:-2], -1)
    np.einsum(f"...c{taps},{taps}c->...c", cells, kernel, out=y, casting="same_kind")


def _on_device(xp: ArrayModule, cells: Array, kernel: Array, y: Array) -> None:
    """Each tap is a view, so the patches are never copied."""
    spread = [None] * (y.ndim - 2)
    terms = [
        (cells[(slice(None), slice(None), *tap)], kernel[(slice(None), *tap, *spread)])
        for tap in product(*map(range, kernel.shape[1:]))
    ]
    y.fill(0)
    if not can_fuse(xp, y, cells, kernel):
        one = xp.empty_like(y)
        for values, factors in terms:
            y += xp.multiply(values, factors, out=one)
        return
    for first in range(0, len(terms), _FUSED_TAPS):
        some = dict(enumerate(terms[first : first + _FUSED_TAPS]))
        arrays = {
            f"{name}{at}": each for at, term in some.items() for name, each in zip("xw", term, strict=True)
        }
        fused(xp, " + ".join(["y", *(f"x{at} * w{at}" for at in some)]), out=y, y=y, **arrays)
