"""Codes of 1 to 8 bits that are packed into words along one axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ckptscope.errors import CkptscopeError
from ckptscope.model.dtypes import DType
from ckptscope.model.storage.base import Storage, Values
from ckptscope.model.storage.strided import Layout, box_shape, boxes, c_strides
from ckptscope.sources.checksum import Digest

_PASS_SIZE = 1 << 22
"""Codes in one read of transposed words, each of which is a pass over all of them."""


@dataclass(frozen=True, slots=True, eq=False)
class PackedStorage(Storage):
    """See `Tensor.unpacked`. A code may run over into the next word."""

    words: Layout
    shape: tuple[int, ...]
    axis: int
    bits: int
    order: tuple[int, ...]
    dtype: DType

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        parts = [self._read_box(box).reshape(-1) for box in boxes(self.shape, start, stop)]
        codes = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])
        if self.dtype.name == "int8":
            codes = (codes << (8 - self.bits)).view(np.int8) >> (8 - self.bits)
        return codes.view(self.dtype.to_numpy())

    def _read_box(self, box: tuple[slice, ...]) -> Values:
        import numpy as np

        axis, bits, order, width = self.axis, self.bits, self.order, self.words.elements.dtype.bits
        # A run is the fewest whole words that hold whole codes.
        run_codes = math.lcm(width // math.gcd(width, bits), len(order))
        run_words = run_codes * bits // width
        first, last = box[axis].start // run_codes, -(-box[axis].stop // run_codes)
        before, after = box_shape(box[:axis]), box_shape(box[axis + 1 :])
        words = self.words.gather((*box[:axis], slice(first * run_words, last * run_words), *box[axis + 1 :]))
        words = words.view(f"u{width // 8}").reshape(math.prod(before), -1, math.prod(after))
        if short := (last - first) * run_words - words.shape[1]:
            words = np.pad(words, ((0, 0), (0, short), (0, 0)))
        words = words.reshape(len(words), last - first, run_words, -1)
        codes = np.empty((len(words), last - first, run_codes, words.shape[-1]), np.uint8)
        for at in range(run_codes):
            word, shift = divmod((at - at % len(order) + order[at % len(order)]) * bits, width)
            code = words[:, :, word] >> shift
            if shift + bits > width:
                code |= words[:, :, word + 1] << (width - shift)
            codes[:, :, at] = code
        codes &= (1 << bits) - 1
        skipped = first * run_codes
        return codes.reshape(len(codes), -1, codes.shape[-1])[
            :, box[axis].start - skipped : box[axis].stop - skipped
        ]

    def verify(self, digest: Digest, name: str) -> None:
        if self.has_checksum:
            self.words.elements.verify(name)

    @property
    def has_checksum(self) -> bool:
        return self.words.elements.storage.has_checksum

    @property
    def granule(self) -> int:
        size, elements = max(math.prod(self.shape), 1), self.words.elements
        if elements.storage.granule >= elements.count:
            return size
        strides = [stride for picks, stride in self.words.axes if len(picks) > 1]
        if strides == sorted(strides, reverse=True) or size == 1:
            return 1
        row = next(row for row in c_strides(self.shape) if row <= _PASS_SIZE)
        return min(_PASS_SIZE // row * row, size)

    @property
    def is_remote(self) -> bool:
        return self.words.elements.storage.is_remote

    @property
    def fault(self) -> CkptscopeError | None:
        return self.words.elements.storage.fault
