"""A node's attributes, decoded when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptscope.model import AttributeRef, FunctionRef, Shape, Tensor
from ckptscope.readers.common.wire import Outline
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.schema import Message, text
from ckptscope.readers.tensorflow.tensor_proto import dims_of, tensor_from_proto

_LIST_FIELDS = ("i", "s", "type", "shape", "f", "b", "func", "tensor")


class Origin(NamedTuple):
    """The file that messages were parsed from."""

    path: str
    outline: Outline

    def tensor(self, name: str, proto: Message) -> Tensor:
        left = self.outline.payloads(proto)
        return tensor_from_proto(name, proto, where=f"{self.path}, node {name!r}", left=left)


@dataclass(slots=True)
class _Unread:
    key: Any


class Attributes(Mapping[str, Any]):
    """The `attr` of a NodeDef or NameAttrList. A tensor among them takes the name `owner`."""

    __slots__ = ("_decoded", "_origin", "_owner", "message")

    def __init__(self, message: Message, owner: str, origin: Origin) -> None:
        self.message = message
        self._owner = owner
        self._origin = origin
        self._decoded: dict[str, Any] | None = None

    def _known(self) -> dict[str, Any]:
        if self._decoded is None:
            attr = self.message.attr
            # A protobuf map's order changes from one process to the next.
            self._decoded = {text(key): _Unread(key) for key in sorted(attr) if attr[key].WhichOneof("value")}
        return self._decoded

    def __getitem__(self, key: str) -> Any:
        known = self._known()
        if type(value := known[key]) is _Unread:
            value = known[key] = decode_attribute(self.message.attr[value.key], self._owner, self._origin)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._known()

    def __iter__(self) -> Iterator[str]:
        return iter(self._known())

    def __len__(self) -> int:
        return len(self._known())

    def __repr__(self) -> str:
        return repr(dict(self))


def decode_attribute(value: Message, owner: str, origin: Origin) -> Any:
    """An AttrValue in the model's terms; None if it holds nothing."""
    kind = value.WhichOneof("value")
    if kind != "list":
        return _decode(kind, getattr(value, kind), owner, origin) if kind else None
    for kind in _LIST_FIELDS:
        if items := getattr(value.list, kind):
            return tuple([_decode(kind, item, owner, origin) for item in items])
    return ()


def _decode(kind: str, item: Any, owner: str, origin: Origin) -> Any:
    match kind:
        case "type":
            return dtype_of(item)
        case "shape":
            return Shape(dims_of(item))
        case "s":
            return text(item)
        case "tensor":
            return origin.tensor(owner, item)
        case "func":
            return FunctionRef(text(item.name), Attributes(item, owner, origin))
        case "placeholder":
            return AttributeRef(text(item))
    return item
