"""The messages of `schema.proto`, in a private pool, so that TensorFlow can share the process."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ckptscope.errors import CorruptFileError

Message: TypeAlias = Any
"""The classes are made at run time, so their fields have no static types."""


def packaged_bytes(name: str) -> bytes:
    """A data file of this package. `importlib.resources` takes longer to import than a listing takes."""
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return file.read()


_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(packaged_bytes("schema.binpb"))


@cache
def message_class(name: str) -> Any:
    """The class of a message, by its name in `schema.proto`, such as `GraphDef`."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"ckptscope.tensorflow.{name}"))


def parse(name: str, data: bytes | bytearray | memoryview, *, where: str) -> Message:
    """`data` as the message called `name`."""
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise _invalid(name, where) from None


def parse_each(name: str, values: Iterable[bytes], *, where: str) -> Iterator[Message]:
    """As `parse`, and quicker for very many small messages."""
    try:
        yield from map(message_class(name).FromString, values)
    except DecodeError:
        raise _invalid(name, where) from None


def _invalid(name: str, where: str) -> CorruptFileError:
    hint = "The file is damaged; copy or download it again."
    return CorruptFileError(f"its bytes are not a valid {name}", where=where, hint=hint)


def text(value: str | bytes) -> str:
    """A string field, which reads as bytes where it is not UTF-8, as a str that keeps every byte."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")
