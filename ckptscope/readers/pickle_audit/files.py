"""Finding every pickle: in a folder's files, in archives, in arrays of objects, and inside other pickles."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from ckptscope.errors import CkptscopeError, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.signatures import NPY_MAGIC, is_legacy_pytorch, is_tar_pytorch
from ckptscope.readers.pickle_audit.audit import Audit
from ckptscope.readers.pickle_audit.trace import COMPUTED, Long, Trace, trace_pickle
from ckptscope.readers.pytorch.pickles import Instance, Pickle, as_bytes, read_pickle
from ckptscope.readers.pytorch.storages import storage_reference
from ckptscope.sources import Location, MemorySource, Source, Span, Window, as_archive
from ckptscope.sources.zip import MAGIC, ZipMember, list_members, walk_members

_PICKLE_NAME = re.compile(r"(?is).*\.(pkl|pickle|joblib|dill)")
_MAY_HOLD_PICKLES = re.compile(
    r"(?is).*\.(pkl|pickle|joblib|dill|p|sav|pt[hl2]?|bin|ckpt|np[yz]|metadata|distcp|pd(params|opt)"
    r"|pth?\.tar|(pkl|pickle|joblib)\.(gz|bz2|xz))"
)
_STORAGE = re.compile(r"[^/]+/(data|constants)/[0-9]+")
_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", MAGIC, NPY_MAGIC)
_SKIPPED_FOLDER = re.compile(r"\.(?!data$).*|__\w+__|__MACOSX|node_modules|site-packages")
_LOADS = re.compile(r"torch\.storage\._load_from_bytes|(_?pickle|cPickle|dill|cloudpickle)\.loads")
_LEGACY_PICKLES = 5
_SEARCH_NBYTES = 1 << 14
_MAX_FOLDERS = 2000
_MAX_DEPTH = 6
_MAX_PICKLES = 250_000


def audit_pickles(place: Location | None, sources: Iterable[Source] = ()) -> Audit:
    """Those of the file or folder that was named, and of the model's own open files."""
    search = _Search()
    for source in sources:
        with suppress(CkptscopeError):  # The model's reader tells of a file that it cannot read.
            if _MAY_HOLD_PICKLES.fullmatch(source.path) or _starts_like_one(source):
                search.file(source, 0)
    if place is not None:
        with search.noting(str(place)):
            if place.is_file():
                search.location(place, 0)
            elif place.is_dir():
                search.folder(place, 0)
    return search.audit


def _starts_like_one(source: Source) -> bool:
    return source.head.startswith(_STARTS) or is_legacy_pytorch(source) or is_tar_pytorch(source)


