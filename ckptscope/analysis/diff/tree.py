"""A comparison of weights, arranged by scope."""

from __future__ import annotations

from collections import Counter
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from ckptscope.analysis.diff.pairs import ALIKE, Pair, Status
from ckptscope.analysis.diff.weights import WeightsDiff
from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import Scope, scope_tree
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

    def counts_in(self, scope: Scope) -> dict[Outcome, int]:
        """How many of its tensors have each outcome, the worst first."""
        if scope not in self._counts:
            counts = Counter(map(self.outcome, scope.entries()))
            self._counts[scope] = {outcome: counts[outcome] for outcome in _BY_SEVERITY if counts[outcome]}
        return self._counts[scope]
