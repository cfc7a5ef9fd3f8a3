"""Which tensors are damaged or not finite, and which scopes hold them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.errors import CkptscopeError, FileChangedError, UnsupportedError

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import Stats

Flaw = Literal["damaged", "NaN", "Inf"]
_SEPARATOR = re.compile(r"[/.]")


class Flaws:
    """What is known so far. It starts from the metadata, and learns from every tensor that is read."""

    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self.entries = entries
        self.of_tensor: dict[str, Flaw] = {}
        """By the entry's name."""
        self.holders: set[str] = set()
        """The scopes that hold a flawed tensor, and the tensors whose slot is one."""
        self.is_complete = False
        self._owners = {entry.tensor.name: entry.name for entry in entries if entry.alias}
        for entry in entries:
            if entry.is_damaged:
                self._mark(entry, "damaged")

    def learn(self, entry: Entry, result: Stats | CkptscopeError) -> None:
        if not isinstance(result, CkptscopeError):
            if result.nan or result.inf:
                self._mark(entry, "NaN" if result.nan else "Inf")
        elif not isinstance(result, UnsupportedError | FileChangedError):
            self._mark(entry, "damaged")

    def read_all(self, scanner: Scanner) -> None:
        from ckptscope.analysis.stats.describe import stats_of_each

        results = stats_of_each((e.tensor for e in self.entries), distribution=False, scanner=scanner)
        for entry, result in zip(self.entries, results, strict=True):
            if isinstance(result, FileChangedError):
                raise result
            self.learn(entry, result)
        self.is_complete = True

    def _mark(self, entry: Entry, flaw: Flaw) -> None:
        self.of_tensor[entry.name] = flaw
        name = entry.name
        if entry.owner is not None:
            name = self._owners.get(entry.owner, entry.owner)
            self.holders.add(name)
        self.holders.update(["", *(name[: found.end()] for found in _SEPARATOR.finditer(name))])
