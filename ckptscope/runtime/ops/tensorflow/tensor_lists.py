"""TensorFlow 2's lists and optionals. They are values: an op makes a new one and leaves the old as it was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from ckptscope.model import DType, Kind, Shape
from ckptscope.runtime.arrays import Array, Handle, HostArray, OpError, Value, is_array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, lists
from ckptscope.runtime.kernels.lists import PartialShape
from ckptscope.runtime.registry import tf_op

_UNKNOWN = Shape(None)
_TRAITS: dict[str, Any] = {
    "widen": False,
    "host": ("shape", "index", "indices", "size", "lengths"),
    "ignore": ("element_dtype", "shape_type"),
}


@dataclass(frozen=True, eq=False)
class Variant(Handle):
    """A container that gradients pass through, so `ZerosLike` and `AddN` apply to it."""

    items: Sequence[Value]
    """None stands for zeros."""

    def contents(self) -> Value:
        return list(self.items)

    def zeros_like(self, ctx: OpContext) -> Self:
        return replace(self, items=[_zeros_like(ctx, item) for item in self.items])

    def add(self, ctx: OpContext, other: Self) -> Self:
        if not (self.items and other.items):
            return self if self.items else other
        if len(self.items) != len(other.items):
            raise OpError(f"lists of {len(self.items)} and {len(other.items)} elements cannot be added")
        return replace(self, items=[_add(ctx, a, b) for a, b in zip(self.items, other.items, strict=True)])


def _zeros_like(ctx: OpContext, item: Value) -> Value:
    if isinstance(item, Variant):
        return item.zeros_like(ctx)
    return creation.zeros(np, item.shape, item.dtype) if is_array(item) else None


def _add(ctx: OpContext, a: Value, b: Value) -> Value:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, Variant):
        return a.add(ctx, b)
    lists.merge_shapes(a.shape, b.shape)
    a, b = ctx.gather([a, b])
    return ctx.xp.asarray(a + b)


@dataclass(frozen=True, eq=False)
class TensorList(Variant):
    shape: PartialShape = None
    limit: int = -1

    def checked(self, item: Value) -> Value:
        if is_array(item):
            lists.merge_shapes(self.shape, item.shape)
        return item

    def element_shape(self, hint: HostArray) -> tuple[int, ...]:
        shape = lists.merge_shapes(self.shape, _partial_shape(hint))
        if shape is None or None in shape:
            shape = reduce(lists.merge_shapes, (item.shape for item in self.items if is_array(item)), shape)
        return lists.known_shape(shape)

    def get(self, index: int, hint: HostArray, dtype: DType) -> Value:
        if (item := self.items[lists.check_index(index, len(self.items))]) is not None:
            return item
        if dtype.kind is Kind.OPAQUE:
            return TensorList(())
        return creation.zeros(np, self.element_shape(hint), dtype.to_numpy())


def _partial_shape(shape: HostArray) -> PartialShape:
    """A scalar -1 stands for an unknown rank."""
    return tuple(None if dim < 0 else dim for dim in shape.tolist()) if shape.ndim else None


@tf_op("EmptyTensorList", **_TRAITS)
def empty(ctx: OpContext, shape: HostArray, size: HostArray | None = None) -> TensorList:
    return TensorList((), _partial_shape(shape), -1 if size is None else int(size))


@tf_op("TensorListReserve", **_TRAITS)
def reserve(ctx: OpContext, shape: HostArray, size: HostArray) -> TensorList:
    return TensorList(lists.unset(int(size)), _partial_shape(shape))


@tf_op("TensorListFromTensor", **_TRAITS)
def from_tensor(ctx: OpContext, tensor: Array, shape: HostArray) -> TensorList:
    lists.merge_shapes(_partial_shape(shape), tensor.shape[1:])
    return TensorList(lists.unstack(tensor), _partial_shape(shape))


@tf_op("TensorListSplit", **_TRAITS)
def split(ctx: OpContext, tensor: Array, shape: HostArray, lengths: HostArray) -> TensorList:
    return TensorList(lists.split_rows(tensor, lengths), _partial_shape(shape))


@tf_op("TensorListScatter", "TensorListScatterV2", **_TRAITS)
def scatter(
    ctx: OpContext, tensor: Array, indices: HostArray, shape: HostArray, size: HostArray | None = None
) -> TensorList:
    if size is not None and 0 <= size <= indices.max(initial=-1):
        raise OpError(f"the index {indices.max()} is out of range for a list of {size}")
    blank = TensorList(lists.unset(0 if size is None else max(int(size), 0)), _partial_shape(shape))
    return scatter_into(ctx, blank, tensor, indices)


@tf_op("TensorListScatterIntoExistingList", **_TRAITS)
def scatter_into(ctx: OpContext, old: TensorList, tensor: Array, indices: HostArray) -> TensorList:
    items = _resized(old, max(len(old.items), int(indices.max(initial=-1)) + 1))
    if indices.shape != tensor.shape[:1]:
        raise OpError("it needs one index for each row")
    for index, row in zip(indices.tolist(), lists.unstack(tensor), strict=True):
        items[lists.check_index(index, len(items))] = row
    return replace(old, items=items)


def _resized(old: TensorList, size: int) -> list[Value]:
    items = lists.unset(size)
    items[: len(old.items)] = old.items[:size]
    return items


@tf_op("TensorListResize", **_TRAITS)
def resize(ctx: OpContext, old: TensorList, size: HostArray) -> TensorList:
    return replace(old, items=_resized(old, int(size)))


@tf_op("TensorListSetItem", **_TRAITS)
def set_item(
    ctx: OpContext,
    old: TensorList,
    index: HostArray,
    item: Value,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    grows = resize_if_index_out_of_bounds and index >= len(old.items)
    items = _resized(old, int(index) + 1) if grows else list(old.items)
    items[lists.check_index(int(index), len(items))] = old.checked(item)
    return TensorList(items, old.shape, old.limit)


@tf_op("TensorListPushBack", **_TRAITS)
def push_back(ctx: OpContext, old: TensorList, item: Value) -> TensorList:
    if len(old.items) == old.limit:
        raise OpError(f"the list is full at {old.limit} elements")
    return TensorList([*old.items, old.checked(item)], old.shape, old.limit)


@tf_op("TensorListPopBack", host=("shape",))
def pop_back(
    ctx: OpContext, old: TensorList, shape: HostArray, *, element_dtype: DType
) -> tuple[TensorList, Value]:
    item = old.get(len(old.items) - 1, shape, element_dtype)
    return TensorList(old.items[:-1], old.shape, old.limit), item


@tf_op("TensorListGetItem", host=("index", "shape"))
def get_item(
    ctx: OpContext, source: TensorList, index: HostArray, shape: HostArray, *, element_dtype: DType
) -> Value:
    return source.get(int(index), shape, element_dtype)


@tf_op("TensorListGather", host=("indices", "shape"))
def gather(
    ctx: OpContext, source: TensorList, indices: HostArray, shape: HostArray, *, element_dtype: DType
) -> Array:
    if not indices.size:
        return creation.zeros(np, (0, *source.element_shape(shape)), element_dtype.to_numpy())
    items = ctx.gather([source.get(index, shape, element_dtype) for index in indices.tolist()])
    return ctx.xp.stack(items)


@tf_op("TensorListStack", host=("shape",))
def stack(
    ctx: OpContext, source: TensorList, shape: HostArray, *, element_dtype: DType, num_elements: int = -1
) -> Array:
    if num_elements not in (-1, len(source.items)):
        raise OpError(f"the list has {len(source.items)} elements, not {num_elements}")
    return gather(ctx, source, np.arange(len(source.items)), shape, element_dtype=element_dtype)


@tf_op("TensorListConcat", "TensorListConcatV2", host=("shape", "lengths"), ignore=("shape_type",))
def concat(
    ctx: OpContext,
    source: TensorList,
    shape: HostArray | None = None,
    lengths: HostArray | None = None,
    *,
    element_dtype: DType,
    element_shape: Shape = _UNKNOWN,
) -> tuple[Array, HostArray]:
    """`lengths` gives the rows of elements that are unset."""
    declared = lists.merge_shapes(
        source.shape, element_shape.dims if shape is None else _partial_shape(shape)
    )
    rows, rest = (declared[0], declared[1:]) if declared else (None, None)
    rest = reduce(lists.merge_shapes, (item.shape[1:] for item in source.items if is_array(item)), rest)

    def blank(count: int | None) -> HostArray:
        return creation.zeros(
            np, lists.known_shape((count, *lists.known_shape(rest))), element_dtype.to_numpy()
        )

    given = dict(enumerate(lengths.tolist())) if lengths is not None and rows is None else {}
    items = [blank(given.get(at, rows)) if item is None else item for at, item in enumerate(source.items)]
    items = ctx.gather(items)
    return ctx.xp.concatenate(items) if items else blank(0), lists.row_counts(items)


@tf_op("TensorListConcatLists", **_TRAITS)
def concat_lists(ctx: OpContext, first: TensorList, second: TensorList) -> TensorList:
    return TensorList([*first.items, *second.items], lists.merge_shapes(first.shape, second.shape))


@tf_op("TensorListLength")
def length(ctx: OpContext, source: TensorList) -> HostArray:
    return np.array(len(source.items), np.int32)


@tf_op("TensorListElementShape")
def element_shape(ctx: OpContext, source: TensorList, *, shape_type: DType) -> HostArray:
    dims = -1 if source.shape is None else [-1 if dim is None else dim for dim in source.shape]
    return np.array(dims, shape_type.to_numpy())


@tf_op("OptionalNone")
@tf_op("OptionalFromValue", widen=False, ignore=("Toutput_types",))
def optional(ctx: OpContext, *components: Value) -> Variant:
    return Variant(components)


@tf_op("OptionalHasValue")
def has_value(ctx: OpContext, source: Variant) -> HostArray:
    return np.array(bool(source.items))


@tf_op("OptionalGetValue", ignore=("output_types", "output_shapes"))
def get_value(ctx: OpContext, source: Variant) -> tuple[Value, ...]:
    if not source.items:
        raise OpError("the optional has no value")
    return tuple(source.items)
