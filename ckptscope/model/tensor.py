"""Stored tensors, whose values are read only when asked for."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from ckptscope.errors import (
    CkptscopeError,
    CorruptFileError,
    LimitError,
    UnsupportedError,
    UsageError,
)
from ckptscope.escaping import html_table
from ckptscope.limits import MAX_ELEMENTS, MAX_LISTED_ELEMENTS, MAX_LISTED_RANK, MAX_RANK, check_limit
from ckptscope.model.dtypes import DTYPES, DType, Kind, from_numpy
from ckptscope.model.storage.base import ArrayStorage, MissingStorage, Storage, Values
from ckptscope.model.storage.strided import (
    VERIFIED_SLICE_NBYTES,
    Axis,
    Elements,
    Layout,
    StridedStorage,
    box_shape,
    c_axes,
    sliced_axes,
)
from ckptscope.model.storage.tiled import TiledStorage
from ckptscope.sources.checksum import Digest

BLOCK_SIZE = 1 << 17
"""Elements in a block: float32 values and a few temporaries of their size stay in the CPU's cache."""
_SHOWN = 8
_REMOTE_READ_SIZE = 1 << 22


@dataclass(slots=True, eq=False, repr=False)  # Frozen, it would take four times as long to make.
class Tensor:
    name: Final[str]
    dtype: Final[DType]
    shape: Final[tuple[int, ...]]
    storage: Final[Storage]

    def __repr__(self) -> str:
        return f"<tensor {self.name!r}: {self.dtype} {list(self.shape)}>"

    def _repr_html_(self) -> str:
        """With the first values of its last two axes, which are all that is read."""
        title = f"{self.name}: {self.dtype} {list(self.shape)}"
        try:
            corner = (
                self[(*[0] * (self.ndim - 2), *[slice(_SHOWN)] * min(self.ndim, 2), ...)]
                if self.size
                else None
            )
        except CkptscopeError as error:
            return html_table([title, error.summary], (), ())
        rows = [] if corner is None else corner.reshape(-1, (corner.shape or (1,))[-1]).tolist()
        more = ["The first values:"] if corner is not None and corner.size < self.size else []
        return html_table([title, *more], (), rows)

    @classmethod
    def from_array(cls, name: str, values: Any) -> Tensor:
        """Values in memory, in the form that every analysis takes."""
        import numpy as np

        array = np.asarray(values)
        flat = array.reshape(-1)
        if array.dtype.kind in "OSUT":
            flat = np.array(
                [
                    item.encode(errors="surrogateescape") if isinstance(item, str) else item
                    for item in flat.tolist()
                ],
                object,
            )
        elif not array.dtype.isnative:
            flat = flat.astype(array.dtype.newbyteorder("="))
        return cls(name, from_numpy(array.dtype), array.shape, ArrayStorage(flat))

    @classmethod
    def from_values(cls, name: str, values: Any) -> Tensor:
        """As `from_array`, for what a caller gives: a tensor, or anything that numpy makes an array of."""
        if isinstance(values, Tensor):
            return values
        with suppress(ValueError, TypeError, RuntimeError):
            tensor = cls.from_array(name, values)
            is_text = tensor.dtype.kind is Kind.STRING
            if tensor.dtype.kind is not Kind.OPAQUE and (
                not is_text or {*map(type, tensor.numpy().flat)} <= {bytes}
            ):
                return tensor
        raise UsageError(f"expected an array of numbers or strings, not {reprlib.repr(values)}")

    def as_replacement_for(self, old: Tensor) -> Tensor:
        """A copy of the values, in the other's type. Only floats may be rounded."""
        import numpy as np

        where, dtype = f"tensor {old.name!r}", self.dtype if old.dtype.kind is Kind.OPAQUE else old.dtype
        if self.shape != old.shape:
            raise UsageError(f"has the shape {list(old.shape)}, not {list(self.shape)}", where=where)
        given = self.numpy()
        if (dtype.kind is Kind.STRING) == (self.dtype.kind is Kind.STRING) and (
            self.dtype.kind is not Kind.COMPLEX or dtype.kind is Kind.COMPLEX
        ):
            with np.errstate(all="ignore"):
                values = given.astype(dtype.to_numpy())
            if dtype.kind in (Kind.FLOAT, Kind.COMPLEX) or np.array_equal(values, given):
                return Tensor(old.name, dtype, old.shape, ArrayStorage(values.reshape(-1)))
        raise UsageError(f"is {dtype}, which cannot hold these {self.dtype} values", where=where)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values as their type stores them."""
        return self.dtype.nbytes(self.size) if self.dtype.bits else self.storage.stored_nbytes or 0

    def numpy(self) -> Values:
        """All values, in a new array, with their checksum verified where the format has one."""
        self.check_readable()
        digest = Digest()
        values = self._read(0, self.size, digest)
        self.storage.verify(digest, self.name)
        return values.reshape(self.shape)

    def _read(self, start: int, stop: int, digest: Digest, out: Values | None = None) -> Values:
        try:
            return self.storage.read(start, stop, digest, out)
        except MemoryError:
            is_decoded_whole = self.storage.granule >= self.size
            raise LimitError(
                f"its {self.nbytes:,} bytes do not fit in memory",
                where=f"tensor {self.name!r}",
                hint="It can only be decoded whole."
                if is_decoded_whole
                else "Read a slice of it, or its statistics.",
            ) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        if copy is False:
            raise ValueError("a stored tensor cannot be read without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __getitem__(self, index: Any) -> Any:
        """A part, by any numpy index. Of a large or remote tensor, only that part is read."""
        from ckptscope.model.storage.indexing import selected_shape, touched_box

        self.check_readable()
        selected_shape(self.name, self.shape, index)
        picks, rest = touched_box(self.shape, index)
        if self.slices_are_read_whole or tuple(map(len, picks)) == self.shape:
            return self.numpy()[index]
        elements, offset, axes = self._layout()
        try:
            return elements.gather(offset, list(map(Axis.taking, axes, picks)))[rest]
        except MemoryError:
            where, hint = f"tensor {self.name!r}", "Read a smaller part."
            raise LimitError("that part does not fit in memory", where=where, hint=hint) from None

    def sliced(self, box: Sequence[slice], *, verify: bool = True) -> Tensor:
        """A lazy part, by a slice for each axis. To `verify` it takes one read of the whole."""
        if isinstance(self.storage, TiledStorage) and self.storage.shape == self.shape:
            for tile in (tile for tile in self.storage.tiles if tile.box == tuple(box)):
                return Tensor(self.name, self.dtype, box_shape(box), tile.storage)
        return self._view(lambda axes: sliced_axes(axes, box), verify)

    def transposed(self, order: Sequence[int]) -> Tensor:
        """Lazily, as `numpy.transpose`."""
        return self._view(lambda axes: [axes[at] for at in order], verify=True)

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        return Tensor(self.name, self.dtype, tuple(shape), self.storage)

    def unpacked(
        self, bits: int, length: int, *, axis: int = -1, order: Sequence[int] = (0,), dtype: str = "uint8"
    ) -> Tensor:
        """The lazy codes in these words: along `axis`, `length` codes of `bits` bits, low bits first.

        `order` gives the place of each code in a run of that many: `(1, 0)` puts the high nibble first.
        `dtype` takes one byte in numpy. With `int8`, the codes are in two's complement.
        """
        from ckptscope.model.storage.packed import PackedStorage

        axis %= self.ndim
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        storage: Storage = PackedStorage(self._layout(), shape, axis, bits, tuple(order), DTYPES[dtype])
        if self.dtype.bits not in (8, 16, 32, 64) or self.shape[axis] * self.dtype.bits < length * bits:
            message = f"{self.dtype} {list(self.shape)} cannot hold {list(shape)} values of {bits} bits"
            storage = MissingStorage(CorruptFileError(message, where=f"tensor {self.name!r}"))
        return Tensor(self.name, DTYPES[dtype], shape, storage)

    def packed_rows(self) -> Tensor | None:
        """For a type that is stored in blocks, the bytes of each row."""
        if (storage := self.storage.packed) is None or not self.shape:
            return None
        nbytes = self.shape[-1] // self.dtype.block * self.dtype.bits // 8
        return Tensor(self.name, DTYPES["uint8"], (*self.shape[:-1], nbytes), storage)

    def mapped(self, function: Callable[[Values], Values]) -> Tensor:
        """Lazily, a function of each value as float32. The function must pickle."""
        from ckptscope.model.storage.quantized import MappedStorage

        return Tensor(self.name, DTYPES["float32"], self.shape, MappedStorage(self.storage, function))

    def dequantized(
        self,
        scales: Tensor,
        zero_points: Tensor | None,
        block: Sequence[int],
        *,
        offsets: Tensor | None = None,
        levels: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> Tensor:
        """The lazy real values of these codes: `(levels[code] - zero_point) * scale + offset`.

        There is a scale, a zero point and an offset for each `block` of codes. `groups` says which block each
        position of the last axis is in, where they do not follow each other.
        """
        from ckptscope.model.storage.quantized import QuantizedStorage, block_counts

        if self.dtype.kind is Kind.OPAQUE:
            return self
        shape, block = self.shape or (1,), tuple(max(size, 1) for size in block) or (1,)
        counts, fault = block_counts(shape, block), None
        figures = {"scales": scales, "zero points": zero_points, "offsets": offsets, "group indices": groups}
        layouts: list[Layout | None] = []
        for what, each in figures.items():
            needed = shape[-1:] if what == "group indices" else counts
            if each is not None and each.size != (count := math.prod(needed)) and self.size:
                fault = f"has {each.size:,} {what}, where its shape {list(self.shape)} needs {count:,}"
            layouts.append(None if each is None else each.reshaped(needed)._layout())
        table = None if levels is None else levels.reshaped([levels.size])._layout()
        by_scale, by_zero, by_offset, by_group = layouts
        assert by_scale is not None
        storage = (
            MissingStorage(CorruptFileError(fault, where=f"tensor {self.name!r}"))
            if fault
            else QuantizedStorage(
                self.storage,
                self.name,
                self.dtype,
                shape,
                block,
                by_scale,
                by_zero,
                by_offset,
                table,
                by_group,
            )
        )
        return Tensor(self.name, DTYPES["float32"], self.shape, storage)

    def _layout(self) -> Layout:
        """How a part is read. A view gives its own."""
        storage = self.storage
        if isinstance(storage, StridedStorage) and storage.shape == self.shape:
            return Layout(storage.elements, storage.offset, storage.axes)
        return Layout(Elements(storage, self.dtype, self.size), 0, c_axes(self.shape))

    def _view(self, change: Callable[[Sequence[Axis]], list[Axis]], verify: bool) -> Tensor:
        elements, offset, axes = self._layout()
        axes = change(axes)
        view = elements.view(offset, axes, verify=verify and self.storage.has_checksum)
        return Tensor(self.name, self.dtype, tuple(len(axis.picks) for axis in axes), view)

    @property
    def slices_are_read_whole(self) -> bool:
        """Whether indexing reads every value, and so verifies the checksum."""
        if self.storage.granule >= self.size:
            return True
        small = self.nbytes <= VERIFIED_SLICE_NBYTES
        return small and self.storage.has_checksum and not self.storage.is_remote

    def blocks(self, size: int = BLOCK_SIZE) -> Iterator[Values]:
        """All values as flat blocks of at most `size`, each valid only until the next is asked for.

        The checksum is verified after the last block, so use nothing before the loop ends.
        """
        digest = Digest()
        yield from self.blocks_between(0, self.size, digest, size)
        self.storage.verify(digest, self.name)

    def blocks_between(
        self, start: int, stop: int, digest: Digest, size: int = BLOCK_SIZE
    ) -> Iterator[Values]:
        """A part of `blocks`, between multiples of the storage's granule, for scans in parallel.

        The caller joins the parts' digests in order and passes the result to `storage.verify`.
        """
        import numpy as np

        self.check_readable()
        granule = self.storage.granule
        step = max(size // granule, 1) * granule
        if self.storage.is_remote and step <= size:
            yield from self._remote_blocks(start, stop, digest, step)
            return
        buffer = np.empty(min(step, stop - start), self.dtype.to_numpy()) if step <= size else None
        for first in range(start, stop, step):
            count = min(step, stop - first)
            values = self._read(first, first + count, digest, None if buffer is None else buffer[:count])
            for at in range(0, count, size):
                yield values[at : at + size]

    def _remote_blocks(self, start: int, stop: int, digest: Digest, size: int) -> Iterator[Values]:
        """The same blocks, many to a request."""
        step = max(_REMOTE_READ_SIZE // size, 1) * size
        for first in range(start, stop, step):
            values = self.storage.read(first, min(first + step, stop), digest)
            yield from (values[at : at + size] for at in range(0, len(values), size))

    def check_readable(self) -> None:
        """Raise if the values are known to be unreadable."""
        if (fault := self.storage.fault) is not None:
            raise fault
        if len(self.shape) > MAX_RANK or (count := math.prod(filter(None, self.shape))) > MAX_ELEMENTS:
            check_limit("its rank", len(self.shape), MAX_RANK, where=f"tensor {self.name!r}")
            check_limit("its element count", count, MAX_ELEMENTS, where=f"tensor {self.name!r}")
        if self.dtype.kind is Kind.OPAQUE:
            raise UnsupportedError(
                f"values of type {self.dtype} cannot be read",
                where=f"tensor {self.name!r}",
                hint="Only its name, type and shape can be shown.",
            )


def checked_shape(dims: Iterable[int], *, where: str) -> tuple[int, ...]:
    """A shape that a file declares, refused if no framework could hold it."""
    shape = tuple(dims)
    check_limit("the rank", len(shape), MAX_LISTED_RANK, where=where)
    if shape and min(shape) < 0:
        raise CorruptFileError(
            f"the shape {list(shape)} has a negative size", where=where, hint="The file is damaged."
        )
    check_limit("the element count", math.prod(filter(None, shape)), MAX_LISTED_ELEMENTS, where=where)
    return shape
