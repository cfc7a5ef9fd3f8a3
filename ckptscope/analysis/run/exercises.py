"""Kinds of random input that between them exercise a model: its batch, lengths, masks and range of values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ckptscope.runtime.arrays import HostArray

_IMAGE_SIZES = ((32, 64), (64, 96), (96, 128), (224, 256))
"""Not square, and large enough for the usual strides to divide them."""


@dataclass(frozen=True)
class Exercise:
    number: int
    batch: int
    length: int
    deviation: float | None
    """Of normal floats; None for floats from 0 to 1."""
    is_ragged: bool
    bounds: Mapping[tuple[str, int], range] = field(default_factory=dict)
    """The sizes that an axis of an input may have, where a model says."""

    def sizes(
        self, shapes: Mapping[str, Sequence[int | str]], free: Sequence[str]
    ) -> Iterator[dict[str, int]]:
        """For the `free` dimensions. They go by their place, as a mask's may be named unlike its ids'."""
        places = {
            dim: (name, axis, len(shape), sum(each in free for each in shape[1:axis]))
            for name, shape in shapes.items()
            for axis, dim in enumerate(shape)
            if dim in free
        }
        lengths = (self.length, 4 * self.length, 128, 1024)
        for batch in dict.fromkeys((self.batch, 1)):
            for length, image in zip(lengths, _IMAGE_SIZES, strict=True):
                sizes = {}
                for dim, (name, axis, rank, order) in places.items():
                    size = image[(order + self.number) % 2] if rank > 3 else length
                    size = 3 * (self.number % 2) if str(dim).startswith("past") else size if axis else batch
                    allowed = self.bounds.get((name, axis), range(size + 1))
                    sizes[str(dim)] = min(max(size, allowed.start), allowed.stop - 1)
                yield sizes

    def lengths(self, rows: int, length: int) -> HostArray:
        """Ragged ones stop short of the end, so that a mask of either sense leaves something in each row."""
        if not self.is_ragged or length < 2:
            return np.full(rows, length)
        return np.maximum(length - 1 - np.arange(rows) * max(length // 3, 1) % (length - 1), 1)

    def mask(self, shape: tuple[int, ...]) -> HostArray:
        if not shape:
            return np.ones(shape, bool)
        lengths = self.lengths(shape[0] if shape[1:] else 1, shape[-1])
        return np.broadcast_to(np.arange(shape[-1]) < lengths.reshape(-1, *[1] * (len(shape) - 1)), shape)


EXERCISES = (Exercise(0, 3, 9, 1.0, True), Exercise(1, 2, 14, 4.0, True), Exercise(2, 1, 8, None, False))
