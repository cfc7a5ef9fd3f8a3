"""Moving blocks of an image between its space and its channels or batch."""

import math
from collections.abc import Sequence

from ckptscope.runtime.arrays import Array, OpError


def space_to_depth(
    x: Array, block: int, *, channels_last: bool = False, channel_major: bool = False
) -> Array:
    """The new channels are ordered by place in the block, then channel, unless `channel_major`."""
    _check_image(x, block)
    if channels_last:
        parts = _split(x, [block, block], 1).transpose(0, 1, 3, 2, 4, 5)
        return parts.reshape(*parts.shape[:3], math.prod(parts.shape[3:]))
    parts = _split(x, [block, block], 2).transpose(0, *((1, 3, 5) if channel_major else (3, 5, 1)), 2, 4)
    return parts.reshape(len(x), math.prod(parts.shape[1:4]), *parts.shape[4:])


def depth_to_space(
    x: Array, block: int, *, channels_last: bool = False, channel_major: bool = False
) -> Array:
    _check_image(x, block)
    batch, depth, height, width = (x.shape[axis] for axis in ((0, 3, 1, 2) if channels_last else range(4)))
    channels, rest = divmod(depth, block * block)
    if rest:
        raise OpError(f"{depth} channels do not fill blocks of {block} by {block}")
    if channels_last:
        parts = x.reshape(batch, height, width, block, block, channels).transpose(0, 1, 3, 2, 4, 5)
        return parts.reshape(batch, height * block, width * block, channels)
    if channel_major:
        parts = x.reshape(batch, channels, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        parts = x.reshape(batch, block, block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return parts.reshape(batch, channels, height * block, width * block)


def space_to_batch(x: Array, blocks: Sequence[int]) -> Array:
    """`blocks` applies to the axes after the first. The new batch is ordered by place in the block first."""
    end = 1 + 2 * len(blocks)
    parts = _split(x, blocks, 1)
    parts = parts.transpose(*range(2, end, 2), 0, *range(1, end, 2), *range(end, parts.ndim))
    return parts.reshape(len(x) * math.prod(blocks), *parts.shape[1 + len(blocks) :])


def batch_to_space(x: Array, blocks: Sequence[int]) -> Array:
    rank = len(blocks)
    if min(blocks, default=1) < 1 or len(x) % math.prod(blocks):
        raise OpError(f"a batch of {len(x)} does not fill blocks of {list(blocks)}")
    parts = x.reshape(*blocks, len(x) // math.prod(blocks), *x.shape[1:])
    pairs = [axis for at in range(rank) for axis in (rank + 1 + at, at)]
    lengths = [x.shape[1 + at] * block for at, block in enumerate(blocks)]
    parts = parts.transpose(rank, *pairs, *range(2 * rank + 1, parts.ndim))
    return parts.reshape(len(parts), *lengths, *x.shape[1 + rank :])


def _split(x: Array, blocks: Sequence[int], first: int) -> Array:
    """Axes from `first` on become two each: which block, and where in it."""
    lengths = x.shape[first : first + len(blocks)]
    if any(block < 1 or length % block for length, block in zip(lengths, blocks, strict=True)):
        raise OpError(f"axes of {list(lengths)} cannot be cut into blocks of {list(blocks)}")
    pairs = [size for length, block in zip(lengths, blocks, strict=True) for size in (length // block, block)]
    return x.reshape(*x.shape[:first], *pairs, *x.shape[first + len(blocks) :])


def _check_image(x: Array, block: int) -> None:
    if x.ndim != 4 or block < 1:
        raise OpError("the input must have 4 axes, and the block a positive size")
