"""Convolutions that `optimize_for_inference` merges with the padding and resizing before them."""

from typing import Literal

from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.resizing import resample
from ckptscope.runtime.kernels.windows import Shape
from ckptscope.runtime.ops.tensorflow.convolution import Convolution
from ckptscope.runtime.ops.tensorflow.resizing import image_stencils, resized_shape
from ckptscope.runtime.ops.tensorflow.slicing import mirror_pad
from ckptscope.runtime.ops.tensorflow.windows import Padding
from ckptscope.runtime.registry import tf_op


@tf_op("FusedPadConv2D", host=("paddings",))
def pad_and_conv(
    ctx: OpContext,
    x: Array,
    paddings: HostArray,
    kernel: Array,
    *,
    mode: Literal["REFLECT", "SYMMETRIC"],
    strides: Shape,
    padding: Padding,
) -> Array:
    return Convolution("NHWC", strides, padding).forward(
        ctx.xp, mirror_pad(ctx, x, paddings, mode=mode), kernel
    )


@tf_op("FusedResizeAndPadConv2D", host=("size", "paddings"))
def resize_pad_and_conv(
    ctx: OpContext,
    x: Array,
    size: HostArray,
    paddings: HostArray,
    kernel: Array,
    *,
    mode: Literal["REFLECT", "SYMMETRIC"],
    strides: Shape,
    padding: Padding,
    resize_align_corners: bool = False,
) -> Array:
    stencils = image_stencils("Bilinear", x.shape, resized_shape(x.shape, size), resize_align_corners, False)
    return pad_and_conv(
        ctx, resample(ctx.xp, x, stencils), paddings, kernel, mode=mode, strides=strides, padding=padding
    )
