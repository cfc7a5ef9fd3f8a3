"""Tensors whose bytes are in files beside the model."""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ckptscope.errors import AccessError, CkptscopeError, CorruptFileError, NotFoundError, quote_names
from ckptscope.model import DType, MissingStorage, Problem, RawStorage, Storage, Tensor
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import (
    diagnose,
    problem_of,
    text_mode,
    wrong_file_type,
    zero_tail_warning,
)
from ckptscope.readers.locating.folder import peek
from ckptscope.readers.onnx.schema import text
from ckptscope.readers.onnx.storage import damaged
from ckptscope.readers.onnx.types import element_type
from ckptscope.sources import Location, Source, Span

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, TensorProto

_EXTERNAL = 1
_MAX_OPEN_FILES = 64
"""Some exporters write a file for each tensor, and a process may hold as few as 256."""
_MAX_SIBLINGS = 1000
_MAX_DIGITS = 20


def is_external(proto: TensorProto) -> bool:
    return proto.data_location == _EXTERNAL


class _Claim(NamedTuple):
    """The bytes that a tensor says are its own."""

    tensor: str
    file: str
    offset: int
    nbytes: int

    @property
    def end(self) -> int:
        return self.offset + self.nbytes


@dataclass
class _DataFile:
    claims: list[_Claim] = field(default_factory=list)
    source: Source | None = None
    error: CkptscopeError | None = None
    """Why the tensors that `source` does not hold whole are lost."""


class _Reopened(Source):
    """A file that is open only during each read."""

    def __init__(self, source: Source) -> None:
        self.path, self.size, self.is_remote = source.path, source.size, source.is_remote
        self._pickled = pickle.dumps(source)
        source.close()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        pickle.loads(self._pickled).read_into(offset, buffer)


class ExternalData:
    """The data files of one model, each judged against all that the model expects of it."""

    def __init__(self, model: ModelProto, location: Location, *, follow_links: bool) -> None:
        self.problems: list[Problem] = []
        self.sources: list[Source] = []
        self._location = location
        self._follow_links = follow_links
        self._files: dict[str, _DataFile] = {}
        for proto in filter(is_external, all_tensors(model)):
            shape = checked_shape(proto.dims, where=f"{location}, tensor {text(proto.name)!r}")
            nbytes = element_type(proto.data_type).nbytes(math.prod(shape))
            try:
                claim = _claim(proto, nbytes, "")
            except CorruptFileError:
                continue  # Reported with its tensor, by `storage`.
            self._files.setdefault(claim.file, _DataFile()).claims.append(claim)
        location.open_ahead(self._files)
        for name, file in self._files.items():
            self._open(name, file)

    def storage(self, proto: TensorProto, dtype: DType, nbytes: int, where: str) -> Storage:
        claim = _claim(proto, nbytes, where)
        file = self._files[claim.file]
        if file.source is not None and claim.end <= file.source.size:
            return RawStorage(Span(file.source, claim.offset, nbytes), dtype)
        assert file.error is not None
        error = file.error
        return MissingStorage(
            type(error)(error.message, where=f"{error.where}, tensor {claim.tensor!r}", hint=error.hint)
        )

    def warnings(self, tensors: Iterable[Tensor]) -> list[Problem]:
        """Signs of damage in files that can be read. ONNX has no checksum that would settle it."""
        held: dict[Source, list[Tensor]] = {source: [] for source in self.sources}
        for tensor in tensors:
            if isinstance(tensor.storage, RawStorage) and tensor.storage.span.source in held:
                held[tensor.storage.span.source].append(tensor)
        return [found for source, own in held.items() if own and (found := zero_tail_warning(source, own))]

    def _open(self, name: str, file: _DataFile) -> None:
        needed = max(claim.end for claim in file.claims)
        try:
            place = self._location.inside(name, follow_links=self._follow_links)
            source = place.open()
        except NotFoundError:
            hint = self._where_else(place, needed)
            file.error = NotFoundError("the external data file is missing", where=str(place), hint=hint)
        except AccessError as error:
            file.error = error
        else:
            self.sources.append(source if len(self.sources) < _MAX_OPEN_FILES else _Reopened(source))
            self._examine(file, self.sources[-1], needed)
            return
        self.problems.append(problem_of(file.error, (claim.tensor for claim in file.claims)))

    def _examine(self, file: _DataFile, source: Source, needed: int) -> None:
        cause = None
        if source.size < needed:
            cause = diagnose(source, needed)
        elif source.size > needed and not (cause := wrong_file_type(source) or text_mode(source, needed)):
            message = (
                f"{source.path}: has {source.size:,} bytes, of which the model uses the first {needed:,}"
            )
            hint = "Unless models share this file, it may be from another save."
            self.problems.append(Problem("long-file", message, hint, is_warning=True))
        if cause is None or cause.kind == "cut-file":
            file.source = source
        if cause is not None:
            file.error = cause.error(source.path)
            lost = [claim.tensor for claim in file.claims if file.source is None or claim.end > source.size]
            self.problems.append(cause.with_loss(len(lost), len(file.claims)).problem(source.path, lost))

    def _where_else(self, missing: Location, needed: int) -> str:
        """Browsers rename downloads, so a stray file of the right size is probably the one."""
        if len(self._files) <= _MAX_OPEN_FILES:
            expected = {name.rpartition("/")[2] for name in self._files}
            siblings = (missing.parent.children() or [])[:_MAX_SIBLINGS]
            fitting = [
                other.name
                for other in siblings
                if other.name not in expected and peek(other, lambda source: source.size) == needed
            ]
            if fitting:
                return (
                    f"{quote_names(fitting)} has the right size; if it is the one, name it {missing.name!r}."
                )
        return f"Copy or download it too; it has at least {needed:,} bytes."


def _claim(proto: TensorProto, nbytes: int, where: str) -> _Claim:
    entries = {entry.key: text(entry.value) for entry in proto.external_data}
    if not entries.get("location"):
        raise damaged("its external data has no location", where)
    offset, length = (_number(entries.get(key) or "0", key, where) for key in ("offset", "length"))
    if length not in (0, nbytes):
        raise damaged(
            f"its shape and type need {nbytes:,} bytes, but its external data has {length:,}", where
        )
    return _Claim(text(proto.name), entries["location"], offset, nbytes)


def _number(stored: str, key: str, where: str) -> int:
    if not (stored.isascii() and stored.isdigit() and len(stored) <= _MAX_DIGITS):
        raise damaged(f"its external data has the {key} {stored[:40]!r}, which is no byte count", where)
    return int(stored)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    attributes = [default for function in model.functions for default in function.attribute_proto]
    attributes += (item for function in model.functions for node in function.node for item in node.attribute)
    graphs: list[GraphProto] = [model.graph]
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            attributes += (attribute for node in graph.node for attribute in node.attribute)
            yield from graph.initializer
            sparse = list(graph.sparse_initializer)
        else:
            attribute = attributes.pop()
            graphs += [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs
            yield from (attribute.t, *attribute.tensors)
            sparse = [attribute.sparse_tensor, *attribute.sparse_tensors]
        yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))
