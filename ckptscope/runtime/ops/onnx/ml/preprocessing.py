"""Preparing features, and putting results into maps."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ckptscope.model import Tensor
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.indexing import gather
from ckptscope.runtime.ops.onnx.ml.scores import DOMAIN, as_rows, class_labels
from ckptscope.runtime.ops.onnx.strings import strings
from ckptscope.runtime.registry import onnx_op

_LISTS = {"floats": np.float32, "int64s": np.int64, "strings": object}
_NAN = object()
"""Stands for NaN as a key, which equals nothing."""


def _per_feature(values: Sequence[Any], x: HostArray, dtype: Any) -> HostArray:
    if len(values) != 1 and (len(values),) != x.shape[-1:]:
        raise OpError(f"it has values for {len(values)} features, which do not fit the input")
    return np.array(values[0] if len(values) == 1 else values, dtype)


@onnx_op("Scaler", domain=DOMAIN, cpu_only=True)
def scaler(ctx: OpContext, x: HostArray, *, offset: Sequence[float], scale: Sequence[float]) -> HostArray:
    x = x if x.dtype.kind == "f" else x.astype(np.float32)
    return ((x - _per_feature(offset, x, x.dtype)) * _per_feature(scale, x, x.dtype)).astype(np.float32)


@onnx_op("Normalizer", domain=DOMAIN, cpu_only=True)
def normalizer(ctx: OpContext, x: HostArray, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> HostArray:
    rows = as_rows(x).astype(np.float32)
    norms = rows.max(axis=1) if norm == "MAX" else np.linalg.norm(rows, 1 if norm == "L1" else 2, axis=1)
    return (rows / np.where(norms == 0, 1, norms)[:, None]).reshape(x.shape)


@onnx_op("Binarizer", domain=DOMAIN, cpu_only=True)
def binarizer(ctx: OpContext, x: HostArray, *, threshold: float = 0.0) -> HostArray:
    if np.isnan(x).any():
        raise OpError("its input has NaN, which is neither above nor below the threshold")
    return (x > threshold).astype(x.dtype)


@onnx_op("Imputer", domain=DOMAIN, cpu_only=True)
def imputer(
    ctx: OpContext,
    x: HostArray,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> HostArray:
    if x.dtype.kind != "f":
        return np.where(x == replaced_value_int64, _per_feature(imputed_value_int64s, x, x.dtype), x)
    missing = np.isnan(x) if np.isnan(replaced_value_float) else x == replaced_value_float
    return np.where(missing, _per_feature(imputed_value_floats, x, x.dtype), x)


@onnx_op("ArrayFeatureExtractor", domain=DOMAIN, widen=False)
def array_feature_extractor(ctx: OpContext, x: HostArray, indices: HostArray) -> HostArray:
    return gather(ctx.xp, x[None] if x.ndim == 1 else x, indices.reshape(-1), -1)


@onnx_op("FeatureVectorizer", domain=DOMAIN, cpu_only=True)
def feature_vectorizer(ctx: OpContext, *xs: HostArray, inputdimensions: Sequence[int]) -> HostArray:
    """Each input is cut, or filled with zeros, to its stated width."""
    parts = []
    for x, width in zip(xs, inputdimensions, strict=True):
        rows = (x.reshape(len(x), -1) if x.ndim > 2 else as_rows(x))[:, :width].astype(np.float32)
        parts.append(np.pad(rows, ((0, 0), (0, width - rows.shape[1]))))
    return np.hstack(parts)


def _keys(x: HostArray) -> list[Any]:
    return [_NAN if key != key else key for key in x.ravel().tolist()]


def _positions(ctx: OpContext, x: HostArray, keys: HostArray) -> HostArray:
    """Where each element stands among `keys`, or -1. Of equal keys, the last counts."""
    if (x.dtype == object) != (keys.dtype == object):
        raise OpError("its input and its keys must both be strings, or both be numbers")
    if keys.dtype not in ctx.cache:
        ctx.cache[keys.dtype] = {key: at for at, key in enumerate(_keys(keys))}
    table = ctx.cache[keys.dtype]
    return np.array([table.get(key, -1) for key in _keys(x)], np.int64).reshape(x.shape)


def _look_up(
    ctx: OpContext, x: HostArray, keys: HostArray, values: HostArray, default: HostArray
) -> HostArray:
    if keys.size != values.size or default.size != 1:
        raise OpError(f"it has {keys.size} keys, {values.size} values and {default.size} defaults")
    return np.append(values, default.astype(values.dtype))[_positions(ctx, x, keys)]


@onnx_op("OneHotEncoder", domain=DOMAIN, cpu_only=True)
def one_hot_encoder(
    ctx: OpContext,
    x: HostArray,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> HostArray:
    categories = class_labels(cats_int64s, cats_strings)
    positions = _positions(ctx, np.trunc(x) if x.dtype.kind == "f" else x, categories)
    if not zeros and (positions < 0).any():
        raise OpError(f"{x[positions < 0].tolist()[0]!r} is not one of its categories")
    return (positions[..., None] == np.arange(len(categories))).astype(np.float32)


@onnx_op("CategoryMapper", domain=DOMAIN, cpu_only=True)
def category_mapper(
    ctx: OpContext,
    x: HostArray,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> HostArray:
    numbers, names = np.array(cats_int64s, np.int64), strings(cats_strings)
    if x.dtype == object:
        return _look_up(ctx, x, names, numbers, np.array(default_int64))
    return _look_up(ctx, x, numbers, names, strings([default_string]))


@onnx_op("LabelEncoder", domain=DOMAIN, cpu_only=True, accepts=("default_int64", "default_string"))
def label_encoder_v1(
    ctx: OpContext, x: HostArray, *, classes_strings: Sequence[str], **defaults: Any
) -> HostArray:
    return category_mapper(
        ctx, x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **defaults
    )


@onnx_op(
    "LabelEncoder",
    since=2,
    domain=DOMAIN,
    cpu_only=True,
    accepts=tuple(f"{side}_{kind}" for side in ("keys", "values") for kind in (*_LISTS, "tensor")),
)
def label_encoder(
    ctx: OpContext,
    x: HostArray,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Tensor | None = None,
    **tables: Any,
) -> HostArray:
    if not ctx.cache:
        ctx.cache["table"] = _column(tables, "keys"), _column(tables, "values")
    keys, values = ctx.cache["table"]
    defaults = {"O": strings([default_string]), "f": np.array(default_float)}
    default = defaults.get(values.dtype.kind, np.array(default_int64))
    return _look_up(ctx, x, keys, values, default if default_tensor is None else default_tensor.numpy())


def _column(tables: Mapping[str, Any], side: str) -> HostArray:
    given = [(name.partition("_")[2], value) for name, value in tables.items() if name.startswith(side)]
    if len(given) != 1:
        raise OpError(f"it needs one list of {side}, not {len(given)}")
    kind, values = given[0]
    if kind == "tensor":
        return values.numpy()
    return strings(values) if kind == "strings" else np.array(values, _LISTS[kind])


@onnx_op("DictVectorizer", domain=DOMAIN, cpu_only=True)
def dict_vectorizer(
    ctx: OpContext,
    x: dict[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> HostArray:
    keys = class_labels(int64_vocabulary, string_vocabulary).tolist()
    declared = ctx.state.model.require_graph().type_of(ctx.node.inputs[0]).element
    dtype = declared.dtype.to_numpy() if declared and declared.dtype else np.dtype(np.float32)
    if dtype == np.dtype(object):
        found = (x.get(key, b"") for key in keys)
        return np.array([[item.encode() if isinstance(item, str) else item for item in found]], object)
    return np.array([[x.get(key, 0) for key in keys]], dtype)


@onnx_op("ZipMap", domain=DOMAIN, cpu_only=True)
def zip_map(
    ctx: OpContext,
    x: HostArray,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[Any, float]]:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings).tolist(), as_rows(x)
    if rows.shape[1] != len(labels):
        raise OpError(f"it has {len(labels)} labels for {rows.shape[1]} columns")
    return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]


@onnx_op("CastMap", domain=DOMAIN, cpu_only=True)
def cast_map(
    ctx: OpContext,
    x: dict[int, Any],
    *,
    cast_to: Literal["TO_FLOAT", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE",
    max_map: int = 1,
) -> HostArray:
    if map_form == "SPARSE" and min(x, default=0) < 0:
        raise OpError("a sparse map cannot have a negative key")
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_FLOAT":
        return np.array([[float(x.get(key, 0)) for key in keys]], np.float32)
    return np.array([[int(x.get(key, 0)) for key in keys]], np.int64)
