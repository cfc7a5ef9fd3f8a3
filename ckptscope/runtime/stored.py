"""A weight that stays in its file: a lookup reads only its rows, and a product reads it block by block."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ckptscope.model import Tensor
from ckptscope.runtime.arrays import HostArray

LARGE_NBYTES = 1 << 24
"""A smaller weight is simply read."""
_READ_NBYTES = 1 << 16
"""One more read costs about as much as so many more bytes; over a network, a hundred times that."""
_VERIFIED_NBYTES = 1 << 28
_BLOCK_SIZE, _LEAST_ROWS = 1 << 18, 64


@dataclass(frozen=True)
class Stored:
    """Only ops that name an input as `streamed` are given one. Anything else may take it for an array."""

    tensor: Tensor
    dtype: np.dtype[Any]
    is_transposed: bool = False
    strides = ()

    @classmethod
    def of(cls, tensor: Tensor) -> Stored:
        return cls(tensor, tensor.dtype.to_numpy())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[:: -1 if self.is_transposed else 1]

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> Stored:
        return replace(self, is_transposed=not self.is_transposed)

    def astype(self, dtype: Any) -> Stored:
        return replace(self, dtype=np.dtype(dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        values = self.tensor.numpy().astype(dtype or self.dtype, copy=False)
        return values.T if self.is_transposed else values

    def rows(self, indices: HostArray) -> HostArray:
        """The checksum is verified only if all is read: for many rows, or where that takes little time."""
        tensor, (wanted, places) = self.tensor, np.unique(indices, return_inverse=True)
        found = np.empty((len(wanted), *tensor.shape[1:]), self.dtype)
        cost = _READ_NBYTES * (100 if tensor.storage.is_remote else 1)
        is_checked = tensor.storage.has_checksum and not tensor.storage.is_remote
        is_whole = tensor.slices_are_read_whole or (is_checked and tensor.nbytes <= _VERIFIED_NBYTES)
        if len(wanted) * cost < tensor.nbytes and not is_whole:
            for at, row in enumerate(wanted.tolist()):
                found[at] = tensor[row]
            return found[places]
        for first, block in self._bands(1):
            start, stop = wanted.searchsorted([first, first + len(block)])
            found[start:stop] = block[wanted[start:stop] - first]
        return found[places]

    def multiplied(self, rows: HostArray) -> HostArray:
        """`rows @ self`, for two matrices."""
        result = np.zeros((len(rows), self.shape[1]), np.result_type(rows.dtype, self.dtype))
        # With many rows, narrow bands would spend their time on adding up the result.
        for first, block in self._bands(min(max(len(rows), _LEAST_ROWS), 8 * _LEAST_ROWS)):
            band, values = slice(first, first + len(block)), block.astype(self.dtype, copy=False)
            if self.is_transposed:
                result[:, band] = rows @ values.T
            else:
                result += rows[:, band] @ values
        return result

    def _bands(self, least: int) -> Any:
        """Whole rows, each band with the number of its first."""
        tensor, first = self.tensor, 0
        width = tensor.size // tensor.shape[0]
        for block in tensor.blocks(max(_BLOCK_SIZE // width, least) * width):
            yield first, block.reshape(-1, *tensor.shape[1:])
            first += len(block) // width


def can_stream(tensor: Tensor) -> bool:
    """Whether it is large, and can be read by rows."""
    is_large = tensor.ndim > 1 and tensor.dtype.bits >= 8 and tensor.nbytes >= LARGE_NBYTES
    return is_large and tensor.size // tensor.shape[0] % tensor.storage.granule == 0
