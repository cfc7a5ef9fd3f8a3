"""TensorFlow 1's TensorArrays and stacks, which loops and their gradients change in place.

A `flow` is a scalar whose only purpose is to order the ops on one array.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ckptscope.model import DType, Shape
from ckptscope.runtime.arrays import Array, Handle, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, lists
from ckptscope.runtime.kernels.lists import PartialShape
from ckptscope.runtime.registry import tf_op

_UNKNOWN = Shape(None)
_TRAITS: dict[str, Any] = {
    "widen": False,
    "host": ("index", "indices", "lengths", "size"),
    "ignore": ("dtype",),
}


@dataclass(eq=False)
class TensorArray(Handle):
    dtype: DType
    size: int
    shape: PartialShape
    grows: bool = False
    clears: bool = True
    same_shapes: bool = False
    forward: TensorArray | None = None
    """Set in an array of gradients. There, writes add up, and an unwritten element is zeros."""
    prefix: tuple[int, ...] = ()
    """What a gradient's shape has before that of its forward element."""
    packed_size: int = 0
    values: dict[int, Value] = field(default_factory=dict)
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """Of each element that was ever written."""
    gradients: dict[str, TensorArray] = field(default_factory=dict)

    def write(self, ctx: OpContext, index: int, value: Array) -> None:
        if self.grows:
            self.size = max(self.size, index + 1)
        lists.check_index(index, self.size)
        merged = lists.merge_shapes(self.shape, value.shape)
        if self.same_shapes:
            self.shape = merged
        if index in self.shapes:
            if self.forward is None or index not in self.values:
                raise OpError(f"element {index} of the array was written before")
            lists.merge_shapes(self.shapes[index], value.shape)
            earlier, value = ctx.gather([self.values[index], value])
            value = ctx.xp.asarray(earlier + value)
        self.values[index], self.shapes[index] = value, value.shape

    def read(self, index: int) -> Array:
        if lists.check_index(index, self.size) in self.values:
            return self.values.pop(index) if self.clears else self.values[index]
        if index in self.shapes:
            raise OpError(f"element {index} of the array was cleared when it was first read")
        return creation.zeros(np, lists.known_shape(self._shape_of(index)), self.dtype.to_numpy())

    def _shape_of(self, index: int) -> PartialShape:
        if index in self.shapes or self.forward is None:
            return self.shapes.get(index, self.shape)
        shape = self.forward._shape_of(index)
        return None if shape is None else (*self.prefix, *shape)

    def stack(self, ctx: OpContext, indices: Iterable[int], shape: Shape) -> Array:
        self.shape = lists.merge_shapes(self.shape, shape.dims)
        if items := ctx.gather([self.read(index) for index in indices]):
            return ctx.xp.stack(items)
        return creation.zeros(np, (0, *lists.known_shape(self.shape)), self.dtype.to_numpy())

    def length(self) -> int:
        """The gradient of an unpacked tensor has that tensor's rows, even if the array is longer."""
        return self.forward.packed_size if self.forward and self.forward.packed_size else self.size


def _versions(name: str) -> tuple[str, ...]:
    return tuple(f"TensorArray{name}{version}" for version in ("", "V2", "V3"))


def _flow() -> HostArray:
    return np.zeros((), np.float32)


@tf_op(*_versions(""), host=("size",), ignore=("tensor_array_name",))
def tensor_array(
    ctx: OpContext,
    size: HostArray,
    *,
    dtype: DType,
    element_shape: Shape = _UNKNOWN,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
) -> tuple[TensorArray, HostArray]:
    if size.ndim or size < 0:
        raise OpError(f"an array cannot have the size {size}")
    options = dynamic_size, clear_after_read, identical_element_shapes
    return TensorArray(dtype, int(size), element_shape.dims, *options), _flow()


@tf_op(*_versions("Grad"), "TensorArrayGradWithShape", host=("prefix",))
def gradient(
    ctx: OpContext, array: TensorArray, flow: Array, prefix: HostArray | None = None, *, source: str
) -> tuple[TensorArray, Array]:
    """All nodes with the same `source` share one array of gradients."""
    if source not in array.gradients:
        array.grows = False
        lead = () if prefix is None else tuple(prefix.tolist())
        shape = None if array.shape is None else (*lead, *array.shape)
        array.gradients[source] = TensorArray(array.dtype, array.size, shape, forward=array, prefix=lead)
    return array.gradients[source], flow


