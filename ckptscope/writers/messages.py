"""Protobuf messages whose weights stay in their files until the message is written."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from ckptscope.model import Tensor
from ckptscope.readers.common.wire import FIXED32, VARINT, encode_varint, length_header
from ckptscope.writers.payload import BlocksOf, payload

Fields: TypeAlias = Mapping[str, Any]
"""A message by field name. A list or tuple is a repeated field, None an absent one, and a `Tensor`
stands for its values' bytes. A nested message is `Fields` again, or a protobuf message."""

MAX_MESSAGE_NBYTES = (1 << 31) - 1
"""No protobuf parser reads more."""


class Encoded(NamedTuple):
    pieces: list[bytes | Tensor]
    nbytes: int

    def write(self, file: BinaryIO, blocks_of: BlocksOf) -> None:
        for piece in self.pieces:
            file.writelines(payload(blocks_of(piece), piece.dtype) if isinstance(piece, Tensor) else [piece])


def encode(descriptor: Any, fields: Fields) -> Encoded:
    """The recursion is as deep as `fields`, which mirrors a message that protobuf has parsed."""
    pieces: list[bytes | Tensor] = []
    run, nbytes = bytearray(), 0
    for name, value in fields.items():
        field = descriptor.fields_by_name[name]
        for item in value if isinstance(value, list | tuple) else () if value is None else (value,):
            for piece in _field(field, item):
                if isinstance(piece, Tensor):
                    pieces += (bytes(run), piece)
                    nbytes += len(run) + piece.nbytes
                    run.clear()
                else:
                    run += piece
    return Encoded([*pieces, bytes(run)], nbytes + len(run))


def _field(field: Any, value: Any) -> Iterator[bytes | Tensor]:
    if field.type == FieldDescriptor.TYPE_FLOAT:
        yield encode_varint(field.number << 3 | FIXED32) + struct.pack("<f", value)
    elif isinstance(value, int):
        yield encode_varint(field.number << 3 | VARINT) + encode_varint(value % (1 << 64))
    elif isinstance(value, Tensor):
        yield from (length_header(field.number, value.nbytes), value)
    elif isinstance(value, Mapping):
        inner = encode(field.message_type, value)
        yield from (length_header(field.number, inner.nbytes), *inner.pieces)
    else:
        data = value.SerializeToString() if isinstance(value, Message) else value
        data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
        yield length_header(field.number, len(data)) + data
