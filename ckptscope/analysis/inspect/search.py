"""Narrowing a tree of scopes to the names that hold what was typed."""

from collections.abc import Callable

from ckptscope.analysis.inspect.entries import Totals
from ckptscope.analysis.inspect.scopes import Leaf, Scope

NameTest = Callable[[str], bool]


def name_test(query: str) -> NameTest:
    """Whether a name holds every word of the query, in any case. A `*` separates words, as a space does."""
    words = query.replace("*", " ").lower().split()
    if len(words) == 1:
        (word,) = words
        return lambda name: word in name.lower()
    return lambda name: all(map(name.lower().__contains__, words))


class Search:
    """Over one tree. A query that continues the last one looks only through what that found."""

    def __init__(self, root: Scope) -> None:
        self._root = root
        self._last = "", root

    def find(self, query: str) -> Scope:
        earlier, found = self._last
        found = _narrowed(found if query.startswith(earlier) else self._root, name_test(query))
        self._last = query, found
        return found


def _narrowed(scope: Scope, fits: NameTest) -> Scope:
    """A scope with only the tensors that fit, in the same order. A slot that fits keeps its owner."""
    if fits(scope.name):
        return scope
    kept: list[Scope | Leaf] = []
    for child in scope.children:
        if isinstance(child, Scope):
            inner = _narrowed(child, fits)
            if inner.children:
                kept.append(inner if len(inner.children) > 1 else inner.children[0])
        elif fits(child.name):
            kept.append(child)
        elif child.slots and (slots := [slot for slot in child.slots if fits(slot.name)]):
            kept.append(Leaf(child.name, child.entry, slots, Totals.of((child.entry, *slots))))
    return Scope(scope.name, kept)
