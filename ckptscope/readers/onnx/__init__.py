"""ONNX models. Opening one reads its graph and leaves the weights in their files."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ckptscope.errors import LimitError, UsageError
from ckptscope.model import Checker, Function, Graph, Model, Problem, TensorMap, ValueType
from ckptscope.model.nesting import check_calls
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.undecodable import with_weights
from ckptscope.readers.common.wire import Outline
from ckptscope.readers.onnx.checker import NAME, check, without_weights
from ckptscope.readers.onnx.external import ExternalData
from ckptscope.readers.onnx.graphs import GraphReader, opsets_of, stated_types
from ckptscope.readers.onnx.loading import load
from ckptscope.readers.onnx.naming import scoped_names
from ckptscope.readers.onnx.quantization import quantized_weights
from ckptscope.readers.onnx.schema import text
from ckptscope.readers.onnx.tensors import TensorReader
from ckptscope.readers.onnx.usage import usage_of
from ckptscope.sources import Location, Source

if TYPE_CHECKING:
    from onnx import FunctionProto, ModelProto

_IN_MEMORY = "<memory>"
_FIRST_IR_WITH_OPSETS = 3
_EXTERNAL_FIELD = b"\x70\x01"
"""`data_location: EXTERNAL`. Without these bytes, the search for external tensors can be spared."""


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    proto, outline, problems = load(source)
    may_be_external = _EXTERNAL_FIELD in outline.data
    external = ExternalData(proto, location, follow_links=options.follow_links) if may_be_external else None
    model = _convert(proto, TensorReader(str(location), outline, external), is_cut=bool(problems))
    sources = [source]
    if external:
        problems += (*external.problems, *external.warnings(model.tensors.values()))
        sources += external.sources
    return replace(model, problems=(*problems, *model.problems), sources=tuple(sources))


def from_proto(proto: ModelProto) -> Model:
    """A model that is in memory. Tensors whose external data was not loaded are among its problems."""
    if not hasattr(proto, "ir_version") or not proto.HasField("graph"):
        raise UsageError("the given object holds no graph", hint="Give a ModelProto, as onnx.load returns.")
    return _convert(proto, TensorReader(_IN_MEMORY))


def function_from_proto(proto: FunctionProto) -> Function:
    """A function on its own, such as the body by which the standard defines an op."""
    return GraphReader(TensorReader(_IN_MEMORY)).function(proto)


def _convert(proto: ModelProto, tensors: TensorReader, *, is_cut: bool = False) -> Model:
    reader = GraphReader(tensors)
    graph = reader.graph(proto.graph)
    opsets = opsets_of(proto.opset_import)
    if 0 < proto.ir_version < _FIRST_IR_WITH_OPSETS:
        opsets.setdefault("", 1)
    if not opsets and not is_cut:
        message = f"{tensors.path}: states no opset, so the meaning of its ops is unknown"
        tensors.problems.append(
            Problem("no-opset", message, "It may be cut short; copy or download it again.")
        )
    graph = replace(
        graph,
        opsets=opsets,
        functions={function.key: function for function in map(reader.function, proto.functions)},
        details={**graph.details, "ir_version": proto.ir_version},
    )
    graph = replace(graph, infer_types=partial(_infer_types, proto, graph))
    checker = Checker(NAME, partial(check, proto, tensors.outline, graph, tensors.path))
    schemes = quantized_weights(graph, tensors.path)
    model = Model(
        tensors.path,
        "onnx",
        TensorMap(graph.initializers.values(), scoped_names(proto, graph)),
        usage_of(graph, schemes),
        graph,
        producer=f"{text(proto.producer_name)} {text(proto.producer_version)}".strip() or None,
        metadata=_metadata(proto),
        problems=tuple(tensors.problems),
        checker=None if is_cut else checker,  # Of a cut model, it would only name the loose ends.
    )
    return with_weights(model, schemes)


def _metadata(proto: ModelProto) -> dict[str, Any]:
    stated = {
        "domain": text(proto.domain),
        "model_version": proto.model_version,
        "doc_string": text(proto.doc_string),
    }
    properties = {text(entry.key): text(entry.value) for entry in proto.metadata_props}
    return {key: value for key, value in stated.items() if value} | properties


def _infer_types(proto: ModelProto, graph: Graph) -> dict[str, ValueType]:
    """ONNX's own inference. It needs the values of small tensors only, and those were not left out."""
    from onnx import checker, shape_inference

    try:
        check_calls(graph.nodes, graph.functions)  # Inference follows every call, and cannot be interrupted.
    except LimitError:
        return {}
    serialized = without_weights(proto, Outline(b""))
    # Following the values of shapes tells more, but fails on a long list of integers that was left out.
    for data_prop in (True, False):
        with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
            inferred = shape_inference.infer_shapes(serialized, data_prop=data_prop).graph
            types = stated_types(inferred.value_info, inferred.output)
            return {name: _without_made_up_dims(found) for name, found in types.items()}
    return {}


def _without_made_up_dims(inferred: ValueType) -> ValueType:
    if not inferred.shape:
        return inferred
    dims = (None if isinstance(dim, str) and dim.startswith("unk__") else dim for dim in inferred.shape)
    return replace(inferred, shape=tuple(dims))
