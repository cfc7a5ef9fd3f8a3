"""Resize and Upsample.

Coordinates are float32, as in onnxruntime: which cell is the nearest can depend on their last bit.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import resizing
from ckptscope.runtime.kernels.axes import normalize_axes
from ckptscope.runtime.registry import onnx_op

_Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
_OldMode: TypeAlias = Literal["nearest", "linear", "bilinear"]
_TIE = 1e-6
"""A coordinate this near to halfway between two cells is taken to be halfway."""
_ROUNDINGS: dict[str, Callable[[HostArray], HostArray]] = {
    "round_prefer_floor": lambda at: np.ceil(at.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at.astype(np.float64) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    length: int
    new_length: int
    scale: np.float32
    start: float = 0.0
    end: float = 1.0

    @property
    def changes(self) -> bool:
        return (self.new_length, float(self.scale), self.start, self.end) != (self.length, 1, 0, 1)

    def coordinates(self, transformation: _Transformation) -> HostArray:
        """Where in the input each cell of the output lies."""
        cells = np.arange(self.new_length, dtype=np.float32)
        match transformation:
            case "asymmetric":
                return cells / self.scale
            case "tf_half_pixel_for_nn":
                return (cells + 0.5) / self.scale
            case "tf_crop_and_resize" if self.new_length > 1:
                start, end, last = np.float32(self.start), np.float32(self.end), self.length - 1
                return start * last + cells * (end - start) * last / (self.new_length - 1)
            case "tf_crop_and_resize":
                return cells + 0.5 * (self.start + self.end) * (self.length - 1)
            case "align_corners":
                return cells * (self.length - 1) / max(self.new_length - 1, 1)
            case "pytorch_half_pixel" if self.new_length <= 1:
                return cells
            case "half_pixel_symmetric":
                offset = self.length / 2 * (1 - self.new_length / (self.scale * self.length))
                return offset + (cells + 0.5) / self.scale - 0.5
        return (cells + 0.5) / self.scale - 0.5


@onnx_op("Resize", since=11, host=("roi", "scales", "sizes"))
def resize(
    ctx: OpContext,
    x: Array,
    roi: HostArray | None = None,
    scales: HostArray | None = None,
    sizes: HostArray | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: _Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: _Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Array:
    axes = normalize_axes(axes or range(x.ndim), x.ndim)
    plans = _plan([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    if crops := coordinate_transformation_mode == "tf_crop_and_resize":
        plans = _cropped(plans, roi)
    kernel = resizing.cubic(cubic_coeff_a) if mode == "cubic" else resizing.LINEAR
    centers, stencils = {}, {}
    for axis, plan in zip(axes, plans, strict=True):
        if not plan.changes:
            continue
        at = centers[axis] = plan.coordinates(coordinate_transformation_mode)
        if mode == "nearest":
            stencils[axis] = resizing.nearest_stencil(_ROUNDINGS[nearest_mode](at), plan.length)
        else:
            stretch = max(1, 1 / float(plan.scale)) if antialias and plan.new_length else 1
            stencils[axis] = resizing.filter_stencil(
                at, plan.length, kernel, stretch=stretch, exclude_outside=bool(exclude_outside)
            )
    y = _resample(ctx, x, stencils, truncate=mode == "linear" and not antialias)
    return resizing.extrapolate(ctx.xp, y, centers, x.shape, extrapolation_value) if crops else y


@onnx_op("Resize", since=10, host=("scales",))
@onnx_op("Upsample", since=9, host=("scales",))
def resize_v10(ctx: OpContext, x: Array, scales: HostArray, *, mode: _OldMode = "nearest") -> Array:
    stencils = {}
    for axis, plan in enumerate(_plan(list(x.shape), scales, None, "stretch")):
        if not plan.changes:
            continue
        at = plan.coordinates("asymmetric")
        if mode == "nearest":
            stencils[axis] = resizing.nearest_stencil(
                np.ceil(at) if plan.scale < 1 else np.floor(at), plan.length
            )
        else:
            stencils[axis] = resizing.filter_stencil(at, plan.length, resizing.LINEAR)
    return _resample(ctx, x, stencils, truncate=True)


@onnx_op("Upsample", since=7)
def upsample_v7(ctx: OpContext, x: Array, *, scales: tuple[float, ...], mode: _OldMode = "nearest") -> Array:
    return resize_v10(ctx, x, np.array(scales), mode=mode)


def _plan(
    lengths: list[int], scales: HostArray | None, sizes: HostArray | None, policy: _Policy
) -> list[_Axis]:
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1 or given[0].shape != (len(lengths),):
        raise OpError(f"it takes either scales or sizes, with {len(lengths)} values")
    old, values = np.array(lengths, np.float32), given[0].astype(np.float32)
    if given[0] is scales:
        if not all(0 < scale < math.inf for scale in values):
            raise OpError(f"scales must be positive, but are {values.tolist()}")
        new, factors = np.where(values == 1, lengths, np.floor(old * values)), values
    elif (values < 0).any():
        raise OpError(f"sizes cannot be negative, but are {given[0].tolist()}")
    elif policy == "stretch":
        new, factors = given[0], np.where(old == values, 1, values / old)
    else:
        factors = np.full_like(old, (values / old).min() if policy == "not_larger" else (values / old).max())
        new = np.floor(factors * old + 0.5)
    return list(map(_Axis, lengths, map(int, new), factors))


def _cropped(plans: list[_Axis], roi: HostArray | None) -> list[_Axis]:
    if roi is None or roi.shape != (2 * len(plans),):
        raise OpError(f"tf_crop_and_resize needs a roi of {2 * len(plans)} values")
    starts, ends = roi.reshape(2, -1).tolist()
    return [plan._replace(start=start, end=end) for plan, start, end in zip(plans, starts, ends, strict=True)]


def _resample(ctx: OpContext, x: Array, stencils: dict[int, resizing.Stencil], *, truncate: bool) -> Array:
    """The standard does not say how integers are rounded. `truncate` is set where onnxruntime truncates."""
    if x.dtype.kind not in "iu" or all(stencil.weights is None for stencil in stencils.values()):
        return resizing.resample(ctx.xp, x, stencils)
    y = resizing.resample(ctx.xp, x.astype(np.float64), stencils)
    # Rounding first keeps a flat 255 from becoming 254.99999 and then 254.
    y = ctx.xp.trunc(y.round(6)) if truncate else ctx.xp.floor(y + 0.5)
    return ctx.xp.clip(y, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)
