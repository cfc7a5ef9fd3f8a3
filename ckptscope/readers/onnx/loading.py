"""A model file's message, without its weights, and as far as the file is sound."""

from __future__ import annotations

from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.model import Problem
from ckptscope.readers.common import wire
from ckptscope.readers.common.diagnose import Diagnosis, diagnose, explain, zeros_from
from ckptscope.readers.onnx.schema import GRAPH_FIELD, MODEL_PATHS, parse_model
from ckptscope.sources import Source

if TYPE_CHECKING:
    from onnx import ModelProto


def load(source: Source) -> tuple[ModelProto, wire.Outline, list[Problem]]:
    outline = wire.outline(source, MODEL_PATHS, partial=(GRAPH_FIELD,))
    cause = None
    if outline.damage:
        cause, sound_nbytes = _lost_end(source, outline.damage)
        outline = wire.outline(source, MODEL_PATHS, stop=sound_nbytes, partial=(GRAPH_FIELD,))
    try:
        proto = parse_model(outline.data)
    except DecodeError:
        message = "is damaged inside, or its subgraphs nest deeper than the 33 levels that protobuf allows"
        raise explain(source, CorruptFileError(message, where=source.path, hint=AGAIN)) from None
    graph = proto.graph
    if cause is None:
        if not proto.HasField("graph"):
            raise explain(source, CorruptFileError("holds no ONNX graph", where=source.path, hint=AGAIN))
        return proto, outline, []
    if not (graph.node or graph.initializer):
        raise cause.error(source.path)
    kept = f"{len(graph.node):,} nodes and {len(graph.initializer):,} tensors before that are whole"
    return proto, outline, [Problem(cause.kind, f"{source.path}: {cause.message}; {kept}", cause.hint)]


def _lost_end(source: Source, damage: wire.WireError) -> tuple[Diagnosis, int]:
    """Why the file's end is lost, and how much is sound.

    Other damage is raised: bytes may have been added or dropped, so that no value before it can be trusted.
    """
    cause = diagnose(source, _declared_nbytes(source, damage))
    if cause is None:
        raise CorruptFileError(f"is damaged: {damage.message}", where=source.path, hint=AGAIN)
    if cause.kind == "cut-file":
        return cause, source.size
    if (
        cause.kind == "zero-tail"
        and (start := zeros_from(source)) is not None
        and start <= damage.offset + 20
    ):
        return cause, start
    raise cause.error(source.path)


def _declared_nbytes(source: Source, damage: wire.WireError) -> int | None:
    """How long the file should be, if `damage` is in one of the model's own fields, and not deeper."""
    try:
        for _ in wire.fields(source):
            pass
    except wire.WireError as outermost:
        return outermost.needed if outermost.offset == damage.offset else None
    return None
