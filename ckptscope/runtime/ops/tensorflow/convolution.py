"""Convolutions and their gradients. A filter is `[*taps, channels / groups, outputs]` in every format."""

import math
from dataclasses import dataclass
from typing import Literal

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution, pooling
from ckptscope.runtime.kernels.windows import Shape, Window, patches
from ckptscope.runtime.ops.tensorflow.windows import (
    DataFormat,
    Padding,
    channel_axis,
    channels_first,
    in_format,
    reorder,
    spatial_window,
)
from ckptscope.runtime.registry import tf_op


@dataclass(frozen=True)
class Convolution:
    """What a node's attributes say, for the op itself and for both of its gradients."""

    data_format: DataFormat
    strides: Shape
    padding: Padding
    explicit_paddings: Shape = ()
    dilations: Shape = ()
    depthwise: bool = False
    """The filter is `[*taps, channels, multiplier]`, and each channel is a group."""

    def forward(self, xp: ArrayModule, x: Array, kernel: Array) -> Array:
        window, groups, shape = self._geometry(x.shape, kernel.shape)
        y = convolution.convolve(
            xp,
            channels_first(x, self.data_format),
            _outputs_first(kernel.reshape(shape)),
            window,
            groups=groups,
            channels_last=channel_axis(self.data_format) == -1,
        )
        return in_format(y, self.data_format)

    def input_gradient(self, xp: ArrayModule, input_shape: Shape, kernel: Array, gradient: Array) -> Array:
        window, groups, shape = self._geometry(input_shape, kernel.shape)
        gradient, input_shape = (
            channels_first(gradient, self.data_format),
            reorder(input_shape, self.data_format),
        )
        convolution.check_output_shape(gradient, input_shape, shape[-1], window)
        weights = _outputs_first(kernel.reshape(shape))
        x = convolution.convolve_transposed(xp, gradient, weights, window, input_shape[2:], groups=groups)
        return in_format(x, self.data_format)

    def filter_gradient(self, xp: ArrayModule, x: Array, filter_shape: Shape, gradient: Array) -> Array:
        window, groups, (*size, depth, outputs) = self._geometry(x.shape, filter_shape)
        x, gradient = channels_first(x, self.data_format), channels_first(gradient, self.data_format)
        weights = convolution.weight_gradient(xp, x, gradient, window, (outputs, depth, *size), groups=groups)
        return weights.transpose(*range(2, x.ndim), 1, 0).reshape(filter_shape)

    def _geometry(self, input_shape: Shape, filter_shape: Shape) -> tuple[Window, int, Shape]:
        """The window, the number of groups, and the filter's shape as an ordinary convolution has it."""
        if len(filter_shape) != len(self.data_format):
            raise OpError(f"the filter must have {len(self.data_format)} axes")
        size, depth, outputs = filter_shape[:-2], filter_shape[-2], filter_shape[-1]
        window = spatial_window(
            input_shape,
            size,
            self.data_format,
            self.strides,
            self.padding,
            self.explicit_paddings,
            self.dilations,
        )
        channels = input_shape[channel_axis(self.data_format)]
        if not depth or channels % depth or (self.depthwise and channels != depth):
            raise OpError(f"the input has {channels} channels, but the filter takes {depth}")
        if self.depthwise:
            return window, channels, (*size, 1, depth * outputs)
        return window, channels // depth, filter_shape


def _outputs_first(kernel: Array) -> Array:
    return kernel.transpose(-1, -2, *range(kernel.ndim - 2))


def _convolution(
    ctx: OpContext,
    data_format: DataFormat | None,
    strides: Shape,
    padding: Padding,
    explicit: Shape,
    dilations: Shape,
) -> Convolution:
    default: DataFormat = "NDHWC" if "3D" in ctx.node.op else "NHWC"
    depthwise = ctx.node.op.startswith("Depthwise")
    return Convolution(data_format or default, strides, padding, explicit, dilations, depthwise)


_OptionalFormat = Literal[DataFormat, None]


@tf_op("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(
    ctx: OpContext,
    x: Array,
    kernel: Array,
    *,
    strides: Shape,
    padding: Padding,
    explicit_paddings: Shape = (),
    data_format: _OptionalFormat = None,
    dilations: Shape = (),
) -> Array:
    return _convolution(ctx, data_format, strides, padding, explicit_paddings, dilations).forward(
        ctx.xp, x, kernel
    )


@tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput", host=("sizes",))
@tf_op("Conv2DBackpropInputV2", "Conv3DBackpropInput")
def conv_backprop_input(
    ctx: OpContext,
    sizes: HostArray,
    kernel: Array,
    gradient: Array,
    *,
    strides: Shape,
    padding: Padding,
    explicit_paddings: Shape = (),
    data_format: _OptionalFormat = None,
    dilations: Shape = (),
) -> Array:
    op = _convolution(ctx, data_format, strides, padding, explicit_paddings, dilations)
    shape = _shape_from(sizes)
    if len(shape) == 2:  # Only the height and the width are given.
        batch, channels = len(gradient), kernel.shape[-2]
        shape = (batch, channels, *shape) if data_format == "NCHW" else (batch, *shape, channels)
    return op.input_gradient(ctx.xp, shape, kernel, gradient)


@tf_op(
    "Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter", host=("sizes",)
)
@tf_op("Conv2DBackpropFilterV2", "Conv3DBackpropFilter")
def conv_backprop_filter(
    ctx: OpContext,
    x: Array,
    sizes: HostArray,
    gradient: Array,
    *,
    strides: Shape,
    padding: Padding,
    explicit_paddings: Shape = (),
    data_format: _OptionalFormat = None,
    dilations: Shape = (),
) -> Array:
    op = _convolution(ctx, data_format, strides, padding, explicit_paddings, dilations)
    return op.filter_gradient(ctx.xp, x, _shape_from(sizes), gradient)


def _shape_from(sizes: HostArray) -> Shape:
    """Some versions of the gradient ops take a shape, and others the tensor that has it."""
    return tuple(sizes.tolist()) if sizes.ndim == 1 else sizes.shape


@tf_op("Conv")
def conv_nd(
    ctx: OpContext,
    x: Array,
    kernel: Array,
    *,
    strides: Shape,
    padding: Padding,
    explicit_paddings: Shape = (),
    data_format: Literal["CHANNELS_FIRST", "CHANNELS_LAST"] = "CHANNELS_LAST",
    dilations: Shape = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Array:
    formats: tuple[DataFormat, ...] = (
        ("NHWC", "NDHWC") if data_format == "CHANNELS_LAST" else ("NCHW", "NCDHW")
    )
    op = Convolution(formats[kernel.ndim == 5], strides, padding, explicit_paddings, dilations)
    images = x.reshape(math.prod(x.shape[:batch_dims]), *x.shape[batch_dims:])
    if images.shape[channel_axis(op.data_format)] != groups * kernel.shape[-2]:
        raise OpError(f"the input must have {groups} groups of {kernel.shape[-2]} channels")
    y = op.forward(ctx.xp, images, kernel)
    return y.reshape(*x.shape[:batch_dims], *y.shape[1:])


@tf_op("ExtractImagePatches", "ExtractVolumePatches", widen=False)
def extract_patches(
    ctx: OpContext, x: Array, *, ksizes: Shape, strides: Shape, padding: Padding, rates: Shape = ()
) -> Array:
    data_format: DataFormat = "NHWC" if len(ksizes) == 4 else "NDHWC"
    if ksizes[0] != 1 or ksizes[-1] != 1:
        raise OpError("a patch cannot span the batch or the channels")
    window, rank = spatial_window(x.shape, ksizes[1:-1], data_format, strides, padding, (), rates), x.ndim - 2
    cells = patches(ctx.xp, channels_first(x, data_format), window, channels_last=True)
    cells = cells.transpose(0, *range(2 + rank, cells.ndim), *range(2, 2 + rank), 1)
    return cells.copy().reshape(*cells.shape[: 1 + rank], math.prod(cells.shape[1 + rank :]))


@tf_op("Dilation2D")
def dilation(
    ctx: OpContext, x: Array, kernel: Array, *, strides: Shape, rates: Shape, padding: Padding
) -> Array:
    window = spatial_window(x.shape, kernel.shape[:-1], "NHWC", strides, padding, (), rates)
    if kernel.shape[-1] != x.shape[-1]:
        raise OpError(f"the input has {x.shape[-1]} channels, but the filter {kernel.shape[-1]}")
    y = pooling.dilate(ctx.xp, channels_first(x, "NHWC"), kernel.transpose(2, 0, 1), window)
    return in_format(y, "NHWC")
