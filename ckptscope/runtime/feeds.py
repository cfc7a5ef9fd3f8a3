"""Turning what a user feeds into values of the fed tensor's type."""

from __future__ import annotations

from typing import Any

import numpy as np

from ckptscope.model import DType, Kind, ValueType
from ckptscope.model.dtypes import from_numpy
from ckptscope.model.graph import shapes_agree
from ckptscope.runtime.arrays import HostArray, Value, is_float
from ckptscope.runtime.declared import quantized


class FeedError(Exception):
    """A feed does not fit. The message continues a sentence that starts with the feed's name."""


def describe_type(declared: ValueType) -> str:
    """Such as `float32[?, 784]`."""
    if declared.container in ("sequence", "optional") and declared.element is not None:
        return f"{declared.container} of {describe_type(declared.element)}"
    dtype = declared.dtype.name if declared.dtype else "any type"
    if declared.shape is None:
        return f"{dtype} of any shape"
    return f"{dtype}[{', '.join('?' if dim is None else str(dim) for dim in declared.shape)}]"


def convert_feed(value: Any, declared: ValueType, *, check_shape: bool) -> Value:
    """`value` as the graph needs it. Only rounding, to a narrower float or a quantized type, changes it."""
    element = declared.element or ValueType()
    if declared.container == "optional":
        return None if value is None else convert_feed(value, element, check_shape=check_shape)
    if declared.container == "sequence":
        if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) == 0:
            raise FeedError(f"must be a list of arrays, as it is a {describe_type(declared)}")
        return [convert_feed(item, element, check_shape=False) for item in value]
    if declared.container == "map":
        if not isinstance(value, dict):
            raise FeedError("must be a dict, as it is a map")
        return {_encoded(key): item for key, item in value.items()}
    if declared.is_quantized and is_float((real := _convert(value, None)).dtype):
        if np.isnan(real).any():
            raise FeedError("holds NaN, which a quantized tensor cannot represent")
        value = quantized(real, declared)
    array = _convert(value, declared.dtype).view()
    if check_shape and not shapes_agree(array.shape, declared.shape):
        raise FeedError(f"has the shape {list(array.shape)}, but must be {describe_type(declared)}")
    array.flags.writeable = False
    return array


def _encoded(item: Any) -> Any:
    try:
        return item.encode(errors="surrogateescape") if isinstance(item, str) else item
    except UnicodeEncodeError:
        raise FeedError("holds half of a surrogate pair, which is no text") from None


def _convert(value: Any, dtype: DType | None) -> HostArray:
    is_text = dtype is not None and dtype.kind is Kind.STRING
    try:
        array = np.asarray(value, object if is_text else None)
    except (ValueError, TypeError):
        raise FeedError("is not an array: its rows differ in length") from None
    if dtype is not None and dtype.kind in (Kind.INT, Kind.UINT) and _may_be_rounded(value, array):
        return _exactly(np.asarray(value, object), dtype.to_numpy())
    if is_text or array.dtype.kind in "OSUT":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise FeedError("must be strings" if is_text else "must be numbers that fit its type")
        if dtype is not None and not is_text:
            raise FeedError(f"is text, but must be {dtype}")
        return np.array([_encoded(item) for item in array.ravel().tolist()], object).reshape(array.shape)
    if from_numpy(array.dtype).kind is Kind.OPAQUE:
        raise FeedError(f"has the type {array.dtype}, which no graph takes")
    if dtype is None or dtype.kind is Kind.OPAQUE:
        # Python's floats are doubles, but where nothing says otherwise they stand for float32.
        plain_floats = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        return _cast(array, np.dtype(np.float32) if plain_floats else array.dtype.newbyteorder("="))
    return _cast(array, dtype.to_numpy())


def _may_be_rounded(value: Any, array: HostArray) -> bool:
    """numpy makes floats of a list that has a float too, or integers of both 64-bit types."""
    is_listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    is_mixed = array.dtype == object and all(type(item) in (int, float) for item in array.flat)
    return is_listed and (is_mixed or (array.dtype == np.float64 and bool((abs(array) >= 2**53).any())))


def _exactly(numbers: HostArray, target: np.dtype[Any]) -> HostArray:
    import ml_dtypes

    bounds = ml_dtypes.iinfo(target)  # type: ignore[no-untyped-call]
    for number in numbers.flat:
        if not (bounds.min <= number <= bounds.max and number == int(number)):
            raise FeedError(f"holds {number}, which {target} cannot represent")
    return np.array([int(number) for number in numbers.flat], target).reshape(numbers.shape)


def _cast(array: HostArray, target: np.dtype[Any]) -> HostArray:
    if array.dtype == target:
        return np.require(array, requirements="A")
    kind = from_numpy(target).kind
    if array.dtype.kind == "c" and kind is not Kind.COMPLEX:
        raise FeedError(f"is complex, but must be {target}")
    with np.errstate(all="ignore"):
        converted = array.astype(target)
        if kind in (Kind.FLOAT, Kind.COMPLEX):
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            lost = converted != array
    if lost.any():
        raise FeedError(f"holds {array[lost].flat[0]}, which {target} cannot represent")
    return converted
