"""Ways to store values that TensorFlow reads, but that its Python package seldom or never writes here."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ckptscope
from ckptscope.errors import UnsupportedError
from ckptscope.model import RawStorage
from ckptscope.readers.common.wire import length_header
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.readers.tensorflow.tensor_proto import tensor_from_proto
from ckptscope.sources.checksum import Crc
from ckptscope.writers.tensorflow.table import mask, write_table

FLOAT, STRING, COMPLEX64, INT64, BFLOAT16, UINT64 = 1, 7, 8, 9, 14, 23


def shape(count):
    return {"dim": [{"size": count}]}


def serialized(message, **fields):
    return message_class(message)(**fields).SerializeToString()


def nested(numbers, content):
    for number in reversed(numbers):
        content = length_header(number, len(content)) + content
    return content


def constant(folder, count, *lists):
    """The float32 constant of a frozen graph, with its values in these `float_val` fields."""
    tensor = serialized("TensorProto", dtype=FLOAT, tensor_shape=shape(count))
    tensor += b"".join(nested([5], np.array(each, "<f4").tobytes()) for each in lists)
    attribute = nested([1], b"value") + nested([2, 8], tensor)
    node = serialized("NodeDef", name="w", op="Const") + nested([5], attribute)
    (folder / "frozen.pb").write_bytes(nested([1], node))
    return ckptscope.open(folder / "frozen.pb").tensors["w"]


def test_a_long_list_of_floats_stays_in_its_file(tmp_path):
    tensor = constant(tmp_path, 1000, range(1000))
    assert isinstance(tensor.storage, RawStorage)
    assert tensor.numpy().tolist() == list(range(1000))


def test_a_long_list_may_be_short_of_its_tensor_or_in_pieces(tmp_path):
    assert constant(tmp_path, 1002, range(1000)).numpy().tolist() == [*range(1000), 999, 999]
    assert constant(tmp_path, 1000, range(500), range(500, 1000)).numpy().tolist() == list(range(1000))
    with pytest.raises(UnsupportedError, match="several pieces"):
        constant(tmp_path, 1000, range(999), [999]).numpy()


def test_listed_64_bit_integers_keep_every_digit():
    values = [1, 2**63 + 1, 2**64 - 1]
    proto = message_class("TensorProto")(dtype=UINT64, tensor_shape=shape(3), uint64_val=values)
    assert tensor_from_proto("w", proto, where="").numpy().tolist() == values


def test_a_checkpoint_of_a_big_endian_machine(tmp_path):
    """Checksums are of the bytes as that machine had them, a string's lengths included."""
    lengths = bytes.fromhex("00000002 00000001")
    strings = mask(Crc.CASTAGNOLI.of(lengths)).to_bytes(4, "big") + b"abc"
    stored = {
        "bfloat16": (BFLOAT16, bytes.fromhex("3fc0 c000"), np.array([1.5, -2], bfloat16)),
        "complex64": (COMPLEX64, np.array([1 + 2j, 3], ">c8").tobytes(), np.array([1 + 2j, 3], "c8")),
        "global_step": (INT64, (258).to_bytes(8, "big"), np.array([258])),
        "strings": (STRING, b"\2\1" + strings, np.array([b"ab", b"c"], object)),
    }
    data, entries = b"", {b"": serialized("BundleHeaderProto", num_shards=1, endianness=1)}
    for name, (dtype, raw, values) in stored.items():
        entries[name.encode()] = serialized(
            "BundleEntryProto",
            dtype=dtype,
            shape=shape(len(values)),
            offset=len(data),
            size=len(raw),
            crc32c=mask(Crc.CASTAGNOLI.of(lengths + strings if dtype == STRING else raw)),
        )
        data += raw
    (tmp_path / "m.data-00000-of-00001").write_bytes(data)
    with (tmp_path / "m.index").open("wb") as file:
        write_table(file, entries)
    model = ckptscope.open(tmp_path / "m")
    for name, (*_, values) in stored.items():
        assert model.tensors[name].numpy().tolist() == values.tolist()
    assert model.global_step == 258
