"""What the trees of stored tensors have in common."""

from __future__ import annotations

from collections.abc import Sequence

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import Leaf, Scope
from ckptscope.render.inspect.details import Item


class ScopeTreeModel:
    """All of `TreeModel` but the drawing. Optimizer slots fold under their variable."""

    def children_of(self, item: Item) -> Sequence[Item]:
        return item.children if isinstance(item, Scope) else item.slots if isinstance(item, Leaf) else ()

    def count_of(self, item: Item) -> int:
        return 1 if isinstance(item, Entry) else item.totals.tensors

    def is_group(self, item: Item) -> bool:
        return isinstance(item, Scope)
