"""What reading a model's weights has shown so far: their statistics, and the findings of its check."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.errors import CkptscopeError, FileChangedError
from ckptscope.model import Model, Tensor

if TYPE_CHECKING:
    from ckptscope.analysis.check.report import Health
    from ckptscope.analysis.stats.describe import Stats

FIGURES: dict[str, Callable[[Stats], float | None]] = {
    "mean": lambda stats: stats.mean,
    "std": lambda stats: stats.std,
    "max": lambda stats: None if stats.min is None or stats.max is None else max(-stats.min, stats.max),
}
"""`max` is the largest magnitude."""
_WORDS = {"nan": "NaN", "inf": "Inf", "lost": "damaged", "checksum": "damaged"}
_SEPARATOR = re.compile(r"[/.]")


class Flaw(NamedTuple):
    word: str
    is_warning: bool = False


class Readings:
    """A tensor is flawed if opening the model or `check` says so, and never by its statistics."""

    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self.entries = entries
        self.stats: dict[Tensor, Stats] = {}
        self.has_all_stats = False
        self.health: Health | None = None
        self.flaws: dict[str, Flaw] = {}
        """By the entry's name."""
        self.holders: set[str] = set()
        """The scopes that hold a faulty tensor, and the tensors whose slot is one."""
        self._mark((entry, Flaw("damaged")) for entry in entries if entry.is_damaged)

    def figure(self, entry: Entry, name: str) -> float | None:
        found = self.stats.get(entry.tensor)
        return None if found is None else FIGURES[name](found)

    def read_stats(self, scanner: Scanner) -> None:
        from ckptscope.analysis.stats.describe import stats_of_each

        tensors = [entry.tensor for entry in self.entries if entry.tensor not in self.stats]
        for tensor, result in zip(
            tensors, stats_of_each(tensors, distribution=False, scanner=scanner), strict=True
        ):
            if isinstance(result, FileChangedError):
                raise result
            if not isinstance(result, CkptscopeError):
                self.stats[tensor] = result
        self.has_all_stats = True

    def check(self, model: Model, scanner: Scanner) -> None:
        from ckptscope.analysis.check.health import check_model

        health = check_model(model, named=model.path, scanner=scanner)
        named = {each.name: entry for entry in self.entries for each in (*entry.stored, entry.tensor)}
        findings = sorted(health.findings, key=lambda each: not each.is_warning)  # The last one counts.
        self._mark(
            (named[each.tensor], Flaw(_WORDS.get(each.kind, each.kind.replace("-", " ")), each.is_warning))
            for each in findings
            if each.tensor and each.tensor in named
        )
        self.health = health

    def _mark(self, found: Iterable[tuple[Entry, Flaw]]) -> None:
        flawed = list(found)
        owners = {entry.tensor.name: entry.name for entry in self.entries if entry.alias} if flawed else {}
        holders = set[str]()
        for entry in (entry for entry, flaw in flawed if not flaw.is_warning):
            name = entry.name if entry.owner is None else owners.get(entry.owner, entry.owner)
            holders.update(["", name, *(name[: found.end()] for found in _SEPARATOR.finditer(name))])
        self.flaws, self.holders = {entry.name: flaw for entry, flaw in flawed}, holders
