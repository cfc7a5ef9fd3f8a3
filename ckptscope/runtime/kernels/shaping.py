"""Giving values another shape: joining, splitting, repeating and padding."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.axes import along, normalize_axes, normalize_axis
from ckptscope.runtime.kernels.creation import full, zeros

PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def reshape(x: Array, shape: Sequence[int]) -> Array:
    # numpy would take any negative size for the unknown one.
    if min(shape, default=0) >= -1:
        try:
            return x.reshape(tuple(shape))
        except ValueError:
            pass
    raise OpError(f"{x.size:,} values cannot take the shape {list(shape)}")


def squeeze(x: Array, axes: Sequence[int]) -> Array:
    """Without `axes`, every axis of size 1 goes."""
    dropped = {normalize_axis(axis, x.ndim) for axis in axes}
    for axis in dropped:
        if x.shape[axis] != 1:
            raise OpError(f"axis {axis} has size {x.shape[axis]}, so it cannot be squeezed")
    return x.squeeze(tuple(dropped) or None)


def transpose(x: Array, order: Sequence[int]) -> Array:
    if len(order) != x.ndim:
        raise OpError(f"the permutation {list(order)} does not fit rank {x.ndim}")
    return x.transpose(normalize_axes(order, x.ndim))


def concatenate(xp: ArrayModule, parts: Sequence[Array], axis: int) -> Array:
    axis = normalize_axis(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise OpError(f"the shapes may differ only along axis {axis}")
    return xp.concatenate(parts, axis)


def split(x: Array, lengths: Sequence[int], axis: int) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise OpError(f"axis {axis} has size {x.shape[axis]}, so it cannot be split into {list(lengths)}")
    return tuple(x[along(axis, slice(*ends))] for ends in pairwise(accumulate(lengths, initial=0)))


def split_evenly(x: Array, count: int, axis: int) -> tuple[Array, ...]:
    size = x.shape[normalize_axis(axis, x.ndim)]
    if count < 1 or size % count:
        raise OpError(f"axis {axis} has size {size}, so it cannot be split into {count} equal parts")
    return split(x, [size // count] * count, axis)


def tile(xp: ArrayModule, x: Array, repeats: tuple[int, ...]) -> Array:
    if len(repeats) != x.ndim:
        raise OpError(f"the repeats {list(repeats)} do not fit rank {x.ndim}")
    return xp.tile(x, repeats) if repeats else x


def pad(
    xp: ArrayModule,
    x: Array,
    widths: Sequence[tuple[int, int]],
    mode: PadMode = "constant",
    value: Array | None = None,
) -> Array:
    """`widths` has the counts before and after each axis. A negative one crops, before any padding."""
    if len(widths) != x.ndim:
        raise OpError(f"there are pads for {len(widths)} axes, but the rank is {x.ndim}")
    if not any(before or after for before, after in widths):
        return x
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))
    if min(shape) < 0:
        raise OpError(f"the pads {[list(pair) for pair in widths]} remove more than there is")
    x = x[_inner(x.shape, [(-before, -after) for before, after in widths])]
    if mode == "constant" or 0 in shape:
        result = (
            zeros(xp, shape, x.dtype) if value is None else full(xp, shape, value).astype(x.dtype, copy=False)
        )
        if x.size:
            result[_inner(shape, widths)] = x
        return result
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            if x.shape[axis] == 0:
                raise OpError(f"axis {axis} is empty, so it can only be padded with a constant")
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)
            x = x.take(xp.asarray(sources), axis)
    return x


def _inner(shape: tuple[int, ...], margins: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """The index of what lies inside the margins that are positive."""
    return tuple(
        slice(max(before, 0), max(size - max(after, 0), 0))
        for size, (before, after) in zip(shape, margins, strict=True)
    )


def reverse_sequences(xp: ArrayModule, x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    """Reverse the first `lengths[i]` steps of each sequence, and leave the others in place."""
    axes = normalize_axes((batch_axis, time_axis), x.ndim)
    x = xp.moveaxis(x, axes, (0, 1))
    batch, steps = x.shape[:2]
    if lengths.shape != (batch,):
        raise OpError(f"there are {batch} sequences, but the lengths have shape {list(lengths.shape)}")
    if ((lengths < 0) | (lengths > steps)).any():
        raise OpError(f"the lengths must be in [0, {steps}]")
    time, lengths = xp.arange(steps), lengths[:, None]
    sources = xp.where(time < lengths, lengths - 1 - time, time)
    return xp.moveaxis(x[xp.arange(batch)[:, None], sources], (0, 1), axes)
