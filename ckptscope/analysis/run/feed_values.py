"""Feeds as people type and save them."""

from __future__ import annotations

import json
import os
import re
import zipfile
import zlib
from typing import Any

import numpy as np

from ckptscope.errors import AccessError, CorruptFileError, NotFoundError, UsageError
from ckptscope.model import Kind, ValueType
from ckptscope.runtime.arrays import HostArray

_SPELLINGS = {"true": "true", "false": "false", "nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_WORD_OR_NUMBER = re.compile(r"(?i)\b(?:true|false|nan|inf|infinity)\b|\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


def parse_feed(name: str, text: str, declared: ValueType) -> Any:
    """A number, a JSON list, a `.npy` file or, for a string tensor, any text."""
    trimmed = text.strip(" \t\r\n\ufeff\xa0")
    if trimmed.lower().endswith(".npy"):
        return _load(trimmed, ".npy")
    is_text = declared.dtype is not None and declared.dtype.kind is Kind.STRING
    if is_text and not trimmed.startswith(("[", '"')):
        return os.fsencode(text)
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
    return dict(_load(path, ".npz"))


def _load(path: str, suffix: str) -> Any:
    hint = f"Save it with numpy.{'save' if suffix == '.npy' else 'savez'}, with no Python objects in it."
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if not file.read(6).startswith(b"\x93NUMPY" if suffix == ".npy" else b"PK"):
                raise CorruptFileError(f"is not an {suffix} file", where=path, hint=hint)
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return loaded if suffix == ".npy" else {name: np.asarray(loaded[name]) for name in loaded.files}
    except FileNotFoundError:
        raise NotFoundError("no such file", where=path, hint="Check the path.") from None
    except OSError as error:
        raise AccessError(f"cannot be read: {error.strerror or error}", where=path) from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise CorruptFileError(f"cannot be read as {suffix}: {error}", where=path, hint=hint) from error
