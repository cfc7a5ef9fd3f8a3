"""Formats, known by their first bytes. A new format is a row here and a module with a `read` function.

A clean parse proves nothing (a GraphDef parses as an ONNX model), so protobuf files are told
apart by the numbers and wire types of their leading fields.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from ckptscope.errors import UnsupportedError
from ckptscope.model import Model
from ckptscope.readers.diagnose import diagnose, impostor
from ckptscope.readers.options import OpenOptions
from ckptscope.readers.text import leading_text
from ckptscope.readers.wire import LENGTH, VARINT, Field, WireError, fields
from ckptscope.sources import Location, Source

_LEADING_FIELDS = 8
_TEXT_COMMENTS = re.compile(r"(?:\s|#[^\n]*+)*+")
_TEXT_GRAPH = re.compile(r"(?:node|library|versions|meta_info_def|graph_def)\s*+:?\s*+[{<]")
_TEXT_SAVED_MODEL = re.compile(r"saved_model_schema_version\s*:|meta_graphs\s*+:?\s*+[{<]")


class UnknownFormatError(UnsupportedError):
    """A file is in none of the formats."""


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    """Under `ckptscope.readers`, with `read(location, source, options) -> Model`."""
    matches: Callable[[Source], bool]
    suffixes: tuple[str, ...]
    """Files in a folder that are worth a look."""
    owns_suffixes: bool = True
    """Whether a file with such a name and unknown content is a damaged one of this format."""
    rank: int = 2
    """In a folder, lower ranks come first. Checkpoints and SavedModels have 0."""


def _leading_fields(source: Source, start: int = 0, stop: int | None = None) -> list[Field]:
    """The first fields, the last of which may be cut short."""
    found: list[Field] = []
    try:
        found.extend(itertools.islice(fields(source, start, stop), _LEADING_FIELDS))
    except WireError as error:
        found.extend([error.field] if error.field else [])
    return found


def _tags(found: list[Field]) -> list[tuple[int, int]]:
    return [(field.number, field.wire_type) for field in found]


def _inside(source: Source, field: Field) -> list[Field]:
    return _leading_fields(source, field.offset, field.end)


def _is_onnx(source: Source) -> bool:
    """ir_version (1) comes first, then any of the producer's fields (2 to 6), then the graph (7)."""
    tags = _tags(_leading_fields(source))
    graph = (7, LENGTH)
    before = tags[: tags.index(graph)] if graph in tags else None
    known = {(1, VARINT), (5, VARINT), *((number, LENGTH) for number in (2, 3, 4, 6, 8, 14))}
    return before is not None and (1, VARINT) in tags and set(before) <= known


def _is_saved_model(source: Source) -> bool:
    """A schema version (1), then MetaGraphDefs (2). ONNX has the producer's name there."""
    if _TEXT_SAVED_MODEL.match(_first_words(source)):
        return True
    found = [field for field in _leading_fields(source) if (field.number, field.wire_type) != (1, VARINT)]
    return _tags(found)[:1] == [(2, LENGTH)] and _is_meta_graph(source, _inside(source, found[0]))


def _is_graph(source: Source) -> bool:
    if _TEXT_GRAPH.match(_first_words(source)):
        return True
    found = _leading_fields(source)
    return _is_graph_def(source, found) or _is_meta_graph(source, found)


def _is_graph_def(source: Source, found: list[Field]) -> bool:
    """Nodes (1), each with a name (1) and an op (2) that is a word."""
    node = _inside(source, found[0])[:2] if _tags(found)[:1] == [(1, LENGTH)] else []
    if _tags(node) != [(1, LENGTH), (2, LENGTH)] or node[1].end > source.size or node[1].value > 1024:
        return False
    return (
        re.fullmatch(rb"[A-Za-z_][\w>.-]*", source.span(node[1].offset, node[1].value, "op").read())
        is not None
    )


def _is_meta_graph(source: Source, found: list[Field]) -> bool:
    """Perhaps meta_info_def (1), then a GraphDef (2). If that is cut off, the list of ops (1.2) tells."""
    tags = _tags(found)
    if tags[:1] == [(1, LENGTH)] and tags[1:2] != [(2, LENGTH)]:
        ops = [field for field in _inside(source, found[0]) if (field.number, field.wire_type) == (2, LENGTH)]
        op = _inside(source, ops[0])[:1] if ops else []
        return _tags(op) == [(1, LENGTH)] and _tags(_inside(source, op[0]))[:1] == [(1, LENGTH)]
    graph = found[tags.index((2, LENGTH))] if tags[:1] in ([(1, LENGTH)], [(2, LENGTH)]) else None
    return graph is not None and _is_graph_def(source, _inside(source, graph))


def _first_words(source: Source) -> str:
    return _TEXT_COMMENTS.sub("", leading_text(source), count=1)


def _is_safetensors(source: Source) -> bool:
    """The header's size (u64, far below 2**32), then its JSON."""
    return re.match(rb'(?s).{4}\0{4}\s*\{\s*["}]', source.head) is not None


def _is_safetensors_index(source: Source) -> bool:
    text = leading_text(source)
    return text.startswith("{") and '"weight_map"' in text and ".safetensors" in text


FORMATS = (
    Format("safetensors", "safetensors", _is_safetensors, (".safetensors",)),
    Format("safetensors", "safetensors_index", _is_safetensors_index, (".safetensors.index.json",), rank=1),
    Format("onnx", "onnx", _is_onnx, (".onnx",)),
    Format("saved-model", "tensorflow.graph_files", _is_saved_model, ("saved_model.pb", "saved_model.pbtxt")),
    Format("tf-graph", "tensorflow.graph_files", _is_graph, (".pb", ".pbtxt", ".meta"), owns_suffixes=False),
)


def format_by_name(name: str) -> Format | None:
    return next((row for row in FORMATS if name.lower().endswith(row.suffixes)), None)


def format_by_content(source: Source) -> Format | None:
    return next((row for row in FORMATS if row.matches(source)), None)


def read_file(location: Location, options: OpenOptions) -> Model:
    """The model in one file. The content decides the format; the name speaks only for damaged content."""
    source = location.open()
    try:
        row = format_by_content(source) or _format_of_damaged(location, source)
        model: Model = import_module(f"ckptscope.readers.{row.module}").read(location, source, options)
    except BaseException:
        source.close()
        raise
    return model


def _format_of_damaged(location: Location, source: Source) -> Format:
    """The format's own reader can say best what is wrong, and may save a part."""
    if found := impostor(source):
        raise found.error(source.path)
    row = format_by_name(location.name)
    is_all_comment = not _first_words(source)
    if row is not None and (row.owns_suffixes or is_all_comment):
        return row
    if row is not None and (found := diagnose(source)):
        raise found.error(source.path)
    names = ", ".join(dict.fromkeys(row.name for row in FORMATS))
    raise UnknownFormatError(
        f"is not a model in a format that ckptscope reads; it starts with {source.head[:16]!r}",
        where=source.path,
        hint=f"The formats are: tf-checkpoint, {names}.",
    )
