"""Axes, sizes and other small integer inputs, checked and made Python numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

from ckptscope.runtime.arrays import Array, HostArray, OpError


def integers(values: HostArray | Sequence[int]) -> tuple[int, ...]:
    """The numbers in an input of any rank, or in an attribute."""
    return tuple(map(int, values if isinstance(values, Sequence) else values.ravel().tolist()))


def scalar(value: Array, what: str) -> Any:
    """The one value of an input that must have only one."""
    if value.size != 1:
        raise OpError(f"{what} must be one value, but has shape {list(value.shape)}")
    return value.item()


def sizes(values: HostArray | Sequence[int]) -> tuple[int, ...]:
    """As `integers`, for a shape."""
    shape = integers(values)
    if any(size < 0 for size in shape):
        raise OpError(f"sizes cannot be negative, but they are {list(shape)}")
    return shape


def check_same_shape(first: Array, *others: Array) -> None:
    for other in others:
        if other.shape != first.shape:
            raise OpError(
                f"its inputs must have the same shape, not {list(first.shape)} and {list(other.shape)}"
            )


def normalize_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise OpError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given."""
    normal = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normal)) < len(normal):
        raise OpError(f"an axis is given twice in {list(normal)}")
    return normal


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """An index that applies to one axis, which is counted from the front."""
    return (*[slice(None)] * axis, index)
