"""Refusing the Python API's wrong arguments, by their keywords, before they fail deep inside."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from ckptscope.errors import UsageError


def _are_names(value: Any) -> bool:
    """An iterator is taken on trust, as the test would use it up."""
    is_listed = isinstance(value, Iterable) and not isinstance(value, Mapping)
    return is_listed and (iter(value) is value or all(isinstance(item, str) for item in value))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and "\0" not in os.fsdecode(value)


def _is_flag(value: Any) -> bool:
    """A string such as "no" would count as true."""
    return not getattr(value, "ndim", 0) and value in (True, False)


def _is_count(least: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _by_name(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, Mapping) and _are_names([*value]) and all(map(fits, value.values()))
    )


_KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("match exclude rename fetch fetches input output text keep", "a name or a list of names", _are_names),
    ("folder file destination tokenizer data", "a path", _is_path),
    ("force dry_run drop_optimizer variable_names external_data dequantize", "True or False", _is_flag),
    ("faithful follow_links random_inputs init keep_weights layers", "True or False", _is_flag),
    (
        "scheduler dtype format signature device key scope name preprocess simulate",
        "a string",
        lambda v: isinstance(v, str),
    ),
    ("jobs max_iterations device_memory", "a whole number, 1 or more", _is_count(1)),
    (
        "shard_size",
        "a size such as '5GB'",
        lambda v: isinstance(v, str) or _is_count(1)(v),
    ),
    ("seed", "a whole number, 0 or more", _is_count(0)),
    ("rtol atol min_sqnr min_top1", "a number", lambda value: isinstance(value, Real)),
    ("pair", "'name' or 'auto'", lambda value: isinstance(value, str) and value in ("name", "auto")),
    ("feed feeds", "a mapping from names to values", _by_name(lambda value: True)),
    ("dim", "a mapping from names to sizes", _by_name(_is_count(0))),
    ("type", "a mapping from names to types, such as 'float32[?]'", _by_name(lambda v: isinstance(v, str))),
]
_BY_KEYWORD = {keyword: (what, fits) for keywords, what, fits in _KINDS for keyword in keywords.split()}


def check_arguments(required: Mapping[str, Any] | None = None, **optional: Any) -> None:
    """An optional one may be None."""
    given = {**{key: value for key, value in optional.items() if value is not None}, **(required or {})}
    for keyword, value in given.items():
        what, fits = _BY_KEYWORD[keyword]
        if not fits(value):
            raise UsageError(f"{keyword} must be {what}, not {reprlib.repr(value)}")
