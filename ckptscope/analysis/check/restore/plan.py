"""Why a checkpoint would not restore into a graph, and which renames would help."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.restore.items import items_of
from ckptscope.analysis.check.restore.misfits import Pair, grown_embeddings, new_head
from ckptscope.analysis.check.restore.rules import rules_for
from ckptscope.analysis.pairing.by_name import pair_items, why_cut_short
from ckptscope.analysis.pairing.engine import Item, grouped
from ckptscope.errors import UsageError
from ckptscope.escaping import command_line
from ckptscope.model import Kind, Model, Role
from ckptscope.readers.common.loaders import Loader, loader_of
from ckptscope.readers.common.ties import unstored_head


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
    loader: Loader
    refused: Sequence[Item]
    """The unused tensors that the target's framework does not pass over."""
    is_by_order: bool = False
    is_target_whole: bool = True
    """If not, it may want more than is listed."""

    @property
    def renamed(self) -> list[Pair]:
        return (
            [] if self.is_by_order else [pair for pair in self.pairs if pair.stored.name != pair.wanted.name]
        )

    @property
    def shape_mismatches(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.stored.fits(pair.wanted)]

    @property
    def dtype_mismatches(self) -> list[Pair]:
        fitting = (pair for pair in self.pairs if pair.stored.fits(pair.wanted))
        other = (pair for pair in fitting if pair.wanted.dtype not in (None, pair.stored.dtype))
        return [pair for pair in other if not (self.loader.casts and _is_cast(pair))]

    @property
    def grown(self) -> list[Pair]:
        return grown_embeddings(self.shape_mismatches)

    @property
    def new_head(self) -> list[Pair]:
        grown = self.grown
        return new_head([p for p in self.shape_mismatches if p not in grown], [p.wanted for p in self.pairs])

    @property
    def ok(self) -> bool:
        """Whether it restores as it is."""
        return not any(
            (self.renamed, self.missing, self.refused, self.shape_mismatches, self.dtype_mismatches)
        )

    def export_words(self, *, without_head: bool = False) -> list[str]:
        """The arguments of the command that writes a copy which loads; none if there is no such copy."""
        head = [pair.stored for pair in self.new_head] if without_head else []
        if not (self.loader.suffix and (head if without_head else self.rules or self.refused)):
            return []
        left_out = _globs(
            [*head, *self.refused], [pair.stored for pair in self.pairs if pair.stored not in head]
        )
        options = [*(("--rename", rule) for rule in self.rules), *(("--exclude", each) for each in left_out)]
        name = ("headless" if without_head else "renamed") + self.loader.suffix
        return ["export", self.checkpoint, "-o", name, *chain.from_iterable(options)]

    def json(self) -> dict[str, Any]:
        whole, headless = self.export_words(), self.export_words(without_head=True)
        return {
            "renames": {pair.stored.name: pair.wanted.name for pair in self.renamed},
            "guesses": {pair.stored.name: pair.doubt for pair in self.renamed if pair.doubt},
            "missing": [item.name for item in self.missing],
            "shape_mismatch": [pair.wanted.name for pair in self.shape_mismatches],
            "dtype_mismatch": [pair.wanted.name for pair in self.dtype_mismatches],
            "unused": [item.name for item in self.unused],
            "candidates": self.candidates,
            "rename_rules": self.rules,
            "framework": self.loader.name,
            "grown": [pair.wanted.name for pair in self.grown],
            "new_head": [pair.wanted.name for pair in self.new_head],
            "command": command_line(*(whole or headless)) if whole or headless else None,
            "command_without_head": command_line(*headless) if headless else None,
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
        for item in self.refused:
            yield Finding(
                "unexpected", item.name, f"the model has no place for it, which {self.loader.name} refuses"
            )


def plan_restore(checkpoint: Model, target: Model) -> Restoration:
    """`target` is a graph, or any model whose tensors have the names that are wanted. No value is read."""
    stored, wanted = items_of(checkpoint, target)
    if "peft_type" in checkpoint.config and target.config and "peft_type" not in target.config:
        hint = f"To see whether it fits, check {target.path} with `adapter=`."
        raise UsageError("is an adapter, which is applied and not restored", where=checkpoint.path, hint=hint)
    loader = loader_of(target)
    if checkpoint.ordered_layers and target.ordered_layers:
        return _by_order(checkpoint, target, stored, wanted)
    if loader.suffix is None:  # Keras goes on without an optimizer's state.
        wanted = [item for item in wanted if item.role in (Role.PARAMETER, Role.STATISTIC)]
    by_name, matches = {item.name: item for item in stored}, {m.b: m for m in pair_items(stored, wanted)}
    pairs = [Pair(by_name[m.a], item, m.doubt) for item in wanted if (m := matches.get(item.name))]
    goals = {pair.stored.name: pair.wanted.name for pair in pairs}
    found = set(goals.values())
    ties = {name: usage.tied_to for name, usage in target.usage.items() if usage.tied_to}
    found |= {ties.get(name, name) for name in found}
    missing = [item for item in wanted if found.isdisjoint((item.name, ties.get(item.name)))]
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
    notes += filter(None, [why_cut_short(unused, missing)])
    refused = list(_refused(unused, wanted, loader, unstored_head(target)))
    texts = list(map(str, rules)) if loader.suffix else []
    return Restoration(
        checkpoint.path,
        target.path,
        pairs,
        missing,
        unused,
        candidates,
        texts,
        notes,
        loader,
        refused,
        is_target_whole=not target.unlisted_losses(),
    )


def _refused(
    unused: Sequence[Item], wanted: Sequence[Item], loader: Loader, tied: str | None
) -> Iterator[Item]:
    """Keras 3 counts the variables of each layer that it loads."""
    layers = {
        item.name.rpartition("/")[0] for item in wanted if loader.suffix is None and "/vars/" in item.name
    }
    for item in unused:
        if (loader.refuses_unused and item.name != tied) or item.name.rpartition("/")[0] in layers:
            yield item


def _by_order(
    checkpoint: Model, target: Model, stored: Sequence[Item], wanted: Sequence[Item]
) -> Restoration:
    """The counts of layers, and of each layer's weights, must agree."""
    ours, theirs = ({item.name: item for item in items} for items in (stored, wanted))
    pairs, missing, unused = [], [], []
    for layers in zip_longest(checkpoint.ordered_layers, target.ordered_layers, fillvalue=()):
        for a, b in zip_longest(*layers):
            if a in ours and b in theirs:
                pairs.append(Pair(ours[a], theirs[b], None))
            else:
                unused += [ours[a]] if a in ours else []
                missing += [theirs[b]] if b in theirs else []
    notes = ["Keras loads the layers of this format in their order, whatever their names"]
    return Restoration(
        checkpoint.path, target.path, pairs, missing, unused, {}, [], notes, loader_of(target), unused, True
    )


def _is_cast(pair: Pair) -> bool:
    """Integers in the place of floats would be copied too, but are codes without their scales."""
    kinds = {dtype.kind for dtype in (pair.stored.dtype, pair.wanted.dtype) if dtype}
    return kinds == {Kind.FLOAT} or kinds <= {Kind.INT, Kind.UINT, Kind.BOOL}


def _is_kernel(item: Item) -> bool:
    return item.role is Role.PARAMETER and len(item.shape or ()) > 1


def _globs(left_out: Sequence[Item], kept: Sequence[Item]) -> list[str]:
    """For each, the widest scope that holds nothing that is kept."""

    def scopes(item: Item) -> list[str]:
        return [item.name[: each.start()] for each in re.finditer(r"(?<=.)([/.]|$)", item.name)]

    taken = {scope for item in kept for scope in scopes(item)}
    widest = (next((each for each in scopes(item) if each not in taken), item.name) for item in left_out)
    return [glob.escape(each) for each in dict.fromkeys(widest)]
