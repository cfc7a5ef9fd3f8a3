"""What each op gives: how many outputs, under which names, and of which types.

A graph does not say so itself. A meta graph carries the definitions of its ops; for other files they are in
`op_signatures.tsv`. Each line there is an op's name, a tab, `stateful` or `pure`, and then a word for each
output argument: the fields of `Output`, joined by commas.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ckptscope.readers.tensorflow.schema import Message, packaged_bytes, text


class Output(NamedTuple):
    """An output argument, which stands for one value or for a list of them."""

    name: str
    type: int
    """The type's code, where it is fixed or its attribute has a default; else 0."""
    type_attr: str
    number_attr: str
    number: int
    """The default of `number_attr`."""
    type_list_attr: str

    def length(self, node: Message) -> int:
        attr = node.attr
        if self.number_attr:
            number: int = attr[self.number_attr].i if self.number_attr in attr else self.number
            return max(number, 0)
        if self.type_list_attr:
            return len(attr[self.type_list_attr].list.type) if self.type_list_attr in attr else 0
        return 1

    def type_codes(self, node: Message) -> list[int]:
        attr = node.attr
        if self.type_list_attr:
            return list(attr[self.type_list_attr].list.type) if self.type_list_attr in attr else []
        return [attr[self.type_attr].type if self.type_attr in attr else self.type] * self.length(node)


class OpSignature(NamedTuple):
    outputs: tuple[Output, ...]
    is_stateful: bool

    @classmethod
    def from_op_def(cls, op: Message) -> OpSignature:
        defaults = {attr.name: attr.default_value for attr in op.attr}
        outputs = [
            Output(
                text(arg.name),
                defaults[arg.type_attr].type if arg.type_attr in defaults else arg.type,
                arg.type_attr,
                arg.number_attr,
                defaults[arg.number_attr].i if arg.number_attr in defaults else 0,
                arg.type_list_attr,
            )
            for arg in op.output_arg
        ]
        return cls(tuple(outputs), op.is_stateful)

    @classmethod
    def from_row(cls, row: str) -> OpSignature:
        state, *words = row.split()
        outputs = [
            Output(name, int(code), type_attr, number_attr, int(number), list_attr)
            for name, code, type_attr, number_attr, number, list_attr in (word.split(",") for word in words)
        ]
        return cls(tuple(outputs), state == "stateful")

    @property
    def fixed_count(self) -> int | None:
        """The number of outputs, where no attribute changes it."""
        varies = any(output.number_attr or output.type_list_attr for output in self.outputs)
        return None if varies else len(self.outputs)

    def output_count(self, node: Message) -> int:
        return sum(output.length(node) for output in self.outputs)

    def indices_of(self, argument: str, node: Message) -> range:
        """Where the values of the output argument with that name are among the node's outputs."""
        offset = 0
        for output in self.outputs:
            if output.name == argument:
                return range(offset, offset + output.length(node))
            offset += output.length(node)
        return range(0)


class OpSignatures(dict[str, OpSignature | None]):
    """By op name; None for an unknown op. A file's own definitions come before the table's."""

    def __init__(self, op_defs: Iterable[Message]) -> None:
        self._defined = {text(op.name): op for op in op_defs}

    def __missing__(self, op: str) -> OpSignature | None:
        self[op] = OpSignature.from_op_def(self._defined[op]) if op in self._defined else _from_table(op)
        return self[op]


def _from_table(op: str) -> OpSignature | None:
    row = _table().get(op)
    return None if row is None else OpSignature.from_row(row)


@cache
def _table() -> dict[str, str]:
    lines = packaged_bytes("op_signatures.tsv").decode().splitlines()
    return dict(line.split("\t") for line in lines)
