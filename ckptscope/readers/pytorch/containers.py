"""The files that `torch.save` writes, as a pickle and the places of its storages.

Zip: one folder with `data.pkl`, `data/<key>` for each storage, and perhaps `byteorder`.
Legacy: five pickles (a magic number, a version, facts of the system, the object, the storages' keys),
then for each key an element count (u64) and the elements, little-endian.
The tar file that came before both has a module of its own.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.readers.common.diagnose import Diagnosis, damage, explain, wrong_size
from ckptscope.readers.common.zipped import sound_members
from ckptscope.readers.locating.signatures import is_legacy_pytorch, is_tar_pytorch
from ckptscope.readers.pytorch.pickles import Pickle, read_pickle
from ckptscope.readers.pytorch.storages import storage_reference
from ckptscope.sources import MemorySource, Source, Span
from ckptscope.sources.checksum import Checksum
from ckptscope.sources.zip import ZipMember, walk_members

_COUNT_NBYTES = 8
_MISPLACED = Diagnosis("damaged-file", "its storages are not where its pickle places them")


@dataclass(frozen=True)
class Container:
    pickle: Pickle
    storages: dict[str, tuple[Span, Checksum | None]] = field(default_factory=dict)
    """The sound ones, by key."""
    fault: Diagnosis | None = None
    byteorder: Literal["little", "big"] = "little"
    constants: Container | None = None
    """The tensors that TorchScript's code uses."""
    is_plain: bool = False
    """Whether `pickle.dump` wrote it, and not PyTorch."""


def read_container(source: Source) -> Container:
    if is_tar_pytorch(source):
        from ckptscope.readers.pytorch.tar import read_tar

        pickle, spans = read_tar(source)
        return Container(pickle, {key: (span, None) for key, span in spans.items()})
    if source.head.startswith(b"P"):
        return _read_zip(source)
    try:
        return read_legacy(source)
    except CorruptFileError as error:
        raise explain(source, error) from None


def _read_zip(source: Source) -> Container:
    members, fault = sound_members(source, _ExpectedSizes(source).of)
    main = next((name for name in members if name.partition("/")[2] == "data.pkl"), None)
    if main is None:
        if fault is not None:
            raise fault.error(source.path)
        raise UnsupportedError("is a zip file with no data.pkl", where=source.path, hint="Unpack it first.")
    folder = main.removesuffix("data.pkl")
    inside = {name.removeprefix(folder): member for name, member in members.items()}
    is_big = "byteorder" in inside and inside["byteorder"].read() == b"big"

    def part(name: str, constants: Container | None = None) -> Container:
        storages = {
            path.removeprefix(f"{name}/"): (Span(member.open(), 0, member.size), member.checksum)
            for path, member in inside.items()
            if path.startswith(f"{name}/")
        }
        return Container(
            _unzip(inside[f"{name}.pkl"]), storages, fault, "big" if is_big else "little", constants
        )

    return part("data", part("constants") if "constants.pkl" in inside else None)


def _unzip(member: ZipMember) -> Pickle:
    return read_pickle(MemorySource(member.read(), member.path))


class _ExpectedSizes:
    """In a cut file the pickle, which comes first, saves searching each storage for its end."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._sizes: dict[str, int] | None = None

    def of(self, name: str) -> int:
        if self._sizes is None:
            self._sizes = {}
            with suppress(CkptscopeError, StopIteration):
                self._sizes = _storage_sizes(_unzip(next(walk_members(self._source))))
        return self._sizes.get(name.rpartition("/data/")[2], 0)


def _storage_sizes(pickle: Pickle) -> dict[str, int]:
    return {found.key: found.nbytes for found in map(storage_reference, pickle.references) if found}


def read_legacy(source: Source) -> Container:
    if not is_legacy_pytorch(source):
        if source.size < 32:
            raise CorruptFileError(f"is cut short: it has {source.size} bytes", where=source.path, hint=AGAIN)
        message = f"was not written by torch.save: it starts with {source.head[:16]!r}"
        raise CorruptFileError(message, where=source.path, hint="Check that it is the model's file.")
    at = 0
    for _ in range(3):
        at = read_pickle(source, at).end
    pickle = read_pickle(source, at)
    keys = read_pickle(source, pickle.end)
    references = {found.key: found for found in map(storage_reference, pickle.references) if found}
    if not isinstance(keys.value, list) or not all(
        isinstance(k, str) and k in references for k in keys.value
    ):
        raise CorruptFileError("its list of storages is damaged", where=source.path, hint=AGAIN)
    spans, at = {}, keys.end
    for key in keys.value:
        spans[key] = Span(source, at + _COUNT_NBYTES, references[key].nbytes)
        at += _COUNT_NBYTES + references[key].nbytes
    fault = None if at == source.size else wrong_size(source, at)
    # Another pickle may follow, where several objects were saved to one open file.
    if at < source.size and Span(source, at, 1).read() == b"\x80":
        fault = None
    whole = {key: span for key, span in spans.items() if span.offset + span.nbytes <= source.size}
    if fault is not None and fault.kind != "cut-file":
        whole = {}
    elif whole:  # Bytes that were lost or added anywhere before the last count would have shifted it.
        key, last = next(reversed(whole.items()))
        count = Span(source, last.offset - _COUNT_NBYTES, _COUNT_NBYTES).read()
        if int.from_bytes(count, "little") != references[key].count_stored:
            whole, fault = {}, damage(source) or _MISPLACED
    return Container(pickle, {key: (span, None) for key, span in whole.items()}, fault)
