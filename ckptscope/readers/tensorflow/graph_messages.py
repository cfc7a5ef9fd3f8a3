"""Which message a graph file holds, and that message, parsed without its weights."""

from __future__ import annotations

import re
from typing import NamedTuple

from ckptscope.errors import CorruptFileError
from ckptscope.model import Problem
from ckptscope.readers.common import wire
from ckptscope.readers.common.diagnose import Diagnosis, diagnose, explain, wrong_file_type, zeros_from
from ckptscope.readers.common.text import leading_text
from ckptscope.readers.locating.protobuf_signatures import (
    GRAPH_DEF,
    META_GRAPH_DEF,
    SAVED_MODEL,
    graph_message_of,
)
from ckptscope.readers.tensorflow.attributes import Origin
from ckptscope.readers.tensorflow.schema import Message, message_class, parse
from ckptscope.readers.tensorflow.tensor_proto import PACKED_FIELDS, TENSOR_CONTENT
from ckptscope.sources import MemorySource, Source

# NodeDef.attr -> map entry's value -> AttrValue.tensor
_IN_NODE: wire.Paths = {5: {2: {8: dict.fromkeys([TENSOR_CONTENT, *PACKED_FIELDS.values()])}}}
# GraphDef.node, and GraphDef.library -> function -> node_def
_IN_GRAPH: wire.Paths = {1: _IN_NODE, 2: {1: {3: _IN_NODE}}}
_LAYOUTS: dict[str, tuple[wire.Paths, tuple[int, ...]]] = {
    GRAPH_DEF: (_IN_GRAPH, ()),
    META_GRAPH_DEF: ({2: _IN_GRAPH}, (2,)),
    SAVED_MODEL: ({2: {2: _IN_GRAPH}}, (2, 2)),
}
"""The way to each message's weights, and to its GraphDef."""
_FIRST_FIELD = re.compile(r"(?:#[^\n]*\n\s*)*([a-z_]+)\s*(?:[{<]|:\s*[{<\[0-9])")


class GraphFile(NamedTuple):
    kind: str
    """The name of the file's outermost message."""
    meta_graphs: list[Message]
    """A lone GraphDef is given a MetaGraphDef that has nothing else."""
    origin: Origin
    problems: list[Problem]


def load(source: Source, name: str) -> GraphFile:
    """Of a file that is cut short, the whole nodes are kept."""
    if found := wrong_file_type(source):
        raise found.error(source.path)
    if kind := _text_kind(source, name):
        from ckptscope.readers.tensorflow.text_format import text_to_binary

        data, cut = text_to_binary(source, message_class(kind).DESCRIPTOR, partial=_LAYOUTS[kind][1])
        binary = MemorySource(data, source.path)
        file = _parse(binary, kind, _outline(binary, kind))
        damage = Diagnosis("cut-file", cut) if cut else None
    else:
        try:
            file, damage = _load_binary(source, graph_message_of(source) or _kind_by_name(name))
        except CorruptFileError as error:
            raise explain(source, error) from None
    count = max((len(meta.graph_def.node) for meta in file.meta_graphs), default=0)
    if damage is None:
        if not count and not any(meta.graph_def.library.function for meta in file.meta_graphs):
            raise CorruptFileError("has no nodes", where=source.path, hint="The graph was empty when saved.")
        return file
    # Where bytes were added or changed, what does parse cannot be trusted either.
    if not count or damage.kind == "text-mode":
        raise damage.error(source.path)
    message = f"{source.path}: {damage.message}; the {count:,} whole nodes before that are kept"
    return file._replace(problems=[Problem(damage.kind, message, damage.hint)])


def _load_binary(source: Source, kind: str) -> tuple[GraphFile, Diagnosis | None]:
    outline = _outline(source, kind)
    damage = _diagnosis(source, outline.damage)
    if damage is not None and damage.kind != "cut-file":
        # A node that runs into the zeros of an unfinished copy may look whole, with zeros for weights.
        outline = _outline(source, kind, stop=zeros_from(source, least_nbytes=1))
    return _parse(source, kind, outline), damage


def _outline(source: Source, kind: str, stop: int | None = None) -> wire.Outline:
    paths, to_graph = _LAYOUTS[kind]
    return wire.outline(source, paths, stop=stop, partial=to_graph)


def _parse(source: Source, kind: str, outline: wire.Outline) -> GraphFile:
    data = outline.data
    if kind == GRAPH_DEF:
        data = wire.length_header(2, len(data)) + data
    try:
        message = parse(SAVED_MODEL if kind == SAVED_MODEL else META_GRAPH_DEF, data, where=source.path)
    except CorruptFileError as error:
        raise CorruptFileError(f"is not a valid {kind}", where=source.path, hint=error.hint) from None
    meta_graphs = list(message.meta_graphs) if kind == SAVED_MODEL else [message]
    return GraphFile(
        kind, meta_graphs, Origin(source.path, wire.Outline(b"", outline.spans, outline.damage)), []
    )


def _diagnosis(source: Source, damage: wire.WireError | None) -> Diagnosis | None:
    if damage is None:
        return None
    found = diagnose(source)
    if found is None and damage.needed is not None and damage.needed > source.size:
        return Diagnosis(
            "cut-file", f"is cut short: it has {source.size:,} of at least {damage.needed:,} bytes"
        )
    return found or Diagnosis("damaged-file", f"is damaged: {damage.message}")


def _text_kind(source: Source, name: str) -> str | None:
    start = leading_text(source)
    if first := _FIRST_FIELD.match(start):
        for kind in _LAYOUTS:
            if first[1] in message_class(kind).DESCRIPTOR.fields_by_name:
                return kind
    if re.search(r"[\x01-\x08]", start) or not name.endswith(("txt", "proto")):
        return None
    return _kind_by_name(name)


def _kind_by_name(name: str) -> str:
    if name.startswith("saved_model."):
        return SAVED_MODEL
    return META_GRAPH_DEF if ".meta" in name else GRAPH_DEF
