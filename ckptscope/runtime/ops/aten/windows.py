"""Convolution, pooling and resizing, with channels first. The batch's axis may be left out."""

import math
from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution, pooling, resizing, windows
from ckptscope.runtime.kernels.resizing import Stencil
from ckptscope.runtime.kernels.windows import Shape, Window, WindowDim
from ckptscope.runtime.ops.aten.promotion import for_each
from ckptscope.runtime.ops.onnx import sampling
from ckptscope.runtime.registry import aten_op

_LINEAR = ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")


def _in_all_ranks(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (1, 2, 3)]


def _rank(ctx: OpContext) -> int:
    return int(next(filter(str.isdigit, ctx.node.op)))


def _window(
    rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1, ceil_mode: bool = False
) -> Window:
    values = (for_each(each, rank) for each in (size, stride or size, dilation, padding, padding, ceil_mode))
    return tuple(WindowDim(*each) for each in zip(*values, strict=True))


@aten_op(*_in_all_ranks("conv{}d", "conv_transpose{}d"), "convolution")
@aten_op("_convolution", ignore=("benchmark", "deterministic", "cudnn_enabled", "allow_tf32"))
def conv(
    ctx: OpContext,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
    transposed: bool = False,
) -> Array:
    rank, batch = weight.ndim - 2, x if x.ndim == weight.ndim else x[None]
    window = _window(rank, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        window = tuple(dim.padded(dim.span - 1) for dim in window)
    if transposed or "transpose" in ctx.node.op:
        sizes = zip(batch.shape[2:], window, for_each(output_padding, rank), strict=True)
        lengths = tuple((n - 1) * dim.stride + dim.span - 2 * dim.before + extra for n, dim, extra in sizes)
        y = convolution.convolve_transposed(ctx.xp, batch, weight, window, lengths, groups=groups, bias=bias)
    else:
        y = convolution.convolve(ctx.xp, batch, weight, window, groups=groups, bias=bias)
    return y if x.ndim == weight.ndim else y[0]


@aten_op(*_in_all_ranks("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    ctx: OpContext,
    x: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    window = _window(rank := _rank(ctx), kernel_size, stride, padding, dilation, ceil_mode)
    y = pooling.max_pool(ctx.xp, x, window)
    return y, pooling.locate_maxima(ctx.xp, x, y, window) % math.prod(x.shape[-rank:]) if ctx.wants(
        1
    ) else None


@aten_op(*_in_all_ranks("avg_pool{}d"))
def average_pool(
    ctx: OpContext,
    x: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    window = _window(_rank(ctx), kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override:
        return pooling.sum_pool(ctx.xp, x, window) / divisor_override
    return pooling.average_pool(ctx.xp, x, window, count_padding=count_include_pad)


@aten_op(*_in_all_ranks("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def adaptive_pool(ctx: OpContext, x: Array, output_size: Shape) -> tuple[Array, Array]:
    """The indices are found an axis at a time, from the last, which gives the first of equal maxima."""
    xp, sizes, is_max = ctx.xp, for_each(output_size, _rank(ctx)), "max" in ctx.node.op
    space = x.shape[-len(sizes) :]
    found = xp.broadcast_to(xp.arange(math.prod(space)).reshape(space), x.shape) if ctx.wants(1) else None
    for axis, count in zip(range(-1, -len(sizes) - 1, -1), sizes[::-1], strict=True):
        x, length = x.swapaxes(axis, -1), x.shape[axis]
        bins = [slice(at * length // count, -(-(at + 1) * length // count)) for at in range(count)]
        if found is not None:
            best = xp.stack([x[..., each].argmax(axis=-1) + each.start for each in bins], -1)
            found = xp.take_along_axis(found.swapaxes(axis, -1), best, -1).swapaxes(axis, -1)
        x = xp.stack(
            [x[..., each].max(axis=-1) if is_max else x[..., each].mean(axis=-1) for each in bins], -1
        ).swapaxes(axis, -1)
    return x, found


@aten_op("im2col")
def to_columns(ctx: OpContext, x: Array, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    cells = windows.patches(ctx.xp, x, _window(2, kernel_size, stride, padding, dilation))
    return cells.reshape(*x.shape[:-3], -1, math.prod(cells.shape[-2:]))


@aten_op("col2im")
def from_columns(
    ctx: OpContext, x: Array, output_size: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Array:
    window = _window(2, kernel_size, stride, padding, dilation)
    cells = x.reshape(
        *x.shape[:-2], -1, *windows.window_size(window), *windows.count_positions(window, output_size)
    )
    return windows.fold(ctx.xp, cells, window, output_size)


@aten_op(*(f"upsample_{kind}" for kind in _LINEAR), "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
@aten_op(*_in_all_ranks("upsample_nearest{}d", "_upsample_nearest_exact{}d"))
def upsample(
    ctx: OpContext,
    x: Array,
    output_size: Shape | None = None,
    align_corners: bool = False,
    scale_factors: tuple[float, ...] | None = None,
    *,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Array:
    """A factor that is given places the samples, even where it does not give a whole size."""
    factors = scale_factors or (scales_d, scales_h, scales or scales_w)[2 - x.ndim :]
    sizes = output_size or [int(n * (factor or 1)) for n, factor in zip(x.shape[2:], factors, strict=True)]
    stencils = {
        axis: _stencil(ctx.node.op, x.shape[axis], count, factor, align_corners)
        for axis, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2)
    }
    return resizing.resample(
        ctx.xp, x if "nearest" in ctx.node.op or x.dtype.kind == "f" else x.astype(np.float32), stencils
    )


def _stencil(op: str, length: int, count: int, factor: float | None, align_corners: bool) -> Stencil:
    step = np.float32(1 / factor) if factor else np.float32(length) / count
    at: HostArray = np.arange(count, dtype=np.float32)
    if "nearest" in op:
        is_plain = "exact" not in op and count in (length, 2 * length)
        return resizing.nearest_stencil(
            at * length // count if is_plain else np.floor((at + 0.5 * ("exact" in op)) * step), length
        )
    if align_corners:
        step = np.float32(length - 1) / max(count - 1, 1) * (count > 1)
    is_smooth = op.endswith("_aa")
    centers = at * step if align_corners and not is_smooth else (at + 0.5) * step - 0.5
    kernel = resizing.cubic(-0.5 if is_smooth else -0.75) if "cubic" in op else resizing.LINEAR
    centers = at if count == length and "linear" in op else centers
    return resizing.filter_stencil(
        centers, length, kernel, stretch=max(float(step), 1) if is_smooth else 1, exclude_outside=is_smooth
    )


@aten_op("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    ctx: OpContext,
    x: Array,
    grid: Array,
    interpolation_mode: Literal[0, 1, 2],
    padding_mode: Literal[0, 1, 2],
    align_corners: bool,
) -> Array:
    modes: Any = (
        ("linear", "nearest", "cubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return sampling.grid_sample(
        ctx, x, grid, align_corners=align_corners, mode=modes[0], padding_mode=modes[1]
    )


@aten_op("affine_grid_generator")
def affine_grid(ctx: OpContext, theta: Array, size: Shape, align_corners: bool) -> Array:
    return sampling.affine_grid(ctx, theta, np.array(size), align_corners=align_corners)
