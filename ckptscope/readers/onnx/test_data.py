"""The tensors of ONNX's test data: a `TensorProto` in each `.pb` file."""

from contextlib import closing

from google.protobuf.message import DecodeError

from ckptscope.errors import CorruptFileError
from ckptscope.model import Kind, Tensor
from ckptscope.readers.onnx.schema import parse_tensor
from ckptscope.readers.onnx.tensors import TensorReader
from ckptscope.sources import Location


def read_tensor(location: Location) -> Tensor:
    """Its name may be empty."""
    with closing(location.open()) as source:
        data = source.span(0, source.size, "tensor").read()
    try:
        tensor = TensorReader(str(location)).dense(parse_tensor(data))
    except DecodeError:
        tensor = None
    if tensor is None or tensor.dtype.kind is Kind.OPAQUE:
        hint = "Save a tensor with `onnx.save_tensor`. Sequences and maps are not read."
        raise CorruptFileError("is not an ONNX tensor", where=str(location), hint=hint)
    return tensor
