"""One tensor as a .npy, .csv or .txt file: streamed, at full precision, and never as a pickle."""

import os
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from ckptscope.errors import UnsupportedError, UsageError
from ckptscope.limits import MAX_EXPANDED_NBYTES
from ckptscope.model import Kind, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress
from ckptscope.writers.atomic import Inputs, atomic_file
from ckptscope.writers.payload import reporting

_FORMULA_STARTS = ("=", "+", "-", "@")


def save_tensor(
    tensor: Tensor,
    path: str,
    *,
    force: bool = False,
    inputs: Inputs = (),
    on_progress: OnProgress | None = None,
) -> list[str]:
    """Save in the format that the suffix names. Returns notes on how the file differs from the tensor."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".npy", ".csv", ".txt"):
        raise UsageError(
            "a tensor is saved as .npy, .csv or .txt",
            where=path,
            hint="End the name with one of these. `ckptscope export` writes other formats.",
        )
    tensor.check_readable()
    blocks = reporting(Tensor.blocks, [tensor], on_progress)(tensor)
    with atomic_file(path, force=force, inputs=inputs) as file:
        if suffix == ".npy":
            return write_npy(file, tensor, blocks)
        return _write_text(file, tensor, blocks, is_csv=suffix == ".csv")


def portable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` if numpy itself has it, else one of numpy's that holds all its values."""
    if dtype.type.__module__ == "numpy":
        return dtype
    return np.dtype("float32" if "float" in dtype.name else "uint8" if "uint" in dtype.name else "int8")


def write_npy(file: BinaryIO, tensor: Tensor, blocks: Iterable[Values]) -> list[str]:
    stored = tensor.dtype.to_numpy()
    if tensor.dtype.kind is Kind.STRING:
        dtype = _padded_dtype(tensor)
        notes = [f"the strings are saved as numpy's fixed-width bytes, S{dtype.itemsize}"]
    else:
        dtype = portable_dtype(stored)
        notes = [f".npy has no {tensor.dtype}, so it is saved as {dtype}, with no loss"] * (dtype != stored)
    header = {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(block.astype(dtype, copy=False).tobytes())
    return notes


def _padded_dtype(tensor: Tensor) -> np.dtype[Any]:
    strings = tensor.numpy().reshape(-1).tolist()
    width = max(1, max(map(len, strings), default=0))
    if any(string.endswith(b"\0") for string in strings):
        fault = ".npy would drop the zero bytes that end some of its strings"
    elif width * len(strings) > MAX_EXPANDED_NBYTES:
        fault = f".npy would pad each of its {len(strings):,} strings to {width:,} bytes"
    else:
        return np.dtype(f"S{width}")
    raise UnsupportedError(fault, where=f"tensor {tensor.name!r}", hint="Save it as .txt or .csv.")


def _write_text(file: BinaryIO, tensor: Tensor, blocks: Iterable[Values], *, is_csv: bool) -> list[str]:
    """A line for each run along the last axis. A vector is a column, and so are strings in .txt."""
    is_strings = tensor.dtype.kind is Kind.STRING
    width = tensor.shape[-1] if tensor.ndim > 1 and (is_csv or not is_strings) else 1
    done = formulas = 0
    for block in blocks:
        cells = list(map(_escaped, block)) if is_strings else _formatted(block)
        if is_strings and is_csv:
            formulas += sum(cell.startswith(_FORMULA_STARTS) for cell in cells)
            cells = list(map(_quoted, cells))
        ends = ["," if is_csv else " "] * len(cells)
        last = range(width - 1 - done % width, len(cells), width)
        ends[last.start :: width] = ["\n"] * len(last)
        file.write("".join(map(str.__add__, cells, ends)).encode())
        done += len(cells)
    notes = []
    if tensor.ndim > 2 and tensor.size:
        notes.append(f"the shape {list(tensor.shape)} is saved as {tensor.size // width:,} rows of {width:,}")
    if formulas:
        notes.append("strings that a spreadsheet would run as formulas are led by an apostrophe")
    return notes


def _formatted(block: Values) -> list[str]:
    """The fewest digits that read back as the same value."""
    if block.dtype.kind == "b":
        block = block.view(np.uint8)
    if block.dtype.kind in "iu" or block.dtype == np.float64:
        return list(map(repr, block.tolist()))
    return list(map(str, block.astype(portable_dtype(block.dtype), copy=False)))


def _escaped(string: bytes) -> str:
    text = string.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def _quoted(cell: str) -> str:
    guard = "'" if cell.startswith(_FORMULA_STARTS) else ""
    return '"' + guard + cell.replace('"', '""') + '"'
