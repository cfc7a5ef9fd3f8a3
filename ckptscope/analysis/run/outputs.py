"""A run's results as tensors, which every view and writer takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.run.request import Fetch
from ckptscope.analysis.stats.describe import Stats, stats
from ckptscope.analysis.values.selection import select_part
from ckptscope.escaping import text_of
from ckptscope.model import Quantization, Tensor, ValueType
from ckptscope.runtime.declared import has_scales_by_axis, real_values
from ckptscope.runtime.session import Iterations


class Ranked(NamedTuple):
    position: int
    label: str | None
    value: float

    def json(self) -> dict[str, Any]:
        return {"index": self.position, "label": self.label, "value": self.value}


@dataclass(frozen=True)
class Output:
    tensor: Tensor
    """Under the name that was asked for."""
    source: str
    """The full name of the graph's value."""
    stats: Stats
    note: str = ""
    """How a result that is no plain array was made into one."""
    quantization: Quantization | None = None
    real: Output | None = None
    """What it stands for, if it is quantized."""
    top: list[list[Ranked]] | None = None
    """For each row, its largest values."""
    is_indexed: bool = False
    """Whether it is a part of the value, so that its positions are not the value's."""


def outputs_of(fetch: Fetch, value: Any, declared: ValueType | None = None) -> Iterator[Output]:
    """One output, or one for each item of a list whose shapes differ; none for an empty list or optional."""
    for name, array, note in _arrays(fetch.label, value):
        tensor = Tensor.from_array(name, array)
        for index in fetch.indices:
            tensor = select_part(tensor, index, name).tensor
        output = Output(tensor, fetch.tensor, stats(tensor), note, is_indexed=bool(fetch.indices))
        if declared is not None and declared.is_quantized and not (note and has_scales_by_axis(declared)):
            real = next(outputs_of(replace(fetch, label=name), real_values(array, declared)))
            output = replace(output, quantization=declared.quantization, real=real)
        yield output


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any, str]]:
    if isinstance(value, dict):
        keys = ", ".join(text_of(key) if isinstance(key, bytes) else str(key) for key in value)
        yield name, np.array(list(value.values())), f"the last axis is a map's keys: {keys}"
    elif isinstance(value, list):
        items = [item for number, part in enumerate(value) for item in _arrays(f"{name}/{number}", part)]
        if (
            len(items) == len(value)
            and len({(array.shape, array.dtype, note) for _, array, note in items}) == 1
        ):
            first_axis = "the loop's iterations" if isinstance(value, Iterations) else "the sequence's items"
            note = "; ".join(filter(None, [f"the first axis is {first_axis}", items[0][2]]))
            yield name, np.stack([array for _, array, _ in items]), note
        else:
            yield from items
    elif value is not None:
        yield name, value, ""
