"""Moving blocks of an image between its space and its channels or batch."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import blocks
from ckptscope.runtime.kernels.shaping import pad
from ckptscope.runtime.registry import tf_op


@tf_op("DepthToSpace", widen=False)
def depth_to_space(
    ctx: OpContext, x: Array, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC"
) -> Array:
    return blocks.depth_to_space(x, block_size, channels_last=data_format == "NHWC")


@tf_op("SpaceToDepth", widen=False)
def space_to_depth(
    ctx: OpContext, x: Array, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC"
) -> Array:
    return blocks.space_to_depth(x, block_size, channels_last=data_format == "NHWC")


@tf_op("SpaceToBatchND", widen=False, host=("block_shape", "paddings"))
def space_to_batch_nd(ctx: OpContext, x: Array, block_shape: HostArray, paddings: HostArray) -> Array:
    margins = [(0, 0), *_margins(x, block_shape, paddings), *[(0, 0)] * (x.ndim - 1 - len(block_shape))]
    return blocks.space_to_batch(pad(ctx.xp, x, margins), block_shape.tolist())


@tf_op("BatchToSpaceND", widen=False, host=("block_shape", "crops"))
def batch_to_space_nd(ctx: OpContext, x: Array, block_shape: HostArray, crops: HostArray) -> Array:
    margins = _margins(x, block_shape, crops)
    y = blocks.batch_to_space(x, block_shape.tolist())
    index = [slice(None)]
    for axis, (before, after) in enumerate(margins, 1):
        if before + after > y.shape[axis]:
            raise OpError(f"{before} and {after} cells cannot be cropped from {y.shape[axis]}")
        index.append(slice(before, y.shape[axis] - after))
    return y[tuple(index)]


@tf_op("SpaceToBatch", widen=False, host=("paddings",))
def space_to_batch(ctx: OpContext, x: Array, paddings: HostArray, *, block_size: int) -> Array:
    return space_to_batch_nd(ctx, x, np.full(2, block_size), paddings)


@tf_op("BatchToSpace", widen=False, host=("crops",))
def batch_to_space(ctx: OpContext, x: Array, crops: HostArray, *, block_size: int) -> Array:
    return batch_to_space_nd(ctx, x, np.full(2, block_size), crops)


def _margins(x: Array, block_shape: HostArray, margins: HostArray) -> list[tuple[int, int]]:
    if block_shape.ndim != 1 or len(block_shape) >= x.ndim:
        raise OpError("the block's shape must be a vector, shorter than the input's rank")
    if margins.shape != (len(block_shape), 2) or (margins < 0).any():
        raise OpError("each axis of the block needs two margins, which cannot be negative")
    return [(before, after) for before, after in margins.tolist()]
