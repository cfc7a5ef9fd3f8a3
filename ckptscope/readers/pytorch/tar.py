"""PyTorch's first format, a tar file, in which torchvision's early weights are still handed out.

`storages`: a pickled count; for each a pickled (key, device, class), an element count (u64) and the
elements; then a pickled list of views, each (key, whole's key, start, count).
`tensors`: a pickled count; for each a pickled (key, storage's key, class), then the rank, the shape, the
strides and the offset, in eight bytes each.
`pickle`: the object, which refers to both by their keys.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.limits import MAX_LISTED_RANK, check_limit
from ckptscope.readers.pytorch.pickles import Global, Instance, Persistent, Pickle, read_pickle
from ckptscope.readers.pytorch.storages import storage_reference
from ckptscope.sources import Source, Span
from ckptscope.sources.archives.members import read_members

_REBUILD = Global("torch._utils._rebuild_tensor")
ReadPickle = Callable[[Source, int], Pickle]


def read_tar(source: Source, read: ReadPickle = read_pickle) -> tuple[Pickle, dict[str, Span]]:
    """The object, as a later version would have pickled it, and the storages by key."""
    members = read_members(source, "tar", "")
    if not {"storages", "tensors", "pickle"} <= members.keys():
        raise CorruptFileError("lacks one of storages, tensors and pickle", where=source.path, hint=AGAIN)
    objects: dict[str, Any] = {}
    spans = _read_storages(_Cursor(members["storages"](), read), objects)
    _read_tensors(_Cursor(members["tensors"](), read), objects)
    return read_pickle(source, members["pickle"]().offset, objects), spans


class _Cursor:
    def __init__(self, member: Span, read: ReadPickle) -> None:
        self._read = read
        self.source, self._at, self._end = member.source, member.offset, member.offset + member.nbytes

    def damaged(self) -> CorruptFileError:
        return CorruptFileError(f"is damaged before byte {self._at:,}", where=self.source.path, hint=AGAIN)

    def take(self, nbytes: int) -> Span:
        self._at += nbytes
        if self._at > self._end:
            raise self.damaged()
        return Span(self.source, self._at - nbytes, nbytes)

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)).read())

    def unpickle(self) -> Any:
        pickle = self._read(self.source, self._at)
        self.take(pickle.nbytes)
        return pickle.value

    def count(self) -> int:
        if not isinstance(count := self.unpickle(), int):
            raise self.damaged()
        return count

    def entry(self) -> tuple[str | None, Any, Any]:
        match self.unpickle():
            case (key, second, third):
                return _key(key), second, third
        raise self.damaged()


def _key(number: Any) -> str | None:
    """Keys were addresses in memory."""
    return str(number) if isinstance(number, int) and number.bit_length() <= 64 else None


def _read_storages(cursor: _Cursor, objects: dict[Any, Any]) -> dict[str, Span]:
    spans = {}
    for _ in range(cursor.count()):
        key, device, kind = cursor.entry()
        objects[key] = Persistent(("storage", kind, key, device, *cursor.numbers("<Q")))
        if (reference := storage_reference(objects[key])) is None:
            raise cursor.damaged()
        spans[reference.key] = cursor.take(reference.nbytes)
    views = cursor.unpickle()
    for view in views if isinstance(views, list) else [None]:
        match view:
            case (key, whole, start, count) if _key(whole) in spans:
                objects[_key(key)] = Persistent((*objects[_key(whole)].id[:5], (key, start, count)))
            case _:
                raise cursor.damaged()
    return spans


def _read_tensors(cursor: _Cursor, objects: dict[Any, Any]) -> None:
    for _ in range(cursor.count()):
        key, storage, _ = cursor.entry()
        (rank,) = cursor.numbers("<I4x")
        check_limit("the rank", rank, MAX_LISTED_RANK, where=cursor.source.path)
        *numbers, offset = cursor.numbers(f"<{2 * rank + 1}q")
        # There were no scalars then: a tensor of rank 0 was empty.
        arguments = (objects.get(_key(storage)), offset, numbers[:rank], numbers[rank:])
        objects[key] = Instance(_REBUILD, arguments) if rank else None
