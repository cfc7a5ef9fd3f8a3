"""Orbax: `_METADATA` lists a tree's leaves, and each is a zarr array, in files or in an OCDBT store.

tensorstore reads both. A save with several items has a folder for each.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ckptscope.errors import (
    AGAIN,
    AccessError,
    CkptscopeError,
    CorruptFileError,
    NotFoundError,
    UnsupportedError,
    missing_extra,
)
from ckptscope.limits import MAX_EXPANDED_NBYTES, check_limit
from ckptscope.model import MissingStorage, Model, Storage, Tensor
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.strided import boxes
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.parts import merged, model_of_tensors
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location
from ckptscope.sources.checksum import Digest

_TREE, _DEFAULT_ITEM = "_METADATA", "default"
_MAX_CHUNKS_AT_ONCE = 4096
"""Side by side, in one read. tensorstore ends the process if it runs out of memory."""
_NO_ARRAYS = ("None", "Dict", "List", "Tuple", "NamedTuple", "string")
_MARKS = (_TREE, "_sharding", "manifest.ocdbt")


def read_folder(claim: Claim, options: OpenOptions) -> Model:
    top = claim.location
    _tensorstore(str(top))
    if top.is_remote or not os.path.isdir(str(top)):
        message = "is an Orbax checkpoint, which is read only from a local folder"
        raise UnsupportedError(message, where=str(top), hint="Download or unpack it first.")
    items = {"": top} if Folder(top).file(*_MARKS) else {name: top / name for name in Folder(top).names}
    items = {name: each for name, each in items.items() if each.is_dir() and Folder(each).file(*_MARKS)}
    parts, errors = [], []
    for name, folder in items.items():
        try:
            parts.append(_read_item(folder, "" if name in ("", _DEFAULT_ITEM) else f"{name}.", options))
        except (NotFoundError, CorruptFileError) as error:
            errors.append(error)
    if not parts:
        raise errors[0] if errors else _lacks_tree(top)
    model = merged(str(top), "orbax", parts)
    return replace(model, step=claim.step, problems=(*map(problem_of, errors), *model.problems))


def _lacks_tree(folder: Location) -> NotFoundError:
    hint = "The save may be unfinished, or from an Orbax before 0.4, which is not supported."
    return NotFoundError(f"is an Orbax checkpoint, but its {_TREE} is missing", where=str(folder), hint=hint)


def _read_item(folder: Location, prefix: str, options: OpenOptions) -> Model:
    file, path = folder / _TREE, str(folder)
    if not file.is_file():
        raise _lacks_tree(folder)
    _check_links(file, options)
    source = file.open()
    tree = parse_json_object(read_text(source), where=source.path)
    store: dict[str, Any] = {"driver": "file", "path": os.path.join(os.path.abspath(path), "")}
    if tree.get("use_ocdbt", (folder / "manifest.ocdbt").is_file()):
        store = {"driver": "ocdbt", "base": store}
    spec = {
        "driver": "zarr3" if tree.get("use_zarr3") else "zarr",
        "kvstore": store,
        # Older saves leave out the chunks that are all zero, and so cannot show that one is lost.
        "fill_missing_data_reads": not tree.get("store_array_data_equal_to_fill_value"),
    }
    context = _tensorstore(path).Context()
    tensors = (
        _tensor(prefix + name, spec | {"path": name}, path, context) for name in _leaves(tree, source.path)
    )
    custom = tree.get("custom_metadata")
    model = model_of_tensors(path, "orbax", tensors)
    return replace(model, metadata=custom if isinstance(custom, dict) else {}, sources=(source,))


def _check_links(anchor: Location, options: OpenOptions) -> None:
    """tensorstore opens the files itself, so all that it could open are checked first."""
    top = str(anchor.parent)
    for folder, folders, files in () if options.follow_links else os.walk(top):
        for path in (os.path.join(folder, name) for name in (*folders, *files)):
            if os.path.islink(path):
                anchor.inside(os.path.relpath(path, top))
            if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
                raise AccessError("is not a regular file", where=path)


def _leaves(tree: dict[str, Any], where: str) -> Iterator[str]:
    listed = tree.get("tree_metadata")
    for leaf in listed.values() if isinstance(listed, dict) else [None]:
        match leaf:
            case {"key_metadata": list(keys), "value_metadata": dict(value)} if {*map(type, keys)} <= {dict}:
                if value.get("value_type") not in _NO_ARRAYS:
                    yield ".".join(str(key.get("key")) for key in keys)
            case _:
                raise CorruptFileError("its tree_metadata is invalid", where=where, hint=AGAIN)


def _tensorstore(where: str) -> Any:
    try:
        import tensorstore
    except ImportError:
        raise missing_extra("reading an Orbax checkpoint", "orbax", where=where) from None
    return tensorstore


def _tensor(name: str, spec: dict[str, Any], path: str, context: Any) -> Tensor:
    where = f"{path}, tensor {name!r}"
    try:
        if re.search("[\ud800-\udfff]", name):
            raise CorruptFileError("its name is not valid text", where=where, hint=AGAIN)
        array = _open(spec, where, context)
        kind, shape = array.dtype.name, checked_shape(array.shape, where=where)
        dtype = DTYPES[kind] if kind in DTYPES and DTYPES[kind].bits else opaque(kind)
        with _describing(where):
            chunk = checked_shape(array.chunk_layout.read_chunk.shape or (), where=where)
        check_limit("the size of a chunk", dtype.nbytes(math.prod(chunk)), MAX_EXPANDED_NBYTES, where=where)
    except CkptscopeError as error:
        return Tensor(name, opaque("unknown"), (), MissingStorage(error))
    granule = math.prod((*map(min, chunk[:1], shape[:1]), *shape[1:]))
    granule = granule if granule <= _MAX_CHUNKS_AT_ONCE * math.prod(chunk) else 1
    return Tensor(name, dtype, shape, _ZarrStorage(json.dumps(spec), shape, where, max(granule, 1)))


def _open(spec: dict[str, Any], where: str, context: Any = None) -> Any:
    with _describing(where):
        return _tensorstore(where).open(spec, open=True, read=True, context=context).result()


@contextmanager
def _describing(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, OSError) as error:
        raise _described(error, where) from None


def _described(error: Exception, where: str) -> CkptscopeError:
    """Its message ends with the places in its source."""
    status, _, message = str(error).partition(" [")[0].partition(": ")
    if status == "PERMISSION_DENIED":
        return AccessError(message, where=where)
    if status == "NOT_FOUND":
        return NotFoundError(f"a part of it is missing: {message[:400]}", where=where, hint=AGAIN)
    if status == "UNIMPLEMENTED" or "is not registered" in message:
        return UnsupportedError(message[:400], where=where)
    return CorruptFileError(f"is damaged: {(message or status)[:400]}", where=where, hint=AGAIN)


@dataclass(frozen=True, slots=True, eq=False)
class _ZarrStorage(Storage):
    spec: str
    shape: tuple[int, ...]
    where: str
    granule: int = 1
    """The rows of a chunk, which is compressed as one."""

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        array = _opened(self)
        with _describing(self.where):
            wanted = boxes(self.shape, start, stop) if self.shape else [()] * (stop - start)
            parts = [array[box].read().result().reshape(-1) for box in wanted]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, array.dtype.numpy_dtype), *parts])


@lru_cache(maxsize=8)
def _opened(storage: _ZarrStorage) -> Any:
    return _open(json.loads(storage.spec), storage.where)
