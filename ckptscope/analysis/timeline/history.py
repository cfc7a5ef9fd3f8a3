"""What is known of a training run, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptscope.analysis.stats.describe import Stats
from ckptscope.model import Problem, Role

Series = Sequence[tuple[int, float]]
"""Steps, ascending, each with its value."""


class Point(NamedTuple):
    """One tensor at one checkpoint. The figures cover its finite values."""

    step: int
    l2: float | None
    """None where no value is finite; so is `max_abs`."""
    max_abs: float | None
    nan: int
    inf: int
    change: float | None = None
    """The L2 norm of the difference from the checkpoint before. None where the two cannot be compared,
    and NaN or Inf where a value became or ceased to be one."""
    relative_change: float | None = None
    """`change` over the norm at the checkpoint before."""
    is_same: bool = False
    """Whether every value is what it was at the checkpoint before."""


@dataclass(frozen=True, slots=True)
class Track:
    """One tensor across the checkpoints that hold it."""

    name: str
    """What to call it, which is its variable's name where the stored name says little."""
    role: Role
    size: int
    points: Sequence[Point]

    @property
    def is_unchanged(self) -> bool:
        """One that is NaN throughout is not called so: it is past changing."""
        later = self.points[1:]
        return bool(later) and all(point.is_same and not point.nan for point in later)


@dataclass(frozen=True, slots=True)
class Fetched:
    """A tensor of the graph, computed at one checkpoint."""

    step: int
    stats: Stats


class NonFinite(NamedTuple):
    """Where NaN or Inf first shows."""

    step: int
    names: tuple[str, ...]
    """Stored names of tensors, or tags."""
    has_nan: bool
    last_finite_step: int | None


class BlowUp(NamedTuple):
    """A tensor whose largest magnitude grew out of all proportion while it was still finite."""

    tensor: str
    before: Point
    """The last point at which it was ordinary."""
    onset: Point
    last: Point


class Spike(NamedTuple):
    """A loss or a gradient norm that leapt far above its level."""

    tag: str
    step: int
    level: float
    peak: float
    step_before: int
    healed_at: int | None
    """When it was back at its level."""


class Trouble(NamedTuple):
    """The first sign of lasting harm, in the weights or in the logs."""

    step: int
    last_good: int | None
    """None where no checkpoint is earlier."""


@dataclass(frozen=True, slots=True)
class Timeline:
    folder: str
    checkpoints: Mapping[int, str]
    """By step, ascending: what to open each by. A run that is followed keeps those that were deleted."""
    scalars: Mapping[str, Series]
    tensors: Mapping[str, Track]
    """By stored name, in natural order. Strings are left out."""
    first_non_finite: NonFinite | None
    first_non_finite_scalar: NonFinite | None
    blow_ups: Sequence[BlowUp]
    """Before any NaN or Inf; the earliest first, and of those the largest."""
    spikes: Sequence[Spike]
    trouble: Trouble | None
    unchanged: Sequence[str]
    problems: Sequence[Problem]
    """Files that were left out, in whole or in part. Those that are warnings may only be unfinished."""
    fetched: Mapping[str, Sequence[Fetched]] | None = None
    """By the names that were asked for."""
    first_non_finite_fetch: NonFinite | None = None

    @property
    def steps(self) -> list[int]:
        return list(self.checkpoints)

    def json(self) -> dict[str, Any]:
        first, logged = self.first_non_finite, self.first_non_finite_scalar
        return {
            "folder": self.folder,
            "steps": self.steps,
            "scalars": self.scalars,
            "tensors": {
                name: [point._asdict() for point in track.points] for name, track in self.tensors.items()
            },
            "first_non_finite": first
            and {"step": first.step, "tensors": first.names, "last_finite_step": first.last_finite_step},
            "first_non_finite_scalar": logged and {"step": logged.step, "tags": logged.names},
            "blow_ups": [
                {"tensor": each.tensor, "step": each.onset.step, "max_abs": each.last.max_abs}
                for each in self.blow_ups
            ],
            "spikes": [
                {"tag": e.tag, "step": e.step, "level": e.level, "peak": e.peak, "healed_at": e.healed_at}
                for e in self.spikes
            ],
            "went_wrong_at": self.trouble and self.trouble.step,
            "last_good": self.trouble and self.trouble.last_good,
            "unchanged": self.unchanged,
            "problems": self.problems,
            **({} if self.fetched is None else {"fetched": self.fetched}),
        }
