"""ONNX's element types and value types."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptscope.model import DType, ValueType
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.graph import Dim
from ckptscope.readers.onnx.schema import text

if TYPE_CHECKING:
    from onnx import TensorShapeProto, TypeProto

_NAMES_IN_CODE_ORDER = """
    float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn
    float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
"""
ELEMENT_TYPES = {code: DTYPES[name] for code, name in enumerate(_NAMES_IN_CODE_ORDER.split(), 1)}
"""By `TensorProto.DataType`."""


def element_type(code: int) -> DType:
    return ELEMENT_TYPES.get(code) or opaque(f"onnx_type_{code}" if code else "undefined")


def value_type(proto: TypeProto) -> ValueType:
    """Protobuf's parser bounds how deep the containers nest."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as which:
            tensor = getattr(proto, which)
            return ValueType(
                element_type(tensor.elem_type) if tensor.elem_type else None,
                tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None,
                None if which == "tensor_type" else "sparse",
            )
        case "sequence_type":
            return ValueType(container="sequence", element=value_type(proto.sequence_type.elem_type))
        case "optional_type":
            return ValueType(container="optional", element=value_type(proto.optional_type.elem_type))
        case "map_type":
            keys = element_type(proto.map_type.key_type)
            return ValueType(keys, container="map", element=value_type(proto.map_type.value_type))
        case "opaque_type":
            return ValueType(opaque(text(proto.opaque_type.name) or "opaque"))
    return ValueType()


def _dim(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None  # Some exporters write -1 for unknown.
    return text(dim.dim_param) or None
