"""Which protobuf message a file holds.

A clean parse proves nothing (a GraphDef parses as an ONNX model), so the messages are told apart by the
numbers and wire types of their leading fields.
"""

import itertools
import re

from ckptscope.readers.common.text import leading_text
from ckptscope.readers.common.wire import LENGTH, VARINT, Field, WireError, fields
from ckptscope.sources import Source

GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL = "GraphDef", "MetaGraphDef", "SavedModel"
_LEADING_FIELDS = 8
_TEXT_COMMENTS = re.compile(r"(?:\s|#[^\n]*+)*+")
_TEXT_GRAPH = re.compile(r"(?:node|library|versions|meta_info_def|graph_def)\s*+:?\s*+[{<]")
_TEXT_SAVED_MODEL = re.compile(r"saved_model_schema_version\s*:|meta_graphs\s*+:?\s*+[{<]")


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


def is_onnx(source: Source) -> bool:
    """ir_version (1) comes first, then any of the producer's fields (2 to 6), then the graph (7)."""
    tags = _tags(_leading_fields(source))
    graph = (7, LENGTH)
    before = tags[: tags.index(graph)] if graph in tags else None
    known = {(1, VARINT), (5, VARINT), *((number, LENGTH) for number in (2, 3, 4, 6, 8, 14))}
    return before is not None and (1, VARINT) in tags and set(before) <= known


def is_saved_model(source: Source) -> bool:
    return bool(_TEXT_SAVED_MODEL.match(first_words(source))) or graph_message_of(source) == SAVED_MODEL


def is_graph(source: Source) -> bool:
    return bool(_TEXT_GRAPH.match(first_words(source))) or graph_message_of(source) is not None


def graph_message_of(source: Source) -> str | None:
    """Which of TensorFlow's messages a binary file holds."""
    found = _leading_fields(source)
    if _is_saved_model(source, found):
        return SAVED_MODEL
    if _is_graph_def(source, found):
        return GRAPH_DEF
    return META_GRAPH_DEF if _is_meta_graph(source, found) else None


def _is_saved_model(source: Source, found: list[Field]) -> bool:
    """A schema version (1), then MetaGraphDefs (2). ONNX has the producer's name there."""
    rest = [field for field in found if (field.number, field.wire_type) != (1, VARINT)]
    return _tags(rest)[:1] == [(2, LENGTH)] and _is_meta_graph(source, _inside(source, rest[0]))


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


def first_words(source: Source) -> str:
    return _TEXT_COMMENTS.sub("", leading_text(source), count=1)
