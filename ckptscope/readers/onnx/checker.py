"""Whether a graph is valid, told from the model without its weights.

The reader has already compared each tensor's stored size with its shape, and found its external file.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptscope.errors import LimitError, quote_names
from ckptscope.model import Graph, Problem
from ckptscope.model.nesting import check_calls, scopes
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
_HINTS = {
    "invalid-graph": "Export it again.",
    "type-conflict": "A conversion to float16 often leaves a Cast or a constant in float32.",
}


def check(proto: ModelProto, outline: Outline, graph: Graph, path: str) -> list[Problem]:
    """A fault is what onnxruntime would refuse. What only ONNX's checker objects to is a warning."""
    import onnx

    from ckptscope.readers.onnx.resolving import FAILURES, RefusalError, Resolver, repeated_node_name

    try:
        check_calls(graph.nodes, graph.functions)
    except LimitError as error:
        return [Problem("invalid-graph", f"{path}: {error.message}", error.hint)]
    serialized, objection = without_weights(proto, outline), ""
    try:
        onnx.checker.check_model(serialized, full_check=True)
    except FAILURES as error:
        objection = _one_line(error)
    if _IS_TOO_OLD in objection:
        return [Problem("unchecked-graph", f"{path}: {NAME} cannot judge it: {objection}")]
    if objection and (opset := graph.opsets.get("", 0)) > onnx.defs.onnx_opset_version():
        message = f"{path}: {NAME} cannot judge it: onnx {onnx.__version__} does not know opset {opset}"
        return [Problem("unchecked-graph", message, "Run: pip install -U onnx")]
    is_standard = all(not node.domain for scope in scopes(graph) for node in scope.graph.nodes)
    if is_standard and not (objection or repeated_node_name(proto.graph)):
        return []
    resolver = Resolver(onnx.load_from_string(serialized))
    try:
        resolver.resolve()
    except RefusalError as error:
        message = f"{path}: onnxruntime would not load it: {_one_line(error)}"
        return [Problem(error.kind, message, _HINTS[error.kind])]
    problems = []
    if resolver.unknown_ops:
        names = quote_names(resolver.unknown_ops)
        message = f"{path}: its ops {names} are not known here, and may need their own library"
        problems.append(Problem("unchecked-graph", message))
    # Inference does not take a sparse initializer for the dense tensor that runtimes make of it.
    if objection and _NEEDS_VALUES not in objection and "sparse_tensor" not in objection:
        message = f"{path}: {NAME} objects, though onnxruntime would not: {objection}"
        problems.append(
            Problem("nonstandard-graph", message, "Other runtimes may refuse it.", is_warning=True)
        )
    return problems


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