class _Search:
    def __init__(self) -> None:
        self.audit = Audit()
        self._seen: set[str] = set()
        self._tried = 0

    @contextmanager
    def noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except CkptscopeError as error:
            self.audit.unread.setdefault(path, f"could not be searched for pickles: {error.message}")

    def folder(self, top: Location, depth: int) -> None:
        queue = [top]
        for count, location in enumerate(queue, 1):  # It grows on the way.
            check_limit("the count of its folders", count, _MAX_FOLDERS)
            with self.noting(str(location)):
                for entry in (location / name for name in Folder(location).names):
                    if _MAY_HOLD_PICKLES.fullmatch(entry.name) and entry.is_file():
                        self.location(entry, depth)
                    elif not _SKIPPED_FOLDER.fullmatch(entry.name) and _is_subfolder(entry, location):
                        queue.append(entry)

    def location(self, file: Location, depth: int) -> None:
        if str(file) in self._seen:
            return
        with self.noting(str(file)), closing(file.open()) as source:
            is_own = source.head.startswith(MAGIC) or is_tar_pytorch(source)
            if is_own or (archive := as_archive(file)) is None:
                self.file(source, depth)
            else:
                check_limit("the depth of its archives", depth, _MAX_DEPTH)
                self.folder(archive, depth + 1)

    def file(self, source: Source, depth: int, *, is_pickle: bool = False) -> None:
        if depth == 0 and source.path in self._seen:
            return
        self._seen.add(source.path)
        with self.noting(source.path):
            check_limit("the depth of its pickles", depth, _MAX_DEPTH)
            if source.head.startswith(MAGIC):
                self._zip(source, depth)
            elif source.head.startswith(NPY_MAGIC):
                self._array(source, depth)
            elif is_tar_pytorch(source):
                self._tar(source, depth)
            else:
                self._series(source, 0, depth, is_pickle or bool(_PICKLE_NAME.fullmatch(source.path)))

    def _zip(self, source: Source, depth: int) -> None:
        """A name may be there twice, and loaders differ in which they take."""
        try:
            members = list_members(source)
        except CorruptFileError:
            members = list(walk_members(source))
        if source.path.endswith(".distcp"):
            members = list(_of_zips_end_to_end(source))
        for member in (each for each in members if not _STORAGE.fullmatch(each.name)):
            with self.noting(member.path):
                inner = member.open()
                if _MAY_HOLD_PICKLES.fullmatch(member.name) or _starts_like_one(inner):
                    self.file(inner, depth + 1)

    def _array(self, source: Source, depth: int) -> None:
        """An array with objects in it is a header and a pickle."""
        start = 10 if source.head[6:7] == b"\x01" else 12
        end = start + int.from_bytes(source.head[8:start], "little")
        if end < source.size:
            header = Span(source, 0, min(end, 1 << 16)).read()
            if not re.search(rb"^[^{]*\{'descr': '[<>|=][a-zA-NP-Z][^'O]*', '(?!.*descr)[^\\]*$", header):
                self._series(source, end, depth, b"'|O'" in header)

    def _tar(self, source: Source, depth: int) -> None:
        from ckptscope.readers.pytorch.tar import read_tar
        from ckptscope.sources.archives.members import read_members

        def traced(source: Source, start: int) -> Pickle:
            self._pickle(source, start, depth, is_certain=True)
            return read_pickle(source, start)

        for span in (member() for member in read_members(source, "tar", "").values()):
            self._pickle(source, span.offset, depth, is_certain=False)
        read_tar(source, traced)

    def _series(self, source: Source, at: int, depth: int, is_certain: bool) -> None:
        """Pickles that follow each other. In PyTorch's legacy format, storages come after every fifth."""
        is_legacy = at == 0 and is_legacy_pytorch(source)
        count, storages = 0, dict[str, int]()
        while at < source.size:
            trace = self._pickle(source, at, depth, is_certain=is_certain and not count)
            if not trace.is_whole:
                return
            at, count = trace.end, count + 1
            storages |= {each.key: each.nbytes for each in map(storage_reference, trace.references) if each}
            if is_legacy and count % _LEGACY_PICKLES == 0:
                at, storages = at + sum(8 + nbytes for nbytes in storages.values()), {}

    def _pickle(self, source: Source, start: int, depth: int, *, is_certain: bool) -> Trace:
        """Other bytes may start like a pickle. They count as one if they get as far as an import."""
        self._tried += 1
        check_limit("the count of pickles", self._tried, _MAX_PICKLES)
        trace = Trace()
        try:
            trace_pickle(source, start, trace)
        finally:
            if is_certain := is_certain or any(map(_is_name, trace.imports)):
                self.audit.add(source.path, trace)
        if is_certain and not trace.is_whole and trace.end < source.size:
            reason = f"its pickle cannot be followed past byte {trace.end:,}"
            self.audit.unread.setdefault(source.path, reason)
        for call in trace.calls:
            if _LOADS.fullmatch(call.name):
                self._inner(source.path, call, depth)
        return trace

    def _inner(self, path: str, call: Instance, depth: int) -> None:
        if (data := _bytes_of(call.args[0] if call.args else None)) is None:
            self.audit.unread.setdefault(path, f"its pickle hands {call.name} bytes that it computes")
        else:
            self.file(
                data if isinstance(data, Source) else MemorySource(data, path), depth + 1, is_pickle=True
            )


def _of_zips_end_to_end(source: Source) -> Iterator[ZipMember]:
    """Between two of them lies only the directory of the first."""
    at = 0
    while at < source.size:
        if (found := Span(source, at, min(_SEARCH_NBYTES, source.size - at)).read().find(MAGIC)) < 0:
            at += _SEARCH_NBYTES - len(MAGIC)
            continue
        start = at + found
        at = start + len(MAGIC)
        for member in walk_members(Window(Span(source, start, source.size - start))):
            yield member
            at = start + member.header_offset + len(MAGIC) + member.stored_nbytes


def _is_subfolder(entry: Location, folder: Location) -> bool:
    """Links to other folders are not followed."""
    return entry.is_dir() and entry.real().is_within(folder.real()) and entry.real() != folder.real()


def _is_name(imported: tuple[str, str]) -> bool:
    parts = ".".join(imported).split(".")
    return all(part.isidentifier() or part == COMPUTED for part in parts)


def _bytes_of(value: object) -> Source | bytes | None:
    match value:
        case Long(span, is_text=False):
            return Window(span)
        case Instance(name="_codecs.encode", args=(Long(span, is_text=True), "latin1")):
            check_limit("the size of a pickle inside it", span.nbytes, MAX_HEADER_NBYTES)
            return span.read().decode(errors="replace").encode("latin-1", "replace")
        case bytes() | Instance(name="_codecs.encode", args=(str(), "latin1")):
            return as_bytes(value)
    return None
