"""A list whose rows fold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import ClassVar, Generic, Protocol, TypeAlias, TypeVar

from textual.binding import Binding, BindingType

from ckptscope.render.layout.lines import Line, dim, pieces
from ckptscope.tui.widgets.rows import RowList

_ROOM_FOR_INDENTS = 90
_MAX_OPENED = 500
"""The groups that a filter unfolds. A result so long is narrowed further, not read."""
_OPEN_ROWS = 60
"""A tree starts with as many levels open as fit in so many rows."""


class Named(Protocol):
    @property
    def name(self) -> str: ...


_T = TypeVar("_T", bound=Named)
Row: TypeAlias = tuple[_T, int, str]
"""An item, its depth, and its parent's name. A plain tuple, as there may be 100,000."""


class TreeModel(Protocol, Generic[_T]):
    """What a tree's items are like."""

    def children_of(self, item: _T) -> Sequence[_T]: ...

    def count_of(self, item: _T) -> int:
        """How many things it stands for."""

    def is_group(self, item: _T) -> bool:
        """Whether it is only there for its children. Other items start folded."""

    def draw(self, item: _T, label: str, width: int) -> Line:
        """`label` is its name within its parent."""


class TreeList(RowList[Row[_T]]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "fold", show=False),
        Binding("right,l", "unfold", show=False),
        Binding("space", "toggle_row", "Fold", tooltip="Fold or unfold the row", show=False),
    ]

    def __init__(self, model: TreeModel[_T], opens: str) -> None:
        super().__init__(lambda row, width: model.draw(row[0], row[0].name, width), opens=opens)
        self._model = model
        self._chosen: dict[str, bool] = {}
        """Whether each row that the user has folded or unfolded is open."""

    @property
    def item(self) -> _T | None:
        return self.rows[self.cursor][0] if self.rows else None

    def lay_out(self, roots: Sequence[_T], *, open_all: bool, reveal: str | None) -> list[Row[_T]]:
        """The rows for a new tree. It touches no widget, so it can run on a thread."""
        is_group = self._model.is_group
        if open_all:
            opened = count(1)
            return self._flatten(roots, 0, "", lambda item, _: is_group(item) and next(opened) <= _MAX_OPENED)
        levels = self._levels_that_fit(roots)
        self._chosen.update(dict.fromkeys(self._path_to(reveal, roots) or () if reveal else (), True))
        chosen = self._chosen
        return self._flatten(
            roots, 0, "", lambda item, at: chosen.get(item.name, at < levels and is_group(item))
        )

    def _flatten(
        self, items: Sequence[_T], depth: int, parent: str, is_open: Callable[[_T, int], bool]
    ) -> list[Row[_T]]:
        rows: list[Row[_T]] = []
        for item in items:
            rows.append((item, depth, parent))
            if is_open(item, depth):
                rows += self._flatten(self._model.children_of(item), depth + 1, item.name, is_open)
        return rows

    def _levels_that_fit(self, level: Sequence[_T]) -> int:
        model, levels, total = self._model, 0, len(level)
        while level := [c for item in level if model.is_group(item) for c in model.children_of(item)]:
            total += len(level)
            if total > _OPEN_ROWS and total > len(level) + 1:
                break
            levels += 1
        return levels

    def _path_to(self, name: str, items: Sequence[_T]) -> list[str] | None:
        for item in items:
            if item.name == name:
                return []
            children = self._model.children_of(item)
            if children and (path := self._path_to(name, children)) is not None:
                return [item.name, *path]
        return None

    def _is_open(self, at: int) -> bool:
        return at + 1 < len(self.rows) and self.rows[at + 1][1] > self.rows[at][1]

    def draw_row(self, at: int, width: int) -> Line:
        item, depth, parent = self.rows[at]
        arrow = "▾ " if self._is_open(at) else "▸ " if self._model.children_of(item) else "  "
        lead = " " * self._indent(depth) + arrow
        label = item.name.removeprefix(parent) or item.name
        label = label.removeprefix(parent.partition("{")[0]) if "{" in parent else label
        return [dim(lead), *pieces(self._model.draw(item, label, width - len(lead)))]

    def _indent(self, depth: int) -> int:
        return depth * (1 if self.size.width < _ROOM_FOR_INDENTS else 2)

    def action_toggle_row(self) -> None:
        if not self.rows:
            return
        rows, at = self.rows, self.cursor
        item, depth, _ = rows[at]
        end = next((after for after in range(at + 1, len(rows)) if rows[after][1] <= depth), len(rows))
        chosen = self._chosen
        chosen[item.name] = end == at + 1
        children = self._model.children_of(item) if chosen[item.name] else ()
        inner = self._flatten(children, depth + 1, item.name, lambda each, _: chosen.get(each.name, False))
        self.show([*rows[: at + 1], *inner, *rows[end:]], at)

    def action_fold(self) -> None:
        """Or go to the parent."""
        if self._is_open(self.cursor):
            self.action_toggle_row()
        elif self.rows:
            depth = self.rows[self.cursor][1]
            above = (at for at in range(self.cursor, -1, -1) if self.rows[at][1] < depth)
            self.move_to(next(above, self.cursor))

    def action_unfold(self) -> None:
        """Or go to the first child."""
        if self._is_open(self.cursor):
            self.action_move(1)
        else:
            self.action_toggle_row()

    def action_choose(self) -> None:
        if self.item is not None and self._model.is_group(self.item):
            self.action_toggle_row()
        else:
            super().action_choose()

    def row_clicked(self, x: int, *, is_double: bool) -> None:
        if x - self._indent(self.rows[self.cursor][1]) in (0, 1):
            self.action_toggle_row()
        else:
            super().row_clicked(x, is_double=is_double)
