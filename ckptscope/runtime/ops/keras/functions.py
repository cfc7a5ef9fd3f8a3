"""The functions between layers: Keras 3's `ops`, and TensorFlow's in Keras 2. One adapter serves both.

An operand may be a plain number or a nested tuple, which takes the type of the tensor beside it.
"""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import Array, OpError, is_array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, arithmetic, indexing, linalg, reductions, shaping, special
from ckptscope.runtime.kernels.axes import integers, normalize_axes, normalize_axis
from ckptscope.runtime.ops.keras.activations import FUNCTIONS
from ckptscope.runtime.ops.keras.core import as_float, cast, unit_length
from ckptscope.runtime.ops.keras.shaping import Interpolation, resized
from ckptscope.runtime.registry import Adapter, keras_op

_SAME_NAME = """abs absolute ceil cos cosh exp expm1 floor log log1p log2 log10 negative reciprocal sign
    sin sinh sqrt square tan arcsin arccos arctan logical_not isnan zeros_like ones_like"""
_UNARY: dict[str, Any] = {
    **{name.replace("_", ""): name for name in _SAME_NAME.split()},
    **{name.replace("_", ""): each for name, each in FUNCTIONS.items() if name and name.isidentifier()},
    **dict.fromkeys(("identity", "stopgradient", "converttotensor"), lambda xp, x: x),
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "erf": special.erf,
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
}
_BINARY: dict[str, Any] = {
    **{
        name.replace("_", ""): name
        for name in ["add", "subtract", "multiply", "maximum", "minimum", "equal", "not_equal", "less"]
    },
    **{
        name.replace("_", ""): name
        for name in ["less_equal", "greater", "greater_equal", "logical_and", "logical_or"]
    },
    **dict.fromkeys(
        ("divide", "truedivide", "truediv", "realdiv"), lambda xp, x, y: as_float(x) / as_float(y)
    ),
    **dict.fromkeys(("floordivide", "floordiv"), arithmetic.floor_divide),
    **dict.fromkeys(("mod", "floormod"), arithmetic.floor_remainder),
    "power": arithmetic.power,
    "pow": arithmetic.power,
    "eq": "equal",
    "ne": "not_equal",
    "squareddifference": lambda xp, x, y: xp.square(x - y),
    "dividenonan": lambda xp, x, y: xp.where(y == 0, xp.zeros_like(x), x / y),
}
_REDUCTIONS: dict[str, reductions.Reducer] = {
    "sum": reductions.reduce_sum,
    "mean": reductions.reduce_mean,
    "prod": reductions.reduce_product,
    **dict.fromkeys(("max", "amax", "any"), reductions.reduce_max),
    **dict.fromkeys(("min", "amin", "all"), reductions.reduce_min),
    **dict.fromkeys(("var", "variance"), lambda xp, x, axes, keep: x.var(axis=axes, keepdims=keep)),
    "std": lambda xp, x, axes, keep: x.std(axis=axes, keepdims=keep),
    "logsumexp": reductions.reduce_log_sum_exp,
}
_WITH_OPTIONS = (
    "softmax",
    "logsoftmax",
    "gelu",
    "leakyrelu",
    "elu",
    "celu",
    "softshrink",
    "hardshrink",
    "squareplus",
)


def function(*names: str, **traits: Any) -> Callable[[Adapter], Adapter]:
    return keras_op(*names, domain="ops", **traits)


def _tensors(ctx: OpContext, *values: Any) -> list[Array]:
    like = next((each.dtype for each in values if is_array(each)), None)

    def tensor(value: Any) -> Array:
        array = np.array(value)
        usual = (
            np.float32 if array.dtype.kind == "f" else np.int32 if array.dtype.kind == "i" else array.dtype
        )
        fits = like is not None and "biuf".index(array.dtype.kind) <= "biuf".find(like.kind)
        return ctx.xp.asarray(array.astype(like if fits else usual))

    arrays = [each if is_array(each) else tensor(each) for each in values]
    floats = [each.dtype for each in arrays if each.dtype.kind == "f"]
    return [each.astype(max(floats), copy=False) for each in arrays] if floats else arrays


def _register(name: str, kernel: Any, *, is_binary: bool) -> None:
    def apply(ctx: OpContext, *values: Any) -> Array:
        operands = _tensors(ctx, *values)
        return getattr(ctx.xp, kernel)(*operands) if isinstance(kernel, str) else kernel(ctx.xp, *operands)

    def unary(ctx: OpContext, x: Any, *, dtype: Literal[None] = None, optimize: bool = True) -> Array:
        return apply(ctx, x)

    def binary(ctx: OpContext, x: Any, y: Any = None, *, other: Any = None) -> Array:
        return apply(ctx, x, other if y is None else y)

    function(name)(binary if is_binary else unary)


