"""The dtype and shape of each value of a graph, as far as its file states them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from ckptscope.model import DType, Node, ValueType
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.op_signatures import OpSignatures
from ckptscope.readers.tensorflow.schema import Message
from ckptscope.readers.tensorflow.tensor_proto import dims_of

PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
_SHAPED_OPS = PLACEHOLDER_OPS | {"Variable", "VariableV2", "TemporaryVariable", "InfeedDequeue"}
_SCALAR_PLACEHOLDERS_SINCE = 22
"""Before this producer version, `shape {}` on a Placeholder means that its shape is not fully known."""
_ITERATOR_OPS = frozenset({"IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard"})

_Dims = tuple[int | None, ...] | None


class ValueTypes(Mapping[str, ValueType]):
    def __init__(
        self,
        nodes: Sequence[Node],
        node_defs: Sequence[Message],
        signatures: OpSignatures,
        producer: int,
        arguments: Mapping[str, ValueType],
    ) -> None:
        self._nodes = nodes
        self._node_defs = node_defs
        self._signatures = signatures
        self._producer = producer
        self._known = dict(arguments)
        self._arguments = tuple(arguments)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {value: at for at, node in enumerate(self._nodes) for value in node.outputs}

    def __getitem__(self, value: str) -> ValueType:
        if value not in self._known:
            at = self._positions[value]
            node, node_def = self._nodes[at], self._node_defs[at]
            dtypes, shapes = self._dtypes(node, node_def), self._shapes(node, node_def)
            for index, output in enumerate(node.outputs):
                self._known[output] = ValueType(
                    dtypes[index] if index < len(dtypes) else None,
                    shapes[index] if index < len(shapes) else None,
                )
        return self._known[value]

    def __iter__(self) -> Iterator[str]:
        yield from self._arguments
        yield from self._positions

    def __len__(self) -> int:
        return len(self._arguments) + len(self._positions)

    def _dtypes(self, node: Node, node_def: Message) -> list[DType | None]:
        signature = self._signatures[node.op]
        outputs = signature.outputs if signature else ()
        return [
            dtype_of(code) if code else None for output in outputs for code in output.type_codes(node_def)
        ]

    def _shapes(self, node: Node, node_def: Message) -> list[_Dims]:
        attr = node_def.attr
        if node.op == "Const" and "value" in attr:
            return [dims_of(attr["value"].tensor.tensor_shape)]
        if node.op in _ITERATOR_OPS and "output_shapes" in attr:
            return listed_shapes(attr, "output_shapes")
        recorded = listed_shapes(attr, "_output_shapes")
        if node.op not in _SHAPED_OPS or "shape" not in attr:
            return recorded
        dims = dims_of(attr["shape"].shape)
        if dims == () and node.op == "Placeholder" and self._producer < _SCALAR_PLACEHOLDERS_SINCE:
            return recorded
        # The first Variable op has one spelling for a scalar and for an unknown shape too.
        if recorded and (dims is None or (dims == () and node.op == "Variable")):
            return recorded
        return [dims]


def listed_shapes(attr: Message, key: str) -> list[_Dims]:
    """The shapes in one entry of an attribute map, which may be absent."""
    return [dims_of(shape) for shape in attr[key].list.shape] if key in attr else []
