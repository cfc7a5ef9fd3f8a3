"""The pickled `.metadata`, which lists each tensor's pieces, and the `.distcp` files that hold them.

A piece is a whole `torch.save` at some offset of a file, or a tensor of the safetensors that end the file.
Ranks that saved without talking to each other have a `__RANK.metadata` each.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, NotFoundError, UnsupportedError
from ckptscope.model import DType, MissingStorage, Model, Storage, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.model.tensor import checked_shape
from ckptscope.readers import safetensors
from ckptscope.readers.common.diagnose import explain, problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.parts import merged, model_of_tensors
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.pytorch.pickles import Global, Instance, Key, attributes_of, read_pickle
from ckptscope.readers.pytorch.saves import read_saved
from ckptscope.readers.pytorch.storages import named_dtype
from ckptscope.readers.torch_distributed.pieces import FORMAT, whole
from ckptscope.sources import Location, Source, Window
from ckptscope.sources.checksum import Digest

_MAX_SETTINGS = 200
"""An optimizer's settings may be saved for each parameter, and each is a zip to open."""


class _Place(NamedTuple):
    file: str
    offset: int
    nbytes: int
    is_transformed: bool


def read_distcp(folder: Location, options: OpenOptions) -> Model:
    names = [name for name in Folder(folder).names if re.fullmatch(r"__[0-9]+\.metadata", name)]
    if (folder / ".metadata").is_file():
        names = [".metadata"]
    if not names:
        raise NotFoundError(
            "is a PyTorch distributed checkpoint, but its .metadata is missing",
            where=str(folder),
            hint="That file is hidden, so a copy of `*` leaves it out. It is also written last.",
        )
    reader = _Reader(folder / names[0], options)
    for name in names:
        reader.add_listing((folder / name).open())
    return reader.model(str(folder))


