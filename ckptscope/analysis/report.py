"""What reports share: the verdict, and the way to plain dicts, lists, strings and numbers."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from ckptscope.escaping import text_of
from ckptscope.model import Tensor


class Verdict(StrEnum):
    PASS = "pass"
    """All that the answer rests on was read, understood and exercised, and nothing is wrong."""
    FAIL = "fail"
    """One finding is enough, whatever else went unchecked."""
    UNKNOWN = "unknown"
    """Nothing wrong was found, but not all could be checked."""


class NotChecked(NamedTuple):
    name: str
    reason: str


class Judged(ABC):
    """A report that ends in a verdict."""

    not_checked: Sequence[NotChecked]

    @property
    @abstractmethod
    def has_fault(self) -> bool: ...

    @property
    def verdict(self) -> Verdict:
        return Verdict.FAIL if self.has_fault else Verdict.UNKNOWN if self.not_checked else Verdict.PASS

    @property
    def passes(self) -> bool:
        return self.verdict is Verdict.PASS

    def verdict_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "not_checked": [each._asdict() for each in self.not_checked]}


def simplified(value: Any) -> Any:
    """One step towards plain data, for a value that JSON has no form for."""
    if isinstance(value, bytes):
        return text_of(value)
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "json"):
        return value.json()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def plain_data(result: Any, *, spell_non_finite: bool = False) -> Any:
    def convert(value: Any) -> Any:
        if spell_non_finite and isinstance(value, float) and not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if isinstance(value, str):
            return str(value)  # Not a member of an enumeration.
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            return {str(key) if isinstance(key, str) else key: convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        return convert(simplified(value))

    return convert(result)


def tensor_json(tensor: Tensor) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": tensor.shape}
