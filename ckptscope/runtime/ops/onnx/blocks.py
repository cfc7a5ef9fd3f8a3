"""Moving blocks of an image between its space and its channels."""

from typing import Literal

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import blocks
from ckptscope.runtime.registry import onnx_op


@onnx_op("DepthToSpace", widen=False)
def depth_to_space(ctx: OpContext, x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    return blocks.depth_to_space(x, blocksize, channel_major=mode == "CRD")


@onnx_op("SpaceToDepth", widen=False)
def space_to_depth(ctx: OpContext, x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    return blocks.space_to_depth(x, blocksize, channel_major=mode == "CRD")
