"""Tensors as a tree of scopes, in natural order and with their sizes rolled up."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Literal

from ckptscope.analysis.inspect.entries import Entry, Totals

Order = Literal["name", "size"]

_MAX_LEVELS = 24
"""Separators beyond these stay part of the last name, which bounds every walk of the tree."""
_TOTALS_OF = attrgetter("totals")
_DIGITS = re.compile(r"0*([0-9]+)")


@dataclass(slots=True, eq=False)
class Leaf:
    name: str
    """The entry's."""
    entry: Entry
    slots: Sequence[Entry]
    """The optimizer state that belongs to it."""
    totals: Totals
    """Of the entry and its slots."""


class Scope:
    __slots__ = ("_children", "_order", "name", "totals")

    def __init__(self, name: str, children: list[Scope | Leaf], order: Order | None = None) -> None:
        """Given an order, the children are sorted when they are first asked for, as most never are."""
        self.name = name
        """How all names in it start, with its last separator: `fc1/`, `layers.0.`, or "" at the root."""
        self.totals: Totals = Totals.sum(map(_TOTALS_OF, children))
        self._children, self._order = children, order

    @property
    def children(self) -> list[Scope | Leaf]:
        """At least two, except at the root: a scope with one child gives way to it."""
        if (order := self._order) is not None:
            shared = len(self.name)
            children = sorted(self._children, key=lambda child: natural_key(child.name[shared:]))
            if order == "size":
                children.sort(key=lambda child: -child.totals.nbytes)
            self._children, self._order = children, None
        return self._children

    def entries(self) -> Iterator[Entry]:
        """All tensors below, in the tree's order."""
        for child in self.children:
            yield from child.entries() if isinstance(child, Scope) else (child.entry, *child.slots)


_Members = dict[int, dict[str, list[Scope | Leaf]]]
"""For each depth, what each scope of that depth holds."""


def scope_tree(entries: Sequence[Entry], order: Order = "name") -> Scope:
    """The root scope. A slot sits with its owner, if that is among the entries."""
    members = _leaves_by_scope(entries)
    for level in range(max(members), 0, -1):
        outer = members[level - 1]
        for path, children in members[level].items():
            child = Scope(path, children, order) if len(children) > 1 else children[0]
            outer[path[: path.rfind(path[-1], 0, -1) + 1]].append(child)
    return Scope("", members[0][""], order)


def _leaves_by_scope(entries: Sequence[Entry]) -> _Members:
    slots = _slots_by_owner(entries)
    leaves: dict[str, list[Scope | Leaf]] = defaultdict(list, {"": []})
    alike: dict[object, Totals] = {}  # Most tensors share their totals with many others.
    for entry in entries:
        name, tensor = entry.name, entry.tensor
        if entry.owner in slots:
            continue
        if (own := slots.get(tensor.name, ())) or entry.stored or not tensor.dtype.bits:
            totals = Totals.of((entry, *own))
        else:
            kind = tensor.shape, tensor.dtype.name, entry.role, entry.is_damaged, entry.tied_to
            totals = alike.get(kind) or alike.setdefault(kind, Totals.of((entry,)))
        # TensorFlow separates scopes with slashes, and PyTorch with dots.
        leaves[name[: name.rfind("/") + 1 or name.rfind(".") + 1]].append(Leaf(name, entry, own, totals))
    return _by_level(leaves)


def _by_level(scopes: dict[str, list[Scope | Leaf]]) -> _Members:
    levels: _Members = defaultdict(lambda: defaultdict(list))
    for path, members in scopes.items():
        level = path.count(path[-1]) if path else 0
        if level > _MAX_LEVELS:
            level, path = _MAX_LEVELS, path.removesuffix(path.split(path[-1], _MAX_LEVELS)[-1])
        levels[level][path] += members
    return levels


def _slots_by_owner(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    owned = [entry for entry in entries if entry.owner is not None]
    owners = {entry.tensor.name for entry in entries if entry.owner is None} if owned else set()
    slots: dict[str, list[Entry]] = {}
    for slot in owned:
        if slot.owner in owners:
            slots.setdefault(slot.owner, []).append(slot)
    for own in slots.values():
        own.sort(key=lambda slot: natural_key(slot.name))
    return slots


@lru_cache(maxsize=4096)
def natural_key(name: str) -> tuple[str, str]:
    """Sorts `layer_2` before `layer_10`, a scope before longer names like it, and without regard to case."""
    spelt = _DIGITS.sub(lambda digits: f"{len(digits[1]):04}{digits[1]}", name.casefold())
    return spelt.replace("/", "\0").replace(".", "\0"), name
