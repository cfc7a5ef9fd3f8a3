"""The numbers of TFLite's schema, from the table that `scripts/tabulate_tflite_schema.py` writes."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES, opaque


class Option(NamedTuple):
    name: str
    slot: int
    code: str
    """As in `struct`, with `*` before it for a vector; or `text`."""
    default: Any
    enum: str | None


@cache
def _table() -> dict[str, list[Any]]:
    table: dict[str, list[Any]] = json.loads(files(__package__).joinpath("schema.json").read_bytes())
    return table


def member(enum: str, number: int) -> str | None:
    names = _table()[enum]
    return names[number] or None if 0 <= number < len(names) else None


def tensor_type(number: int) -> DType:
    name = (member("TensorType", number) or f"tflite_type_{number}").lower()
    return DTYPES.get(name) or opaque(name)


@cache
def options_of(union: str, number: int) -> list[Option]:
    return [Option(*each) for each in _table().get(f"{union} {number}", ())]