def _register_reduction(name: str, reducer: reductions.Reducer) -> None:
    @function(name, f"reduce{name}")
    def reduction(
        ctx: OpContext,
        x: Array,
        axis: Any = None,
        keepdims: bool | None = False,
        *,
        dtype: Literal[None] = None,
        initial: Literal[None] = None,
    ) -> Array:
        is_real = name in ("mean", "var", "std") and ctx.node.domain != "tf"
        return reducer(ctx.xp, as_float(x) if is_real else x, _axes(x, axis), bool(keepdims))


for _name, _kernel in (_UNARY | _BINARY).items():
    if _name not in _WITH_OPTIONS:
        _register(_name, _kernel, is_binary=_name in _BINARY)
for _name, _reducer in _REDUCTIONS.items():
    _register_reduction(_name, _reducer)


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axes(_numbers(axis), x.ndim)


def _numbers(value: Any) -> tuple[int, ...]:
    """Of a list that may have tensors among its items."""
    return tuple(
        integers(
            np.array(
                [each.item() if is_array(each) else each for each in value]
                if isinstance(value, tuple)
                else value
            )
        )
    )


@function("softmax", "logsoftmax")
def normalized(ctx: OpContext, x: Array, axis: int | None = -1) -> Array:
    axis = -1 if axis is None and ctx.node.domain == "tf" else axis
    kernel = activations.softmax if ctx.node.op == "softmax" else activations.log_softmax
    return kernel(ctx.xp, x, axes=_axes(x, axis))


@function("gelu")
def gelu(ctx: OpContext, x: Array, approximate: bool = False) -> Array:
    return activations.gelu(ctx.xp, x, approximate=approximate)


@function("leakyrelu")
def leaky_relu(ctx: OpContext, x: Array, alpha: float = 0.2, *, negative_slope: float | None = None) -> Array:
    return activations.leaky_relu(ctx.xp, x, alpha if negative_slope is None else negative_slope)


@function("elu")
def elu(ctx: OpContext, x: Array, alpha: float = 1.0) -> Array:
    return activations.elu(ctx.xp, x, alpha)


@function("round")
def round_(ctx: OpContext, x: Array, decimals: Literal[0] = 0) -> Array:
    return x if arithmetic.is_integer(x) else ctx.xp.rint(x)


@function("clip", "clipbyvalue")
def clip(
    ctx: OpContext,
    x: Array,
    x_min: Any = None,
    x_max: Any = None,
    *,
    clip_value_min: Any = None,
    clip_value_max: Any = None,
) -> Array:
    bounds = (clip_value_min, clip_value_max) if x_min is None and x_max is None else (x_min, x_max)
    return arithmetic.clip(
        ctx.xp, x, *(None if each is None else _tensors(ctx, x, each)[1] for each in bounds)
    )


@function("addn")
def add_n(ctx: OpContext, x: tuple[Array, ...]) -> Array:
    return reduce(ctx.xp.add, _tensors(ctx, *x))


@function("biasadd")
def bias_add(ctx: OpContext, x: Array, bias: Any, data_format: Literal[None, "NHWC"] = None) -> Array:
    return ctx.xp.add(*_tensors(ctx, x, bias))


@function("where")
def where(ctx: OpContext, condition: Array, x: Any, y: Any) -> Array:
    return ctx.xp.where(condition, *_tensors(ctx, x, y))


@function("l2normalize")
def l2_normalize(ctx: OpContext, x: Array, axis: Any = None, epsilon: float = 1e-12) -> Array:
    return unit_length(ctx, x, _axes(x, axis), epsilon)


@function("argmax", "argmin")
def position(
    ctx: OpContext,
    x: Array,
    axis: int | None = None,
    keepdims: Literal[False] = False,
    *,
    output_type: str = "int64",
) -> Array:
    if axis is None and ctx.node.domain != "tf":
        x = x.reshape(-1)
    found = reductions.position_of_extreme(ctx.xp, x, axis or 0, largest=ctx.node.op == "argmax")
    return cast(ctx, found, output_type if ctx.node.domain == "tf" else "int32")


