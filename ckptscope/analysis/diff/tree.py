"""A comparison of weights, arranged by scope."""

from __future__ import annotations

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from ckptscope.analysis.diff.pairs import ALIKE, Pair, Status
from ckptscope.analysis.diff.weights import WeightsDiff
from ckptscope.analysis.inspect.entries import Entry, Totals
from ckptscope.analysis.inspect.scopes import Leaf, Scope, scope_tree
from ckptscope.analysis.pairing.side import is_weight
from ckptscope.model import Tensor

Outcome: TypeAlias = Status | Literal["only in A", "only in B", "left aside"]
"""Across formats, what converters drop and add is left aside: optimizer state, counters and constants."""
_STATUSES = list(Status)
_FAULTS = _STATUSES.index(Status.CHANGED)
_BY_SEVERITY: list[Outcome] = [
    *_STATUSES[:_FAULTS],
    "only in A",
    "only in B",
    *_STATUSES[_FAULTS:],
    "left aside",
]
HARMLESS = (*ALIKE, "left aside")


@dataclass
class DiffTree:
    diff: WeightsDiff
    root: Scope
    """Pairs go by their names in A."""
    outcomes: dict[Tensor, Pair | Outcome]
    _counts: dict[Scope, dict[Outcome, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, diff: WeightsDiff) -> DiffTree:
        outcomes: list[tuple[Entry, Pair | Outcome]] = []
        uses = Counter(pair.a.tensor for pair in diff.pairs)
        for pair in diff.pairs:
            entry = pair.a
            if uses[entry.tensor] > 1:  # Tied weights: each pair gets a row, and so a tensor, of its own.
                entry = replace(entry, name=f"{entry.name} → {pair.b.name}", tensor=copy(entry.tensor))
            outcomes.append((entry, pair))
        outcomes += [(each.entry, "only in A" if each.matters else "left aside") for each in diff.only_a]
        outcomes += [(each.entry, "only in B" if each.matters else "left aside") for each in diff.only_b]
        root = scope_tree([entry for entry, _ in outcomes])
        return cls(diff, root, {entry.tensor: outcome for entry, outcome in outcomes})

    def outcome(self, entry: Entry) -> Outcome:
        outcome = self.outcomes[entry.tensor]
        return outcome.status if isinstance(outcome, Pair) else outcome

    @cached_property
    def ranked(self) -> list[Leaf]:
        """Those that are not alike, the largest change first. Optimizer state comes after the weights."""
        places = {id(pair): at for at, pair in enumerate(self.diff.differences)}

        def place(entry: Entry) -> tuple[bool, int]:
            return not is_weight(entry), places.get(id(self.outcomes[entry.tensor]), -1)

        differing = (entry for entry in self.root.entries() if self.outcome(entry) not in HARMLESS)
        return [Leaf(each.name, each, (), Totals.of([each])) for each in sorted(differing, key=place)]

    def change(self, entry: Entry) -> float | None:
        """The norm of B - A over that of A; NaN where the fault is of another kind."""
        pair = self.outcomes[entry.tensor]
        if self.outcome(entry) in HARMLESS:
            return 0.0 if isinstance(pair, Pair) else None
        is_measured = isinstance(pair, Pair) and (pair.faithful or pair.status is Status.CHANGED)
        return (pair.rel_l2 or 0.0) if isinstance(pair, Pair) and is_measured else math.nan

    def counts_in(self, scope: Scope) -> dict[Outcome, int]:
        """How many of its tensors have each outcome, the worst first."""
        if scope not in self._counts:
            counts = Counter(map(self.outcome, scope.entries()))
            self._counts[scope] = {outcome: counts[outcome] for outcome in _BY_SEVERITY if counts[outcome]}
        return self._counts[scope]
