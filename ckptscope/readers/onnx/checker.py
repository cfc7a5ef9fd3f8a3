"""The verdict of ONNX's own checker, which is shown the model without its weights.

The reader has already compared each tensor's stored size with its shape, and found its external file.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptscope.errors import LimitError
from ckptscope.model import Graph, Problem
from ckptscope.model.nesting import check_calls
from ckptscope.readers.common.wire import LARGE_NBYTES, Outline, length_header
from ckptscope.readers.onnx.external import all_tensors, is_external
from ckptscope.readers.onnx.schema import DATA_FIELDS

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

NAME = "ONNX's checker"
_MAX_INDICES_NBYTES = 32 << 20
"""Of all int64 tensors together. They are the only ones whose values the checker looks at."""
_WITHHELD = "#withheld"
"""The checker looks for no file behind a location that starts with `#`."""
_NEEDS_VALUES = "Cannot parse data from external tensors"
_IS_TOO_OLD = "is higher than the checker's"
_MAX_MESSAGE_LENGTH = 600


def check(proto: ModelProto, outline: Outline, graph: Graph, path: str) -> list[Problem]:
    """Its first objection, if it has one. That of its strict shape inference is only a warning."""
    from onnx import checker, shape_inference

    serialized = without_weights(proto, outline)
    failures = (checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError)
    try:
        checker.check_model(serialized)
    except failures as error:
        if _NEEDS_VALUES in str(error) or _IS_TOO_OLD in str(error):
            message = f"{path}: {NAME} cannot judge it: {_one_line(error)}"
            return [Problem("unchecked-graph", message, is_warning=True)]
        message = f"{path}: {NAME} rejects it: {_one_line(error)}"
        return [Problem("invalid-graph", message, "Runtimes may refuse it too; export it again.")]
    try:
        check_calls(graph.nodes, graph.functions)
        checker.check_model(serialized, full_check=True)
    except LimitError as error:
        return [Problem("invalid-graph", f"{path}: {error.message}", error.hint)]
    except failures as error:
        # Inference does not take a sparse initializer for the dense tensor that runtimes make of it.
        if _NEEDS_VALUES not in str(error) and "sparse_tensor" not in str(error):
            message = f"{path}: {NAME} accepts it, but its types or shapes disagree: {_one_line(error)}"
            return [Problem("type-conflict", message, is_warning=True)]
    return []


def without_weights(original: ModelProto, outline: Outline) -> bytes:
    proto = type(original)()
    proto.CopyFrom(original)
    room = _MAX_INDICES_NBYTES
    for tensor in all_tensors(proto):
        left = [(number, span) for number, spans in outline.payloads(tensor).items() for span in spans]
        nbytes = sum(span.nbytes for _, span in left)
        is_large = left or len(tensor.raw_data) >= LARGE_NBYTES  # A model in memory has left nothing out.
        if is_large and tensor.data_type == tensor.INT64 and nbytes <= room:
            room -= nbytes
            for number, span in left:
                tensor.MergeFromString(length_header(number, span.nbytes) + span.read())
        elif is_large or is_external(tensor):
            _withhold(tensor)
    return proto.SerializeToString()


def _withhold(tensor: TensorProto) -> None:
    if not is_external(tensor):  # An external one that has values too is for the checker to refuse.
        for field in DATA_FIELDS:
            tensor.ClearField(field)
    tensor.data_location = tensor.EXTERNAL
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=_WITHHELD)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:_MAX_MESSAGE_LENGTH]}..."
