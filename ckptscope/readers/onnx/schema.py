"""ONNX's protobuf schema, and where in it the weights are."""

from __future__ import annotations

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory

from ckptscope.readers.common.wire import Paths

if TYPE_CHECKING:
    from onnx import ModelProto

GRAPH_FIELD = 7
DATA_FIELDS = {
    "float_data": 4,
    "int32_data": 5,
    "int64_data": 7,
    "raw_data": 9,
    "double_data": 10,
    "uint64_data": 11,
}
"""The fields of a TensorProto that hold numbers."""


def _model_paths() -> Paths:
    tensor: Paths = dict.fromkeys(DATA_FIELDS.values())
    sparse = {1: tensor, 2: tensor}  # values, indices
    graph: dict[int, Paths | None] = {5: tensor, 15: sparse}  # initializer, sparse_initializer
    attribute: Paths = {5: tensor, 10: tensor, 6: graph, 11: graph, 22: sparse, 23: sparse}
    graph[1] = node = {5: attribute}
    function = {7: node, 11: attribute}
    training_info = {1: graph, 2: graph}
    return {GRAPH_FIELD: graph, 20: training_info, 25: function}


MODEL_PATHS = _model_paths()


def parse_model(data: bytes) -> ModelProto:
    """The message, of a class that has the fields of `onnx.ModelProto` but is not that class."""
    model: ModelProto = _model_class().FromString(data)
    return model


def text(value: str | bytes) -> str:
    """A string field, which proto2 gives as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


@cache
def _model_class() -> Any:
    # A private pool cannot clash with the classes that a later `import onnx` makes.
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(_descriptor_in_source() or _descriptor_by_import())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _descriptor_in_source() -> bytes | None:
    """The schema that protoc embedded in the `onnx` package, whose import would bring numpy and ml_dtypes."""
    try:
        spec = find_spec("onnx")
        tree = ast.parse(Path((spec and spec.origin) or "").with_name("onnx_ml_pb2.py").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    for statement in tree.body:
        match statement:
            case ast.Assign(
                value=ast.Call(
                    func=ast.Attribute(attr="AddSerializedFile"), args=[ast.Constant(bytes(found))]
                )
            ):
                return found
    return None


def _descriptor_by_import() -> bytes:
    import onnx

    serialized: bytes = onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    return serialized
