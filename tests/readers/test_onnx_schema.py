"""The descriptor that we ship, against the installed onnx's."""

import onnx
from onnx import helper

from ckptscope.readers.common.wire import length_header
from ckptscope.readers.onnx.schema import DATA_FIELDS, parse_model
from tests.support import needs_recent_onnx


def fields_under(message, found=None):
    """Every field that can be reached from a message, by its full name."""
    found = {} if found is None else found
    for field in message.fields:
        if field.full_name not in found:
            found[field.full_name] = field
            if field.message_type:
                fields_under(field.message_type, found)
    return found


def layout(field):
    inner = field.message_type or field.enum_type
    return field.number, field.type, field.is_repeated, field.is_packed, inner and inner.full_name


def test_each_field_is_as_onnx_declares_it():
    needs_recent_onnx("lacks the newer fields")
    ours, theirs = fields_under(parse_model(b"").DESCRIPTOR), fields_under(onnx.ModelProto.DESCRIPTOR)
    assert "onnx.TensorProto.raw_data" in ours
    assert {name: layout(field) for name, field in ours.items()} == {
        name: layout(theirs[name]) for name in ours
    }
    for name, field in ours.items():
        for value in field.enum_type.values if field.enum_type else ():
            assert theirs[name].enum_type.values_by_name[value.name].number == value.number
    assert {name: theirs[f"onnx.TensorProto.{name}"].number for name in DATA_FIELDS} == DATA_FIELDS


def test_a_field_from_a_newer_onnx_survives_copying_and_serializing():
    newer = length_header(999, 3) + b"new"
    node = helper.make_node("Relu", ["x"], ["y"])
    node.MergeFromString(newer)
    data = helper.make_model(helper.make_graph([node], "g", [], [])).SerializeToString() + newer
    parsed = parse_model(data)
    copy = type(parsed)()
    copy.CopyFrom(parsed)
    assert data.count(newer) == 2 and copy.SerializeToString() == data
