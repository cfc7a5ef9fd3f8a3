"""Convolutions, and folding columns back into images."""

import math

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution
from ckptscope.runtime.kernels.windows import Shape, count_positions, fold
from ckptscope.runtime.ops.onnx.windows import AutoPad, onnx_window, per_axis
from ckptscope.runtime.registry import fresh, onnx_op


@onnx_op("Conv")
@fresh
def conv(
    ctx: OpContext,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    size = kernel_shape or w.shape[2:]
    window = onnx_window(x.shape[2:], size, strides, dilations, pads, auto_pad)
    if 0 in count_positions(window, x.shape):
        raise OpError("the kernel is larger than the padded input")
    return convolution.convolve(ctx.xp, x, w, window, groups=group, bias=b)


@onnx_op("ConvTranspose")
def conv_transpose(
    ctx: OpContext,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    counts, rank = x.shape[2:], x.ndim - 2
    pads = pads if auto_pad in ("NOTSET", "") else ()
    window = onnx_window(counts, kernel_shape or w.shape[2:], strides=strides, dilations=dilations, pads=pads)
    extras = per_axis("output_padding", output_padding or (0,) * rank, rank)
    if output_shape:  # Some exporters put the batch and the channels first.
        output_shape = per_axis("output_shape", output_shape[2 * (len(output_shape) == x.ndim) :], rank)
    dims, lengths = [], []
    for axis, (dim, count, extra) in enumerate(zip(window, counts, extras, strict=True)):
        full = (count - 1) * dim.stride + dim.span + extra
        length = full - dim.before - dim.after
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis] if output_shape else min(count * dim.stride, full)
            dim = dim.padded(max(0, full - length), odd_first=auto_pad != "SAME_UPPER")
        if length < 1:
            raise OpError(f"axis {axis + 2} of the output would have {length} cells")
        dims.append(dim)
        lengths.append(length)
    return convolution.convolve_transposed(ctx.xp, x, w, tuple(dims), tuple(lengths), groups=group, bias=b)


@onnx_op("Col2Im", since=18, host=("image_shape", "block_shape"))
def col2im(
    ctx: OpContext,
    x: Array,
    image_shape: HostArray,
    block_shape: HostArray,
    *,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    lengths, size = tuple(image_shape.tolist()), tuple(block_shape.tolist())
    window = onnx_window(lengths, size, strides=strides, dilations=dilations, pads=pads)
    counts = count_positions(window, lengths)
    if x.ndim != 3 or x.shape[1] % math.prod(size) or x.shape[2] != math.prod(counts):
        raise OpError(f"the input must be [batch, channels * {math.prod(size)}, {math.prod(counts)}]")
    return fold(ctx.xp, x.reshape(len(x), x.shape[1] // math.prod(size), *size, *counts), window, lengths)
