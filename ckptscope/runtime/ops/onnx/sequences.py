"""Sequences, which are lists of arrays, and optionals, which are a value or None."""

from itertools import pairwise
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.registry import onnx_op


@onnx_op("SequenceEmpty", since=11, ignore=("dtype",))
@onnx_op("SequenceConstruct", since=11, passes_inputs_through=True)
def construct(ctx: OpContext, *items: Array) -> list[Array]:
    if len({item.dtype for item in items}) > 1:
        raise OpError("its inputs differ in type")
    return list(items)


@onnx_op("SequenceLength", since=11, passes_inputs_through=True)
def length(ctx: OpContext, sequence: list[Array]) -> HostArray:
    return np.array(len(sequence), np.int64)


@onnx_op("SequenceAt", since=11, passes_inputs_through=True, host=("position",))
def item_at(ctx: OpContext, sequence: list[Array], position: HostArray) -> Array:
    return sequence[_index(position, len(sequence), len(sequence) - 1)]


@onnx_op("SequenceInsert", since=11, passes_inputs_through=True, host=("position",))
def insert(
    ctx: OpContext, sequence: list[Array], item: Array, position: HostArray | None = None
) -> list[Array]:
    if sequence and sequence[0].dtype != item.dtype:
        raise OpError(f"the sequence holds {sequence[0].dtype}, not {item.dtype}")
    at = len(sequence) if position is None else _index(position, len(sequence), len(sequence))
    return [*sequence[:at], item, *sequence[at:]]


@onnx_op("SequenceErase", since=11, passes_inputs_through=True, host=("position",))
def erase(ctx: OpContext, sequence: list[Array], position: HostArray | None = None) -> list[Array]:
    at = _index(np.array(-1) if position is None else position, len(sequence), len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


def _index(position: HostArray, count: int, last: int) -> int:
    at = int(position.item())
    if not -count <= at <= last:
        raise OpError(f"the position {at} is outside a sequence of {count}")
    return at + count if at < 0 else at


@onnx_op("SplitToSequence", since=11, passes_inputs_through=True, host=("split",))
def split_to_sequence(
    ctx: OpContext, x: Array, split: HostArray | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    axis = normalize_axis(axis, x.ndim)
    size, before = x.shape[axis], (slice(None),) * axis
    if split is None and not keepdims:
        return [x[*before, at, ...] for at in range(size)]
    if split is None or split.ndim == 0:
        step = 1 if split is None else int(split)
        if step < 1:
            raise OpError(f"it cannot split into parts of {step}")
        bounds = [*range(0, size, step), size]
    else:
        if split.ndim != 1 or (split < 0).any() or split.sum() != size:
            raise OpError(f"the parts {split.tolist()} do not make up an axis of {size}")
        bounds = [0, *np.cumsum(split).tolist()]
    return [x[*before, start:stop] for start, stop in pairwise(bounds)]


@onnx_op("ConcatFromSequence", since=11, widen=False)
def concat_from_sequence(
    ctx: OpContext, sequence: list[Array], *, axis: int, new_axis: Literal[0, 1] = 0
) -> Array:
    return (ctx.xp.stack if new_axis else ctx.xp.concatenate)(sequence, axis)


@onnx_op("Optional", since=15, passes_inputs_through=True, ignore=("type",))
def optional(ctx: OpContext, value: Value = None) -> Value:
    return value


@onnx_op("OptionalHasElement", since=15, passes_inputs_through=True)
def has_element(ctx: OpContext, value: Value = None) -> HostArray:
    return np.array(value is not None)


@onnx_op("OptionalGetElement", since=15, passes_inputs_through=True)
def get_element(ctx: OpContext, value: Value) -> Value:
    if value is None:
        raise OpError("the optional is empty")
    return value