@function("matmul")
def matmul(ctx: OpContext, x: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    x, b = _tensors(ctx, x, b)
    return linalg.matmul(
        ctx.xp, x.swapaxes(-1, -2) if transpose_a else x, b.swapaxes(-1, -2) if transpose_b else b
    )


@function("einsum")
def einsum(ctx: OpContext, x: Any, y: Any = None, z: Any = None, *, subscripts: str) -> Array:
    return linalg.einsum(ctx.xp, subscripts, _tensors(ctx, *(each for each in (x, y, z) if each is not None)))


@function("shape", widen=False)
def shape_of(ctx: OpContext, x: Array, out_type: Literal["int32", "int64", None] = None) -> Array:
    return np.array(x.shape, out_type or np.int32)


@function("reshape", widen=False, host=("shape",))
def reshape(ctx: OpContext, x: Array, shape: Any = None, *, newshape: Any = None) -> Array:
    return shaping.reshape(x, _numbers(newshape if shape is None else shape))


@function("transpose", widen=False)
def transpose(
    ctx: OpContext, x: Array, perm: Any = None, *, axes: Any = None, conjugate: Literal[False] = False
) -> Array:
    return shaping.transpose(x, perm or axes or range(x.ndim)[::-1])


@function("swapaxes", widen=False)
def swap_axes(ctx: OpContext, x: Array, axis1: int, axis2: int) -> Array:
    return x.swapaxes(axis1, axis2)


@function("expanddims", widen=False)
def expand_dims(ctx: OpContext, x: Array, axis: Any) -> Array:
    return ctx.xp.expand_dims(x, axis)


@function("squeeze", widen=False)
def squeeze(ctx: OpContext, x: Array, axis: Any = None) -> Array:
    return shaping.squeeze(x, () if axis is None else _numbers(axis))


@function("concat", "concatenate", widen=False)
def concat(ctx: OpContext, x: tuple[Any, ...], axis: int = 0) -> Array:
    return shaping.concatenate(ctx.xp, _tensors(ctx, *x), axis)


@function("stack", widen=False)
def stack(ctx: OpContext, x: tuple[Any, ...], axis: int = 0) -> Array:
    return ctx.xp.stack(_tensors(ctx, *x), axis)


@function("unstack", widen=False, ignore=("num",))
def unstack(ctx: OpContext, x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(ctx.xp.moveaxis(x, axis, 0))


@function("split", widen=False, ignore=("num",))
def split(
    ctx: OpContext,
    x: Array,
    num_or_size_splits: Any = None,
    axis: int = 0,
    *,
    indices_or_sections: Any = None,
) -> tuple[Array, ...]:
    """TensorFlow's takes the parts' lengths, and Keras's where they begin."""
    how, length = indices_or_sections if num_or_size_splits is None else num_or_size_splits, x.shape[axis]
    if isinstance(how, int):
        return tuple(shaping.split_evenly(x, how, axis))
    sizes = [b - a for a, b in pairwise((0, *how, length))] if num_or_size_splits is None else _numbers(how)
    return tuple(shaping.split(x, [length - sum(sizes) - 1 if size < 0 else size for size in sizes], axis))


@function("tile", widen=False, host=("multiples",))
def tile(ctx: OpContext, x: Array, multiples: Any = None, *, repeats: Any = None) -> Array:
    return ctx.xp.tile(x, _numbers(repeats if multiples is None else multiples))


@function("repeat", widen=False)
def repeat(ctx: OpContext, x: Array, repeats: int, axis: int | None = None) -> Array:
    return ctx.xp.repeat(x, repeats, axis)


@function("reverse", "flip", widen=False)
def reverse(ctx: OpContext, x: Array, axis: Any = None) -> Array:
    return ctx.xp.flip(x, _axes(x, axis))


@function("pad", widen=False)
def pad(
    ctx: OpContext,
    x: Array,
    constant_values: Any = None,
    *,
    paddings: Any = None,
    pad_width: Any = None,
    mode: str = "constant",
) -> Array:
    if (kind := mode.lower()) not in ("constant", "reflect", "symmetric"):
        raise OpError(f"the mode {mode!r} is not supported")
    widths = np.broadcast_to(pad_width if paddings is None else paddings, (x.ndim, 2)).tolist()
    how: Any = kind
    return shaping.pad(ctx.xp, x, widths, how, _tensors(ctx, x, constant_values or 0)[1])


@function("gather", "take", widen=False, ignore=("validate_indices",))
def gather(ctx: OpContext, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Array:
    (x,), (indices,), is_keras = _tensors(ctx, x), _tensors(ctx, indices), ctx.node.op == "take"
    x, at = (
        (x.reshape(-1) if is_keras else x, batch_dims) if axis is None else (x, normalize_axis(axis, x.ndim))
    )
    return indexing.gather(ctx.xp, x, indices, at, batch_dims=batch_dims, wrap=is_keras)


@function("getitem", widen=False, host=("slice_spec",))
def get_item(ctx: OpContext, x: Array, slice_spec: Any, var: Literal[None] = None) -> Array:
    def index(item: Any) -> Any:
        if isinstance(item, tuple) and item and isinstance(item[0], str) and item[0] == "slice":
            return slice(*map(index, item[1:]))
        if is_array(item) and item.ndim:
            raise OpError("indexing by a tensor is not supported")
        return (
            tuple(map(index, item))
            if isinstance(item, tuple)
            else ...
            if isinstance(item, str)
            else item
            if item is None
            else int(item)
        )

    return x[index(slice_spec)]


@function("image.resize", host=("size",))
def resize(
    ctx: OpContext,
    x: Array,
    size: Any,
    method: Interpolation = "bilinear",
    *,
    preserve_aspect_ratio: Literal[False] = False,
    antialias: Literal[False] = False,
) -> Array:
    return resized(ctx, x, _numbers(size), method)
