"""Tensors as a tree of scopes, in natural order and with their sizes rolled up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from ckptscope.analysis.summary import Entry, Totals

Order = Literal["name", "size"]

_MOST_LEVELS = 24
"""Separators beyond these stay part of the last name, which bounds every walk of the tree."""
_DIGITS = re.compile(r"0*([0-9]+)")


class Leaf(NamedTuple):
    entry: Entry
    slots: Sequence[Entry]
    """The optimizer state that belongs to it."""
    totals: Totals
    """Of the entry and its slots."""

    @property
    def name(self) -> str:
        return self.entry.name


@dataclass(slots=True, eq=False)
class Scope:
    name: str
    """How all names in it start, with its last separator: `fc1/`, `layers.0.`, or "" at the root."""
    children: list[Scope | Leaf] = field(default_factory=list)
    """At least two, except at the root: a scope with one child gives way to it."""
    totals: Totals = field(default_factory=Totals)

    def entries(self) -> Iterator[Entry]:
        """All tensors below, in the tree's order."""
        for child in self.children:
            yield from child.entries() if isinstance(child, Scope) else (child.entry, *child.slots)


def scope_tree(entries: Sequence[Entry], order: Order = "name") -> Scope:
    """The root scope. A slot sits with its owner, if that is among the entries."""
    owners = {entry.tensor.name for entry in entries if entry.owner is None}
    slots: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.owner is not None and entry.owner in owners:
            slots.setdefault(entry.owner, []).append(entry)
    scopes = {"": Scope("")}
    alike: dict[object, Totals] = {}  # Most tensors share their totals with many others.
    for entry in entries:
        name, tensor, role, _, owner, is_damaged, tied_to, _ = entry
        if owner in owners:
            continue
        if (own := slots.get(tensor.name, ())) or not tensor.dtype.bits:
            own = sorted(own, key=lambda slot: natural_key(slot.name))
            totals = Totals.of((entry, *own))
        else:
            kind = tensor.shape, tensor.dtype.name, role, is_damaged, tied_to
            totals = alike.get(kind) or alike.setdefault(kind, Totals.of((entry,)))
        _scope_of(name, scopes).children.append(Leaf(entry, own, totals))
    _settle(scopes[""], order)
    return scopes[""]


@lru_cache(maxsize=4096)
def natural_key(name: str) -> tuple[str, str]:
    """Sorts `layer_2` before `layer_10`, a scope before its longer namesakes, and without regard to case."""
    spelt = _DIGITS.sub(lambda digits: f"{len(digits[1]):04}{digits[1]}", name.casefold())
    return spelt.replace("/", "\0").replace(".", "\0"), name


def _scope_of(name: str, scopes: dict[str, Scope]) -> Scope:
    """TensorFlow separates scopes with slashes, and PyTorch with dots."""
    separator = "/" if "/" in name else "."
    if (known := scopes.get(name[: name.rfind(separator) + 1])) is not None:
        return known
    scope = scopes[""]
    for part in name.split(separator, _MOST_LEVELS)[:-1]:
        path = scope.name + part + separator
        if path not in scopes:
            scopes[path] = Scope(path)
            scope.children.append(scopes[path])
        scope = scopes[path]
    return scope


def _settle(scope: Scope, order: Order) -> None:
    """Roll up the totals, drop scopes with one child, and sort."""
    for at, child in enumerate(scope.children):
        if isinstance(child, Scope):
            _settle(child, order)
            if len(child.children) == 1:
                scope.children[at] = child.children[0]
        scope.totals.add(child.totals)
    shared = len(scope.name)
    scope.children.sort(key=lambda child: natural_key(child.name[shared:]))
    if order == "size":
        scope.children.sort(key=lambda child: -child.totals.nbytes)
