"""The ops that onnxruntime has beyond the standard's, some of them in the default domain.

Each line of `runtime_ops.tsv` has a domain, an op, its first opset, its inputs and its outputs. Each of those
is a type variable, `=` and the codes of the types that it may be, with `?` if it is optional and `*`
if it repeats.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import NamedTuple


class RuntimeOp(NamedTuple):
    since: int
    inputs: list[str]
    outputs: list[str]


def runtime_op(domain: str, op: str, opset: int) -> RuntimeOp | None:
    return max((each for each in _table().get((domain, op), ()) if each.since <= opset), default=None)


@cache
def _table() -> dict[tuple[str, str], list[RuntimeOp]]:
    table: dict[tuple[str, str], list[RuntimeOp]] = {}
    for line in (files(__package__) / "runtime_ops.tsv").read_text("ascii").splitlines():
        domain, op, since, inputs, outputs = line.split("\t")
        table.setdefault((domain, op), []).append(RuntimeOp(int(since), inputs.split(), outputs.split()))
    return table
