"""A graph as a file of its own dialect."""

import os
from collections.abc import Sequence

from ckptscope.dialects.onnx import ONNX
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.errors import LimitError, UnsupportedError, UsageError
from ckptscope.model import Graph, Model, Tensor
from ckptscope.progress import OnProgress
from ckptscope.writers.atomic import atomic_file, atomic_files, check_target, inputs_of
from ckptscope.writers.messages import MAX_MESSAGE_NBYTES, Encoded
from ckptscope.writers.payload import BlocksOf, reporting

_SUFFIXES = {ONNX: ".onnx", TENSORFLOW: ".pb"}


def check_graph_target(model: Model, path: str, *, force: bool, external_data: bool = False) -> None:
    """Refuse a place or a format that a part of `model` cannot be written to."""
    dialect = model.require_graph().dialect
    if dialect not in _SUFFIXES:
        hint = "Only ONNX and TensorFlow graphs can. `ckptscope export` writes the weights."
        raise UnsupportedError(f"{dialect} graphs cannot be written", where=model.path, hint=hint)
    stem, suffix = os.path.splitext(path)
    if suffix.lower() not in ("", _SUFFIXES[dialect]):
        hint = f"Graphs are not converted. Name it {stem}{_SUFFIXES[dialect]}."
        raise UsageError(f"a part of this {dialect} graph is no {suffix} file", where=path, hint=hint)
    if external_data and dialect is not ONNX:
        raise UsageError("only ONNX has external data", hint="Leave out `external_data=`.")
    check_target(path, force=force, inputs=inputs_of(model))


def write_graph(
    graph: Graph,
    model: Model,
    path: str,
    *,
    force: bool = False,
    external_data: bool = False,
    on_progress: OnProgress | None = None,
) -> list[str]:
    """Write `graph`, a part of `model`. Returns the files, the one to open first."""
    if graph.dialect is TENSORFLOW:
        from ckptscope.writers.tensorflow.graph_def import encode_graph_def

        message = encode_graph_def(graph)
    else:
        from ckptscope.writers.onnx import OnnxEncoder

        message = OnnxEncoder().model(graph, model.metadata)
        if external_data or message.nbytes > MAX_MESSAGE_NBYTES:
            encoder = OnnxEncoder(f"{os.path.basename(path)}.data")
            message = _within_limit(encoder.model(graph, model.metadata), path)
            blocks_of = _reported([*message.pieces, *encoder.external], on_progress)
            with atomic_files([f"{path}.data", path], force=force, inputs=inputs_of(model)) as (data, file):
                encoder.write_external(data, blocks_of)
                message.write(file, blocks_of)
            return [path, f"{path}.data"]
    _within_limit(message, path)
    with atomic_file(path, force=force, inputs=inputs_of(model)) as file:
        message.write(file, _reported(message.pieces, on_progress))
    return [path]


def _within_limit(message: Encoded, path: str) -> Encoded:
    if message.nbytes > MAX_MESSAGE_NBYTES:
        raise LimitError(
            f"would take {message.nbytes:,} bytes, and no program reads a graph file above 2 GiB",
            where=path,
            hint="Cut out a smaller part, or name the largest weights with `input=` and feed them.",
        )
    return message


def _reported(pieces: Sequence[bytes | Tensor], on_progress: OnProgress | None) -> BlocksOf:
    return reporting(Tensor.blocks, [piece for piece in pieces if isinstance(piece, Tensor)], on_progress)