class _Reader:
    def __init__(self, anchor: Location, options: OpenOptions) -> None:
        self._anchor, self._options = anchor, options
        self._sources: list[Source] = []
        self._files: dict[str, Source | CkptscopeError] = {}
        self._safetensors: dict[tuple[str, int], Model] = {}
        self._tensors: dict[str, tuple[DType, tuple[int, ...], dict[tuple[int, ...], Tensor]]] = {}
        self._values: dict[str, _Place] = {}

    def add_listing(self, source: Source) -> None:
        self._sources.append(source)
        try:
            listing = attributes_of(read_pickle(source).value)
            items, stored = listing.get("state_dict_metadata"), listing.get("storage_data")
            if not (isinstance(items, dict) and isinstance(stored, dict)):
                raise self._invalid("it lists no tensors")
            places = dict(self._places(stored))
            self._anchor.open_ahead({place.file for place in places.values()})
            for name, item in items.items():
                if not isinstance(name, str):
                    raise self._invalid("a name is no text")
                if "chunks" in attributes_of(item):
                    self._add_tensor(name, attributes_of(item), places)
                elif place := places.get((name, None)):
                    self._values.setdefault(name, place)
        except CorruptFileError as error:
            raise explain(source, error) from None

    def _invalid(self, what: str) -> CorruptFileError:
        return CorruptFileError(f"is damaged: {what}", where=self._sources[-1].path, hint=AGAIN)

    def _size(self, value: Any) -> tuple[int, ...]:
        match value:
            case Instance(args=(tuple(dims),)) if all(type(n) is int and n.bit_length() < 63 for n in dims):
                return checked_shape(dims, where=self._sources[-1].path)
        raise self._invalid("a size is invalid")

    def _places(self, stored: dict[Any, Any]) -> Iterator[tuple[tuple[str, tuple[int, ...] | None], _Place]]:
        for key, item in stored.items():
            index, place = attributes_of(key.value if isinstance(key, Key) else None), attributes_of(item)
            match index, place:
                case {"fqn": str(name)}, {"relative_path": str(file), "offset": int(at), "length": int(size)}:
                    offsets = None if index.get("offset") is None else self._size(index["offset"])
                    if 0 <= at < 1 << 62 and 0 <= size < 1 << 62:
                        yield (
                            (name, offsets),
                            _Place(file, at, size, bool(place.get("transform_descriptors"))),
                        )

    def _add_tensor(self, name: str, item: dict[Any, Any], places: dict[Any, _Place]) -> None:
        match item.get("properties"), item["chunks"]:
            case Instance(state=(Global(kind), *_) | {"dtype": Global(kind)}), list(chunks):
                dtype, shape = named_dtype(kind), self._size(item.get("size"))
            case _:
                raise self._invalid(f"the entry of {name!r} is invalid")
        pieces = self._tensors.setdefault(name, (dtype, shape, {}))[2]
        for chunk in map(attributes_of, chunks):
            offsets, sizes = self._size(chunk.get("offsets")), self._size(chunk.get("sizes"))
            if 0 not in sizes and offsets not in pieces and (place := places.get((name, offsets))):
                try:
                    pieces[offsets] = self._piece(name, dtype, sizes, place)
                except CkptscopeError as error:
                    pieces[offsets] = Tensor(name, dtype, sizes, MissingStorage(error))

    def _piece(self, name: str, dtype: DType, shape: tuple[int, ...], place: _Place) -> Tensor:
        if place.nbytes != dtype.nbytes(math.prod(shape)):  # A zip is longer than its values.
            return Tensor(name, dtype, shape, _SavedPiece(self._window(place), dtype, shape))
        if place[:2] not in self._safetensors:
            rest = self._window(place._replace(nbytes=max(self._file(place.file).size - place.offset, 0)))
            self._safetensors[place[:2]] = safetensors.read_shard(rest)
        return self._safetensors[place[:2]].tensors[name]

    def _file(self, name: str) -> Source:
        if name not in self._files:
            try:
                self._files[name] = self._anchor.inside(name, follow_links=self._options.follow_links).open()
            except NotFoundError as error:
                hint = "Each rank writes a file, and all are needed. Look for it on the other machines."
                self._files[name] = NotFoundError("this rank's file is missing", where=error.where, hint=hint)
            except CkptscopeError as error:
                self._files[name] = error
        if isinstance(found := self._files[name], CkptscopeError):
            raise found.with_traceback(None)
        return found

    def _window(self, place: _Place) -> Source:
        file = self._file(place.file)
        if place.is_transformed:
            raise UnsupportedError("its pieces are compressed by an extension", where=file.path)
        if place.offset + place.nbytes > file.size:
            error = CorruptFileError(
                f"is cut short: it has only {file.size:,} bytes", where=file.path, hint=AGAIN
            )
            raise error if file.head.startswith(b"PK") else explain(file, error)
        return Window(file.span(place.offset, place.nbytes, "piece"))

    def model(self, path: str) -> Model:
        tensors = (whole(name, *listed, path) for name, listed in self._tensors.items())
        parts = [model_of_tensors(path, FORMAT, tensors)]
        for number, (name, place) in enumerate(self._values.items()):
            try:
                window = self._window(place)
                if number < _MAX_SETTINGS or "param_groups" not in name:
                    part = read_saved(window, name)
                    value = part.metadata.get("value") if [*part.metadata] == ["value"] else part.metadata
                    parts.append(replace(part, metadata={name: value} if part.metadata else {}))
            except CkptscopeError as error:
                parts.append(Model(path, FORMAT, problems=(problem_of(error),)))
        files = (each for each in self._files.values() if isinstance(each, Source))
        return replace(merged(path, FORMAT, parts), sources=(*self._sources, *files))


class _SavedPiece(Storage):
    """Its zip is opened when it is first read, as there is one for each tensor and rank."""

    has_checksum = True

    def __init__(self, saved: Source, dtype: DType, shape: tuple[int, ...]) -> None:
        self._saved, self._kind = saved, (dtype, shape)

    @cached_property
    def _storage(self) -> Storage:
        found = list(read_saved(self._saved, "").weights.values())
        if [(each.dtype, each.shape) for each in found] != [self._kind]:
            message = "does not hold the piece that .metadata places there"
            raise CorruptFileError(message, where=self._saved.path, hint="The files may be from two saves.")
        return found[0].storage

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        return self._storage.read(start, stop, digest, out)

    def verify(self, digest: Digest, name: str) -> None:
        self._storage.verify(digest, name)

    @property
    def is_remote(self) -> bool:
        return self._saved.is_remote
