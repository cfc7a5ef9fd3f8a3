"""ONNX's protobuf schema, and where in it the weights are."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory

from ckptscope.readers.common.wire import Paths

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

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
    """The message, of a class that has the fields of `onnx.ModelProto` but is not that class.

    A field that is newer than our descriptor is kept, and is written again when the message is serialized.
    """
    model: ModelProto = _model_class().FromString(data)
    return model


def parse_tensor(data: bytes) -> TensorProto:
    descriptor = _model_class().DESCRIPTOR.file.message_types_by_name["TensorProto"]
    kind: Any = message_factory.GetMessageClass(descriptor)
    tensor: TensorProto = kind.FromString(data)
    return tensor


def text(value: str | bytes) -> str:
    """A string field, which proto2 gives as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


@cache
def _model_class() -> Any:
    """From `schema.binpb`, since importing `onnx` would bring numpy and ml_dtypes."""
    # A private pool cannot clash with the classes that a later `import onnx` makes.
    pool = descriptor_pool.DescriptorPool()
    with open(os.path.join(os.path.dirname(__file__), "schema.binpb"), "rb") as file:
        pool.AddSerializedFile(file.read())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))