@tf_op(*_versions("Write"), **_TRAITS)
def write(ctx: OpContext, array: TensorArray, index: HostArray, value: Array, flow: Array) -> Array:
    array.write(ctx, int(index), value)
    return flow


@tf_op(*_versions("Read"), **_TRAITS)
def read(ctx: OpContext, array: TensorArray, index: HostArray, flow: Array) -> Array:
    return array.read(int(index))


@tf_op(*_versions("Scatter"), **_TRAITS)
def scatter(ctx: OpContext, array: TensorArray, indices: HostArray, value: Array, flow: Array) -> Array:
    if indices.shape != value.shape[:1]:
        raise OpError("it needs one index for each row")
    for index, row in zip(indices.tolist(), lists.unstack(value), strict=True):
        array.write(ctx, index, row)
    return flow


@tf_op("TensorArrayUnpack", **_TRAITS)
def unpack(ctx: OpContext, array: TensorArray, value: Array, flow: Array) -> Array:
    array.packed_size = len(value)
    return scatter(ctx, array, np.arange(len(value)), value, flow)


@tf_op(*_versions("Split"), **_TRAITS)
def split(ctx: OpContext, array: TensorArray, value: Array, lengths: HostArray, flow: Array) -> Array:
    if len(lengths) < array.size:
        raise OpError(f"it needs a length for each of the array's {array.size} elements")
    array.packed_size = len(lengths)
    for index, rows in enumerate(lists.split_rows(value, lengths)):
        array.write(ctx, index, rows)
    return flow


@tf_op(*_versions("Gather"), **_TRAITS)
def gather(
    ctx: OpContext, array: TensorArray, indices: HostArray, flow: Array, *, element_shape: Shape = _UNKNOWN
) -> Array:
    return array.stack(ctx, indices.tolist(), element_shape)


@tf_op("TensorArrayPack", **_TRAITS)
def pack(ctx: OpContext, array: TensorArray, flow: Array, *, element_shape: Shape = _UNKNOWN) -> Array:
    return array.stack(ctx, range(array.length()), element_shape)


@tf_op(*_versions("Concat"), **_TRAITS)
def concat(
    ctx: OpContext, array: TensorArray, flow: Array, *, element_shape_except0: Shape = _UNKNOWN
) -> tuple[Array, HostArray]:
    items = ctx.gather([array.read(index) for index in range(array.length())])
    if not items:
        shape = (0, *lists.known_shape(element_shape_except0.dims))
        return creation.zeros(np, shape, array.dtype.to_numpy()), lists.row_counts(items)
    return ctx.xp.concatenate(items), lists.row_counts(items)


@tf_op(*_versions("Size"))
def size(ctx: OpContext, array: TensorArray, flow: Array) -> HostArray:
    return np.array(array.size, np.int32)


@tf_op(*_versions("Close"), "StackClose", "StackCloseV2")
def close(ctx: OpContext, container: TensorArray | Stack) -> None:
    container.values.clear()


@dataclass(eq=False)
class Stack(Handle):
    """What a forward loop keeps for its gradient."""

    limit: int
    values: list[Value] = field(default_factory=list)


@tf_op("Stack", "StackV2", host=("max_size",), ignore=("elem_type", "stack_name"))
def stack(ctx: OpContext, max_size: HostArray | None = None) -> Stack:
    return Stack(-1 if max_size is None else int(max_size))


@tf_op("StackPush", "StackPushV2", widen=False, ignore=("swap_memory",))
def push(ctx: OpContext, stack: Stack, value: Value) -> Value:
    if len(stack.values) == stack.limit:
        raise OpError(f"the stack is full at {stack.limit} elements")
    stack.values.append(value)
    return value


@tf_op("StackPop", "StackPopV2", ignore=("elem_type",))
def pop(ctx: OpContext, stack: Stack) -> Value:
    if not stack.values:
        raise OpError("the stack is empty")
    return stack.values.pop()
