"""Feeds as people type and save them."""

from __future__ import annotations

import json
import re
from typing import Any

from ckptscope.errors import UsageError
from ckptscope.model import Kind, ValueType
from ckptscope.readers.numpy_files import read_arrays
from ckptscope.runtime.arrays import HostArray
from ckptscope.sources import location_of

_SPELLINGS = {"true": "true", "false": "false", "nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_WORD_OR_NUMBER = re.compile(r"(?i)\b(?:true|false|nan|inf|infinity)\b|\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


def parse_feed(name: str, text: str, declared: ValueType) -> Any:
    """A number, a JSON list, a `.npy` file or, for a string tensor, any text."""
    trimmed = text.strip(" \t\r\n\ufeff\xa0")
    if trimmed.lower().endswith(".npy"):
        (values,) = read_arrays(location_of(trimmed), "npy").values()
        return values
    is_text = declared.dtype is not None and declared.dtype.kind is Kind.STRING
    if is_text and not trimmed.startswith(("[", '"')):
        return text
    try:
        return json.loads(trimmed if '"' in trimmed else _WORD_OR_NUMBER.sub(_as_json, trimmed))
    except (ValueError, RecursionError):
        example = '["a", "b"]' if is_text else "[1, 2.5]"
        raise UsageError(
            f"the feed for {name!r} is not a number, a JSON list or a .npy file: {text[:60]!r}",
            hint=f"Write a list in brackets with commas, such as '{example}', and decimals with a point.",
        ) from None


def _as_json(match: re.Match[str]) -> str:
    """Python's and numpy's spellings, such as `True`, `.5` and `1.`, as JSON's."""
    word = match[0].lower().lstrip("+")
    if word in _SPELLINGS or word.isdecimal():
        return _SPELLINGS.get(word, word)
    return repr(float(word)).replace("inf", "Infinity")


def load_arrays(path: str) -> dict[str, HostArray]:
    """The arrays of an `.npz` file, by name."""
    return read_arrays(location_of(path), "npz")
