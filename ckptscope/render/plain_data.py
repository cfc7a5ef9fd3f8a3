"""Results as nothing but dicts, lists, strings and numbers."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ckptscope.render.layout.text import text_of


def simplified(value: Any) -> Any:
    """One step towards plain data, for a value that JSON has no form for."""
    if isinstance(value, bytes):
        return text_of(value)
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def plain_data(result: Any, *, spell_non_finite: bool = False) -> Any:
    def convert(value: Any) -> Any:
        if spell_non_finite and isinstance(value, float) and not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        return convert(simplified(value))

    return convert(result)
