"""The rows of a CSV file, or the lists of a JSON file, for one input or several."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ckptscope.analysis.run.feed_values import nested_shape
from ckptscope.analysis.run.samples.csv_files import Table, column_key, read_table
from ckptscope.analysis.run.samples.target import Sample, Target, file_text
from ckptscope.errors import CorruptFileError, UsageError, quote_names
from ckptscope.model import Kind
from ckptscope.model.graph import shapes_agree
from ckptscope.runtime.arrays import HostArray

_SERVING_KEYS = ("instances", "inputs")
"""Under which TensorFlow Serving's requests have their values."""


def csv_samples(path: str, targets: Sequence[Target]) -> dict[str, Sample]:
    """One input takes the whole table, unless a column has its name. Several take the columns of theirs."""
    table = read_table(path, [target.label for target in targets])
    keys = [column_key(name) for name in table.header or ()]
    columns = {t.name: [at for at, key in enumerate(keys) if key == column_key(t.label)] for t in targets}
    if len(targets) == 1 and not (columns[targets[0].name] and _is_one_value(targets[0])):
        (target,) = targets
        order = f"the columns {quote_names(table.header, 6)} in that order" if table.header else ""
        return {target.name: _sample(table, range(table.width), target, order)}
    if lacking := [target.label for target in targets if len(columns[target.name]) != 1]:
        found = f"It has {quote_names(table.header, 12)}." if table.header else "It has no header."
        message = f"has no column, or more than one, for {quote_names(lacking, 12)}"
        raise UsageError(message, where=path, hint=f"{found} Name a column after each input.")
    return {t.name: _sample(table, columns[t.name], t, f"the column {t.label}") for t in targets}


def _is_one_value(target: Target) -> bool:
    return all(size in (None, 1) for size in (target.sizes or ())[1:])


def _values(table: Table, columns: Sequence[int], target: Target) -> HostArray:
    if target.is_text:
        return np.array(table.texts(columns), object)
    numbers, dtype = table.numbers(columns), target.type.dtype
    # A spreadsheet writes 1.0 as 1, which a quantized input must not take for a stored integer.
    if target.type.is_quantized or (dtype and dtype.kind is Kind.FLOAT):
        return np.array(numbers, np.float64)
    values = np.array(numbers)
    may_be_rounded = target.takes_integers and values.dtype.kind == "f" and (abs(values) >= 2**53).any()
    return np.array(numbers, object) if may_be_rounded else values


def _sample(table: Table, columns: Sequence[int], target: Target, how: str) -> Sample:
    values, how = _values(table, columns, target), "; ".join(filter(None, (how, *table.notes)))
    (rows, width), sizes = values.shape, target.sizes
    if sizes is None:
        return Sample(values[:, 0] if width == 1 else values, how)
    inner = [size or -1 for size in sizes[1:]]
    options: list[tuple[HostArray, bool]] = [(values, True), (values[None], True)]
    if values.size == 1:
        options.append((values.reshape(()), False))
    if width == 1 or rows == 1:
        options.append((values.reshape(-1), width == 1))
    if inner and -1 not in inner and math.prod(inner) == width:
        options.append((values.reshape(rows, *inner), True))
    for option, has_batch in options:
        is_repeated = has_batch and len(option) == 1 and sizes
        if shapes_agree(option.shape, (1, *sizes[1:]) if is_repeated else sizes):
            return Sample(option, how, has_batch)
    needed = math.prod(inner) if -1 not in inner else width
    if needed != width:
        hint = f"Each row needs {needed:,} value{'s' * (needed != 1)}."
        if needed < width:
            hint += " Leave out ids and labels."
            hint += " Put a number with a decimal comma in quotes." * (table.delimiter == ",")
    elif sizes and sizes[0] and sizes[0] != rows:
        hint = f"It takes {sizes[0]:,} rows, or one." if sizes[0] > 1 else "It takes one row."
    else:
        hint = "Save the values in that shape, as .npy or as nested lists in .json."
    raise target.misfit(table.path, f"holds a table of shape {[rows, width]}", hint)


def json_samples(path: str, targets: Sequence[Target]) -> dict[str, Sample]:
    """Nested lists for one input, or an object, or a list of them, with a key for each."""
    found = read_json(path)
    labels = {target.label for target in targets}
    if isinstance(found, dict) and labels.isdisjoint(found):
        found = next((found[key] for key in _SERVING_KEYS if key in found), found)
    if isinstance(found, list) and found and all(isinstance(each, dict) for each in found):
        found = {key: [each[key] for each in found] for key in labels if all(key in each for each in found)}
    if len(targets) == 1 and not isinstance(found, dict):
        found = {targets[0].label: found}
    if lacking := [t.label for t in targets if not isinstance(found, dict) or t.label not in found]:
        hint = "Write nested lists for one input, or an object with a key for each."
        raise UsageError(f"has no values for {quote_names(lacking)}", where=path, hint=hint)
    return {target.name: array_sample(found[target.label], target) for target in targets}


def array_sample(value: Any, target: Target) -> Sample:
    """One that lacks only the batch's axis gets it."""
    shape, sizes = nested_shape(value), target.type.shape
    if not sizes:
        return Sample(value, "", False)
    if target.type.container or len(shape) != len(sizes) - 1:
        return Sample(value, "", shape[:1] == (1,) and shapes_agree(shape[1:], sizes[1:]))
    if shapes_agree(shape, sizes[1:]):
        return Sample(value[None] if isinstance(value, np.ndarray) else [value], "as a batch of one")
    is_column = len(sizes) == 2 and sizes[1] == 1 and isinstance(value, list)
    return Sample([[each] for each in value], "as a column") if is_column else Sample(value, "", False)


def read_json(path: str) -> Any:
    try:
        return json.loads(file_text(path))
    except (ValueError, RecursionError) as error:
        hint = "JSON has double quotes, decimal points, and no comments or commas at the end of a list."
        raise CorruptFileError(f"is not JSON: {error}", where=path, hint=hint) from None
