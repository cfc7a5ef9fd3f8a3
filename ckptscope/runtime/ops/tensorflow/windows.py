"""The layout and window attributes that convolution, pooling and normalization share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.kernels.windows import Shape, Window, WindowDim

DataFormat: TypeAlias = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
Padding: TypeAlias = Literal["SAME", "VALID", "EXPLICIT"]


def channel_axis(data_format: DataFormat) -> int:
    return 1 if data_format.startswith("NC") else -1


def channels_first(x: Array, data_format: DataFormat) -> Array:
    """A view of `x` in the kernels' order of axes."""
    check_rank(x.shape, data_format)
    return x.transpose(reorder(range(x.ndim), data_format))


def in_format(y: Array, data_format: DataFormat) -> Array:
    """The inverse of `channels_first`."""
    return y if channel_axis(data_format) == 1 else y.transpose(0, *range(2, y.ndim), 1)


def reorder(values: Sequence[int], data_format: DataFormat) -> Shape:
    """One value for each axis, in the kernels' order."""
    return tuple(values) if channel_axis(data_format) == 1 else (values[0], values[-1], *values[1:-1])


def check_rank(shape: Shape, data_format: DataFormat) -> None:
    if len(shape) != len(data_format):
        raise OpError(f"the format {data_format} has {len(data_format)} axes, not {len(shape)}")


def tf_window(
    shape: Shape, size: Shape, strides: Shape, padding: Padding, explicit: Shape = (), dilations: Shape = ()
) -> Window:
    """A window over every axis, the batch and the channels included, as TensorFlow's attributes have it."""
    rank = len(shape)
    dilations = dilations or (1,) * rank
    if not len(size) == len(strides) == len(dilations) == rank:
        raise OpError(f"the window, strides and dilations must each have {rank} values for this input")
    if len(explicit) != 2 * rank * (padding == "EXPLICIT") or min(explicit, default=0) < 0:
        raise OpError(f"explicit_paddings={list(explicit)} does not suit {padding} padding of {rank} axes")
    window = tuple(map(WindowDim, size, strides, dilations))
    if padding == "SAME":
        return tuple(dim.padded(max(0, dim.same_padding(n))) for dim, n in zip(window, shape, strict=True))
    if padding == "EXPLICIT":
        return tuple(
            replace(s, before=explicit[2 * at], after=explicit[2 * at + 1]) for at, s in enumerate(window)
        )
    return window


def spatial_window(
    shape: Shape,
    size: Shape,
    data_format: DataFormat,
    strides: Shape,
    padding: Padding,
    explicit: Shape = (),
    dilations: Shape = (),
) -> Window:
    """As `tf_window`, for an op that slides a window of `size` over space alone."""
    check_rank(shape, data_format)
    size = (1, 1, *size) if channel_axis(data_format) == 1 else (1, *size, 1)
    window = tf_window(shape, size, strides, padding, explicit, dilations)
    batch, channels, *space = (window[axis] for axis in reorder(range(len(shape)), data_format))
    if batch != WindowDim(1) or channels != WindowDim(1):
        raise OpError("it cannot stride, dilate or pad along the batch or the channels")
    return tuple(space)
