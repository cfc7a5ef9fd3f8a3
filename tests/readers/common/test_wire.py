import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.numpy_helper import from_array

from ckptscope.errors import LimitError
from ckptscope.readers.common import wire
from ckptscope.sources import MemorySource

RAW_DATA = {5: {9: None}}
WEIGHTS = np.arange(1000, dtype=np.float32)


def graph_bytes():
    tensors = [from_array(WEIGHTS, "a"), from_array(WEIGHTS[:2], "small"), from_array(-WEIGHTS, "b")]
    return onnx.GraphProto(name="g", initializer=tensors).SerializeToString()


@given(st.integers(0, 2**64 - 1))
def test_varints_match_protobuf(value):
    stored = onnx.TensorProto(uint64_data=[value]).SerializeToString()[2:]
    assert wire.encode_varint(value) == stored
    assert wire.read_varint(stored, 0) == (value, len(stored))


def test_fields_give_numbers_and_contents():
    data = onnx.AttributeProto(name="alpha", f=1.0, i=300).SerializeToString()
    name, real, whole = wire.fields(data)
    assert (name.number, data[name.offset : name.end]) == (1, b"alpha")
    assert (real.wire_type, whole.number, whole.value) == (wire.FIXED32, 3, 300)


def test_outline_leaves_only_large_payloads_in_the_file():
    outline = wire.outline(MemorySource(graph_bytes()), RAW_DATA)
    _, small, last = onnx.GraphProto.FromString(outline.data).initializer
    assert len(outline.data) < 100
    assert outline.payloads(last)[9][0].read() == (-WEIGHTS).tobytes()
    assert (outline.payloads(small), small.raw_data) == ({}, WEIGHTS[:2].tobytes())


def test_a_cut_message_keeps_its_whole_fields_and_tells_its_length():
    data = graph_bytes()
    outline = wire.outline(MemorySource(data[:-10]), RAW_DATA)
    assert [tensor.name for tensor in onnx.GraphProto.FromString(outline.data).initializer] == ["a", "small"]
    assert outline.damage.needed == len(data)


def test_endless_nesting_is_refused():
    paths = {}
    paths[1] = paths
    data = wire.length_header(2, 2000) + bytes(2000)
    for _ in range(2000):
        data = wire.length_header(1, len(data)) + data
    with pytest.raises(LimitError):
        wire.outline(MemorySource(data), paths)


@given(st.binary(max_size=40))
def test_fields_of_any_bytes_lie_inside_them(data):
    with contextlib.suppress(wire.WireError):
        assert all(field.start < field.offset <= field.end <= len(data) for field in wire.fields(data))
