"""How near one model's values are to another's, over many samples."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.diff.run.output_values import Summary, are_ids, without_mask
from ckptscope.errors import UsageError
from ckptscope.runtime.arrays import HostArray

POOR_SQNR, GOOD_SQNR = 10.0, 20.0
"""With no bound given, a quantized model fails below the first, and passes from the second on."""


def energy(values: HostArray) -> float:
    flat = values.reshape(-1)
    total = float(flat @ flat)
    return total if math.isfinite(total) else float(np.square(flat, dtype=np.float64).sum())


@dataclass
class Noise:
    signal: float = 0.0
    error: float = 0.0

    @classmethod
    def between(cls, a: HostArray, b: HostArray) -> Noise:
        """A NaN or an Inf that only one has is an infinite error, and one that both have is left out."""
        if a.size != b.size:
            return cls(energy(np.asarray(a, np.float64)), math.inf)
        x, y = (
            each if each.dtype.kind == "f" and each.itemsize >= 4 else each.astype(float) for each in (a, b)
        )
        y = y.reshape(x.shape)
        found = cls(energy(x), energy(x - y))
        if math.isfinite(found.signal + found.error):
            return found
        is_left = np.isfinite(x) | ~((x == y) | (np.isnan(x) & np.isnan(y)))
        error = energy((x - y)[is_left])
        return cls(energy(x[np.isfinite(x)]), math.inf if math.isnan(error) else error)

    @classmethod
    def in_output(cls, a: HostArray, b: HostArray) -> Noise:
        return cls.between(*without_mask(a, b.reshape(a.shape) if a.size == b.size else b))

    def add(self, other: Noise) -> None:
        self.signal, self.error = self.signal + other.signal, self.error + other.error

    @property
    def ratio(self) -> float:
        return self.error / self.signal if self.signal else math.inf if self.error else 0.0

    @property
    def sqnr(self) -> float:
        """In dB."""
        return -10 * math.log10(self.ratio) if self.ratio else math.inf


@dataclass
class OutputAccuracy:
    noise: Noise = field(default_factory=Noise)
    rows: int = 0
    agreeing_rows: int = 0
    worst_sample: str | int | None = None
    worst_sqnr: float = math.inf
    has_nan: bool = False
    """In `a`, which then shows nothing there."""
    first: Summary | None = None
    varies: bool = False
    """Whether `a` is not the same for all samples."""
    is_indices: bool = False
    """Class numbers and the like, which are equal or not, but never near."""

    def add(self, label: str | int, a: HostArray, b: HostArray, class_axis: int) -> float:
        """Returns the sample's own SQNR."""
        self.noise.add(noise := Noise.in_output(a, b))
        if not self.varies:
            summary = Summary.of(a)
            self.first = self.first or summary
            self.varies = not summary.is_like(self.first)
        self.is_indices = a.dtype.kind == "b" or are_ids(a)
        self.has_nan |= bool((a != a).any())
        if self.worst_sample is None or noise.sqnr < self.worst_sqnr:
            self.worst_sample, self.worst_sqnr = label, noise.sqnr
        if a.size == b.size and a.ndim and a.size and a.dtype.kind != "f":
            self.rows, self.agreeing_rows = (
                self.rows + a.size,
                self.agreeing_rows + int(np.sum(a.ravel() == b.ravel())),
            )
        elif a.size == b.size and a.ndim and a.size and a.shape[class_axis] > 1:
            b = b.reshape(a.shape)
            same = (a.argmax(class_axis) == b.argmax(class_axis)) & ~np.isnan(b).any(class_axis)
            self.rows, self.agreeing_rows = self.rows + same.size, self.agreeing_rows + int(same.sum())
        return noise.sqnr

    @property
    def top1(self) -> float | None:
        """The share of rows with the same largest class or, of integers, of equal values."""
        return self.agreeing_rows / self.rows if self.rows else None

    @property
    def is_mostly_equal(self) -> bool:
        """Then its SQNR says only how far apart the numbers of a few classes happen to be."""
        return self.is_indices and (self.top1 or 0) >= 0.5

    def json(self) -> dict[str, Any]:
        return {"sqnr": self.noise.sqnr, "top1_agreement": self.top1, "worst_sample": self.worst_sample}


class Bounds(NamedTuple):
    min_sqnr: float | None = None
    min_top1: float | None = None

    def check(self) -> None:
        if self.min_top1 is not None and not 0 <= self.min_top1 <= 1:
            raise UsageError("`min_top1=` is a share, from 0 to 1", hint="For 99%, give 0.99.")
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise UsageError("`min_sqnr=` must be a finite number of dB", hint="20 is an error of 10%.")

    @property
    def are_given(self) -> bool:
        return self != Bounds()

    def hold(self, found: OutputAccuracy) -> bool:
        is_noisy = (
            self.min_sqnr is not None and found.noise.sqnr < self.min_sqnr and not found.is_mostly_equal
        )
        is_wrong = self.min_top1 is not None and found.top1 is not None and found.top1 < self.min_top1
        return not (is_noisy or is_wrong or math.isinf(found.noise.error))
