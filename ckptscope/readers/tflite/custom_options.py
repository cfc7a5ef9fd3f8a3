"""The options of ops that are not built in. They are FlexBuffers, unless the op has a format of its own."""

from __future__ import annotations

import struct
from typing import Any

from ckptscope.dialects.tflite import FLEX
from ckptscope.errors import CkptscopeError

_MAX_OPTIONS = 256
_FAILURES = (ValueError, TypeError, LookupError, OverflowError, AssertionError, struct.error, CkptscopeError)


def custom_options(op: str, node: str, data: bytes, path: str) -> dict[str, Any]:
    """Only the top level is followed, as a FlexBuffer can refer to itself."""
    from flatbuffers import flexbuffers

    try:
        root = flexbuffers.GetRoot(data)
        if op.startswith(FLEX):
            return _of_node_def(root.AsVector[1].AsStringBytes, node, path)
        if root.IsMap and len(entries := root.AsMap) <= _MAX_OPTIONS:
            items = ((entries.Keys[at].AsKey, entries[at]) for at in range(len(entries)))
            return {key: _plain(value) for key, value in items}
    except _FAILURES:
        pass
    return {"custom_options": f"<{len(data):,} bytes>"}


def _plain(value: Any) -> Any:
    return value.Value if value.IsBool or value.IsNumeric or value.IsString else "<nested>"


def _of_node_def(data: bytes, node: str, path: str) -> dict[str, Any]:
    """A Flex op has TensorFlow's own message for the node."""
    from ckptscope.readers.common.wire import Outline
    from ckptscope.readers.tensorflow.attributes import Attributes, Origin
    from ckptscope.readers.tensorflow.schema import parse

    return dict(Attributes(parse("NodeDef", data, where=path), node, Origin(path, Outline(b""))))
