"""Each node's output shapes and multiply-adds, from a run that reads no weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.errors import CkptscopeError, UnknownNameError
from ckptscope.model import Model
from ckptscope.runtime.arrays import Value, is_array
from ckptscope.runtime.dry_run import DryBackend, dry_session
from ckptscope.runtime.observer import NodeEvent
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import prepare


class Size(NamedTuple):
    shape: tuple[int, ...]
    nbytes: int


@dataclass
class Measures:
    """By full names."""

    inputs: Sequence[MissingFeed]
    sizes: dict[str, Size] = field(default_factory=dict)
    macs: Counter[str] = field(default_factory=Counter)
    """Of each node that ran, without those of its bodies."""
    failure: CkptscopeError | None = None

    def note(self, name: str, value: Value) -> None:
        if is_array(value):
            self.sizes[name] = Size(value.shape, value.size * value.itemsize)


def measure(model: Model, outputs: Sequence[str], dims: Mapping[str, int]) -> Measures:
    """If the run fails, what was learnt until then."""
    backend = DryBackend()
    session = dry_session(model, backend)
    missing = prepare(session, outputs).findings.missing_feeds
    attempts: list[Measures] = []

    def attempt(inputs: list[RandomInput]) -> Measures:
        def observe(event: NodeEvent) -> None:
            found.macs[event.name] += backend.take_macs()
            for name, value in zip(event.node.outputs, event.outputs, strict=False):
                found.note(event.prefix + name, value)

        attempts.append(found := Measures(missing))
        backend.take_macs()
        for each in inputs:
            found.note(each.name, each.value)
        session.run(outputs, {each.name: each.value for each in inputs}, observer=observe)
        return found

    try:
        return with_random_inputs(model, missing, attempt, given={}, dims=dims, seed=0)
    except UnknownNameError:
        raise
    except CkptscopeError as error:
        partial = attempts[0] if attempts else Measures(missing)
        partial.failure = error
        return partial
