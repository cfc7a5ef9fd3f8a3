"""Why a checkpoint would not restore into a graph, and which renames would help."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.restore.items import items_of
from ckptscope.analysis.check.restore.rules import rules_for
from ckptscope.analysis.pairing.by_name import pair_items
from ckptscope.analysis.pairing.engine import Item, grouped
from ckptscope.escaping import command_line
from ckptscope.model import Model, Role


class Pair(NamedTuple):
    stored: Item
    wanted: Item
    doubt: str | None
    """Why this is a guess."""


@dataclass(frozen=True, slots=True)
class Restoration:
    """`missing`, `unused` and the mismatches are what is left after the renames."""

    checkpoint: str
    target: str
    pairs: Sequence[Pair]
    missing: Sequence[Item]
    unused: Sequence[Item]
    candidates: Mapping[str, Sequence[str]]
    """For a missing weight, the unused ones of its shape, among which nothing decides."""
    rules: Sequence[str]
    """The rules of `export` that make the renames."""
    notes: Sequence[str]

    @property
    def renamed(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.stored.name != pair.wanted.name]

    @property
    def shape_mismatches(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.stored.fits(pair.wanted)]

    @property
    def dtype_mismatches(self) -> list[Pair]:
        fitting = (pair for pair in self.pairs if pair.stored.fits(pair.wanted))
        return [pair for pair in fitting if pair.wanted.dtype not in (None, pair.stored.dtype)]

    @property
    def ok(self) -> bool:
        """Whether it restores as it is. Unused tensors do not prevent that."""
        return not (self.renamed or self.missing or self.shape_mismatches or self.dtype_mismatches)

    @property
    def export_words(self) -> list[str]:
        """The arguments of the command that writes a renamed copy."""
        renames = (word for rule in self.rules for word in ("--rename", rule))
        return ["export", self.checkpoint, "-o", "renamed.ckpt", *renames]

    def json(self) -> dict[str, Any]:
        return {
            "renames": {pair.stored.name: pair.wanted.name for pair in self.renamed},
            "guesses": {pair.stored.name: pair.doubt for pair in self.renamed if pair.doubt},
            "missing": [item.name for item in self.missing],
            "shape_mismatch": [pair.wanted.name for pair in self.shape_mismatches],
            "dtype_mismatch": [pair.wanted.name for pair in self.dtype_mismatches],
            "unused": [item.name for item in self.unused],
            "candidates": self.candidates,
            "rename_rules": self.rules,
            "command": command_line(*self.export_words) if self.rules else None,
        }

    def findings(self) -> Iterator[Finding]:
        for stored, wanted, doubt in self.renamed:
            guess = f" (a guess: {doubt})" if doubt else ""
            yield Finding("renamed", stored.name, f"the graph calls it {wanted.name!r}{guess}")
        for stored, wanted, _ in self.shape_mismatches:
            message = f"needs the shape {list(wanted.shape or ())}, but {list(stored.shape or ())} is stored"
            yield Finding("shape-mismatch", wanted.name, message)
        for stored, wanted, _ in self.dtype_mismatches:
            yield Finding(
                "dtype-mismatch", wanted.name, f"needs {wanted.dtype}, but {stored.dtype} is stored"
            )
        for item in self.missing:
            yield Finding("missing", item.name, "the graph restores it, but the checkpoint lacks it")


def plan_restore(checkpoint: Model, target: Model) -> Restoration:
    """`target` is a graph, or any model whose tensors have the names that are wanted. No value is read."""
    stored, wanted = items_of(checkpoint, target)
    by_name, matches = {item.name: item for item in stored}, {m.b: m for m in pair_items(stored, wanted)}
    pairs = [Pair(by_name[m.a], item, m.doubt) for item in wanted if (m := matches.get(item.name))]
    goals = {pair.stored.name: pair.wanted.name for pair in pairs}
    found = set(goals.values())
    missing = [item for item in wanted if item.name not in found]
    unused = [item for item in stored if item.name not in goals]
    spare = grouped((item for item in unused if _is_kernel(item)), lambda item: item.shape)
    names = {shape: [item.name for item in items] for shape, items in spare.items()}
    candidates = {
        item.name: names[item.shape] for item in missing if _is_kernel(item) and item.shape in names
    }
    goals |= {name: name for name in checkpoint.tensors.keys() - {item.name for item in stored}}
    rules = rules_for(goals, [item.name for item in unused], {item.name for item in wanted})
    notes = (
        []
        if target.variables
        else [f"{target.path} has no graph with variables, so its tensors stand for them"]
    )
    return Restoration(
        checkpoint.path, target.path, pairs, missing, unused, candidates, list(map(str, rules)), notes
    )


def _is_kernel(item: Item) -> bool:
    return item.role is Role.PARAMETER and len(item.shape or ()) > 1
