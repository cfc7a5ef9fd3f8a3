"""Feeds as people type and save them."""

from __future__ import annotations

import json
import os
import re
from typing import Any, Literal

from ckptscope.errors import NotFoundError, UsageError
from ckptscope.model import Kind, ValueType
from ckptscope.readers.array_files import read_array
from ckptscope.readers.numpy_files import read_arrays
from ckptscope.runtime.arrays import HostArray
from ckptscope.sources import location_of

FILE_KINDS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"), "picture"),
    ".wav": "sound",
    ".csv": "table",
    ".tsv": "table",
    ".json": "json",
    ".npy": "array",
    ".pb": "array",
}
_PADDING = " \t\r\n\ufeff\xa0"
_SPELLINGS = {"true": "true", "false": "false", "nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_REPR = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*(?:dtype=[\w.]+|shape=\([\d, ]*\)))*\)", re.DOTALL)
_GAP = re.compile(r"(?<=[\w.\]])\s++(?=[-+\w.[])")
_WORD_OR_NUMBER = re.compile(r"(?i)\b(?:true|false|nan|inf|infinity)\b|\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


def parse_feed(name: str, text: str, declared: ValueType) -> Any:
    """A number, a list as JSON or numpy writes it or, for a string tensor, any text."""
    trimmed = text.strip(_PADDING)
    is_text = declared.dtype is not None and declared.dtype.kind is Kind.STRING
    if is_text and not trimmed.startswith(("[", '"')):
        return text
    trimmed = wrapped[1] if (wrapped := _REPR.fullmatch(trimmed)) else trimmed
    if not is_text and trimmed.startswith("[") and ("..." in trimmed or "…" in trimmed):
        hint = "Save the array with numpy.save, and feed the .npy file."
        raise UsageError(
            f"the feed for {name!r} has `...`, where values were left out in printing", hint=hint
        )
    try:
        return json.loads(trimmed if '"' in trimmed else _WORD_OR_NUMBER.sub(_as_json, _with_commas(trimmed)))
    except (ValueError, RecursionError):
        example = '["a", "b"]' if is_text else "[1, 2.5]"
        raise UsageError(
            f"the feed for {name!r} is not a number, a JSON list or a file that can be fed: {text[:60]!r}",
            hint=f"Write a list in brackets, such as '{example}', and decimals with a point."
            f" Files are {', '.join(FILE_KINDS)}.",
        ) from None


def _with_commas(text: str) -> str:
    """A list as numpy prints it. Beside commas, a space is left: `[1,5 2,5]` may have decimal commas."""
    return text if "," in text or not text.startswith("[") else _GAP.sub(",", text)


def _as_json(match: re.Match[str]) -> str:
    """Python's and numpy's spellings, such as `True`, `.5` and `1.`, as JSON's."""
    word = match[0].lower().lstrip("+")
    if word in _SPELLINGS or word.isdecimal():
        return _SPELLINGS.get(word, word)
    return repr(float(word)).replace("inf", "Infinity")


def nested_shape(value: Any) -> tuple[int, ...]:
    """Of an array, or of nested lists by their first items. The run refuses lists that are ragged."""
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return (*shape, *getattr(value, "shape", ()))


def file_kind(text: str) -> str | None:
    """By the suffix, what kind of file a feed names."""
    return FILE_KINDS.get(os.path.splitext(text.strip(_PADDING))[1].lower())


def load_tensor(path: str) -> HostArray:
    """That of an `.npy` file, or of ONNX's `.pb`."""
    return read_array(location_of(path.strip(_PADDING))).numpy()


class Numbered(str):
    """The name of an array that is for the input or output at a position, if no tensor has that name."""

    position = 0


def load_arrays(path: str, stem: Literal["input", "output"] = "input") -> dict[str, HostArray]:
    """By name, the arrays of an `.npz` file, those of a folder of ONNX's test data, or a single output."""
    location = location_of(path)
    if stem == "output" and file_kind(path) == "array":
        return {Numbered(): load_tensor(path)}
    if location.name.lower().endswith(".npz") or not location.is_dir():
        return read_arrays(location, "npz")
    found = {}
    for file in location.children() or ():
        if number := re.fullmatch(stem + r"_([0-9]{1,6})\.pb", file.name):
            tensor = read_array(file)
            name = Numbered(tensor.name if tensor.name and tensor.name not in found else file.name)
            name.position = int(number[1])
            found[name] = tensor.numpy()
    if not found:
        raise NotFoundError(
            f"has no {stem}_0.pb", where=path, hint="Name a test_data_set folder, or an .npz file."
        )
    return {name: found[name] for name in sorted(found, key=lambda name: name.position)}
