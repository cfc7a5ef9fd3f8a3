"""The tensor that a file is for, and what the file became."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ckptscope.analysis.run.input_uses import InputUses
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.errors import CkptscopeError, UsageError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.model import Kind, Model, ValueType
from ckptscope.model.names import plain_name
from ckptscope.readers.common.text import read_text
from ckptscope.runtime.dry_run import dry_session
from ckptscope.runtime.feeds import describe_type
from ckptscope.runtime.session import prepare
from ckptscope.sources import location_of

Sizes = tuple[int | None, ...]


class Sample(NamedTuple):
    value: Any
    how: str = ""
    """What was done to the file."""
    has_batch_axis: bool = True


@dataclass(frozen=True)
class Target:
    model: Model
    name: str
    """In full."""
    type: ValueType

    @cached_property
    def uses(self) -> InputUses:
        return InputUses(self.model, self.name)

    @cached_property
    def sizes(self) -> Sizes | None:
        """As declared, with those that the first layer fixes."""
        stated, needed = self.type.shape, self._computed_shape() or self.uses.needed_shape()
        if stated is None:
            return needed
        needed = needed if needed and len(needed) == len(stated) else (None,) * len(stated)
        return tuple(dim if isinstance(dim, int) else n for dim, n in zip(stated, needed, strict=True))

    def _computed_shape(self) -> Sizes | None:
        """Of a tensor inside the graph, if the inputs before it leave no size open but the batch's."""
        if self.name in self.model.require_graph().inputs or None not in (self.type.shape or (None,)):
            return None
        with suppress(CkptscopeError):
            session = dry_session(self.model)
            missing = prepare(session, [self.name]).findings.missing_feeds
            if all(each.type.shape and all(type(n) is int for n in each.type.shape[1:]) for each in missing):

                def attempt(inputs: list[RandomInput]) -> Any:
                    return session.run(self.name, {each.name: each.value for each in inputs})

                found = with_random_inputs(self.model, missing, attempt, given={}, dims={}, seed=0)
                return (
                    (None, *found.shape[1:])
                    if getattr(found, "ndim", 0) > 3
                    else getattr(found, "shape", None)
                )
        return None

    @property
    def is_text(self) -> bool:
        return self.type.dtype is not None and self.type.dtype.kind is Kind.STRING

    @property
    def takes_integers(self) -> bool:
        is_integer = self.type.dtype is not None and self.type.dtype.kind in (Kind.INT, Kind.UINT)
        return is_integer and not self.type.is_quantized

    @property
    def label(self) -> str:
        """What its author called it."""
        inputs = (pair for each in self.model.signatures.values() for pair in each.inputs.items())
        plain = plain_name(self.name).removeprefix("serving_default_")
        return next((key for key, name in inputs if name == self.name), plain)

    def misfit(self, path: str, what: str, hint: str) -> UsageError:
        stated = describe_type(ValueType(self.type.dtype, self.sizes))
        return UsageError(f"{what}, which does not fit {self.name!r}, {stated}", where=path, hint=hint)


def file_bytes(path: str) -> bytes:
    with closing(location_of(path).open()) as source:
        check_limit("the size of a file to feed", source.size, MAX_HEADER_NBYTES, where=path)
        return source.span(0, source.size, "contents").read()


def file_text(path: str) -> str:
    with closing(location_of(path).open()) as source:
        return read_text(source)
