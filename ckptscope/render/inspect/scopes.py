"""The scope tree as a table, folded to fit where asked."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ckptscope.analysis.inspect.entries import Entry, Totals
from ckptscope.analysis.inspect.report import StatsByTensor
from ckptscope.analysis.inspect.scopes import Leaf, Scope
from ckptscope.errors import CkptscopeError, UnsupportedError
from ckptscope.model import Kind, Role
from ckptscope.render.inspect.summary import scheme_details, type_name
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, Piece, bad, bold, dim, line_width, warn
from ckptscope.render.layout.numbers import format_bytes, format_count, format_shape
from ckptscope.render.layout.text import plural
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import Stats


_MIN_CHILDREN = 2
_MAX_DEPTH = 8
_MIN_NAME_WIDTH = 16


class Fold(NamedTuple):
    """How much of the tree to show. The default is all of it."""

    depth: int | None = None
    most_children: int | None = None
    shows_slots: bool = True


class _Rest(NamedTuple):
    """The children of a scope that are left out."""

    totals: Totals


class _Row(NamedTuple):
    level: int
    item: Scope | Leaf | Entry | _Rest
    """A bare entry is a slot of the leaf above it."""
    within: str
    """The name of the row that it stands under."""
    is_open: bool = True


def fold_to_fit(root: Scope, width: int, screenful: int, tolerated: int) -> Fold:
    """First the slots fold away. If more than `tolerated` rows remain, scopes fold to fit a screenful."""
    unfolded = _line_count(root, Fold(), tolerated, width)
    without_slots = _line_count(root, Fold(shows_slots=False), tolerated, width)
    if without_slots <= tolerated:
        return Fold(shows_slots=unfolded <= max(screenful, without_slots))

    def score(fold: Fold) -> float:
        count = _line_count(root, fold, screenful, width)
        return -count if count > screenful else count if fold.most_children is None else count / 2

    limits = (None, *range(screenful - 1, _MIN_CHILDREN - 1, -1))
    return max((Fold(depth, most, False) for depth in range(1, _MAX_DEPTH) for most in limits), key=score)


def scope_table(
    root: Scope, fold: Fold, *, width: int | None = None, stats: StatsByTensor | None = None
) -> Iterator[Line]:
    """Names are in full, unless they would overflow a `width`: then they are relative to their scope.

    With no width to keep to, a row that shows a variable's name ends with the stored name.
    """
    rows = list(_rows(root, fold))
    if not rows:
        return iter(())
    figures = [_figures(row, stats) for row in rows]
    if width is None:
        for row, cells in zip(rows, figures, strict=True):
            cells.extend(_stored_name(row))
    titles = ("name", "dtype", "shape", *(("params", "size") if stats is None else STATS_TITLES))
    align = "<<<" + ">" * (len(titles) - 3)
    names = [_name(row, relative=False) for row in rows]
    if width is not None:
        without_names = columns((["", *cells] for cells in figures), header=("", *titles[1:]), align=align)
        room = max(width - max(map(line_width, without_names)) - 2, _MIN_NAME_WIDTH)
        if max(map(line_width, names)) > room:
            names = [_name(row, relative=True) for row in rows]
            return _table_with_long_names(names, figures, titles, align, room)
    return columns(
        ([name, *cells] for name, cells in zip(names, figures, strict=True)), header=titles, align=align
    )


def _table_with_long_names(
    names: list[Line], figures: list[list[Line]], titles: tuple[str, ...], align: str, room: int
) -> Iterator[Line]:
    """A name wider than `room` has a line to itself, above its figures."""
    own_lines = [name if line_width(name) > room else None for name in names]
    cells = (["" if own else name, *rest] for name, own, rest in zip(names, own_lines, figures, strict=True))
    for own, line in zip([None, *own_lines], columns(cells, header=titles, align=align), strict=True):
        yield from filter(None, (own, line))


def _line_count(root: Scope, fold: Fold, most: int, width: int) -> int:
    """About how many lines of a terminal the table takes. Counting stops above `most` rows."""
    lengths = (line_width(_name(row, relative=True)) for row in islice(_rows(root, fold), most + 1))
    return sum(1 if length <= width // 2 else 2 + length // width for length in lengths)


def _rows(scope: Scope, fold: Fold, level: int = 0) -> Iterator[_Row]:
    most = fold.most_children
    is_cut = most is not None and len(scope.children) > most + 1
    for child in islice(scope.children, most if is_cut else None):
        is_open = fold.depth is None or level + 1 < fold.depth
        if isinstance(child, Scope):
            yield _Row(level, child, scope.name, is_open)
            if is_open:
                yield from _rows(child, fold, level + 1)
        else:
            is_open = is_open and fold.shows_slots
            yield _Row(level, child, scope.name, is_open)
            if is_open:
                for slot in child.slots:
                    yield _Row(level + 1, slot, child.name + "/")
    if is_cut:
        yield _Row(level, _Rest(_totals_beyond(scope, most)), scope.name, is_open=False)


def _totals_beyond(scope: Scope, shown: int | None) -> Totals:
    """By subtraction, as the rest may be 100,000 tensors."""
    whole, head = scope.totals, Totals.sum(child.totals for child in islice(scope.children, shown))
    return Totals(*(getattr(whole, name) - getattr(head, name) for name in Totals.__slots__))


def _name(row: _Row, *, relative: bool) -> Line:
    indent = "  " * row.level
    if isinstance(row.item, _Rest):
        return dim(f"{indent}... and more")
    name = row.item.name
    if relative:
        name = name.removeprefix(row.within) or name
        if isinstance(row.item, Entry):  # Keras puts the owner's name last: `Adam/m/dense/kernel`.
            name = name.removesuffix(f"/{row.within[:-1]}") or name
    if isinstance(row.item, Scope):
        return [indent, bold(name)]
    return dim(indent + name) if isinstance(row.item, Entry) else indent + name


def _stored_name(row: _Row) -> list[Line]:
    entry = row.item.entry if isinstance(row.item, Leaf) else row.item
    return [dim(entry.tensor.name)] if isinstance(entry, Entry) and entry.name != entry.tensor.name else []


def _figures(row: _Row, stats: StatsByTensor | None) -> list[Line]:
    """The cells after the name."""
    item = row.item
    if isinstance(item, Scope | _Rest):
        count = "" if row.is_open else dim(plural(item.totals.tensors, "tensor"))
        return ["", count, *(_scope_sizes(item.totals, row.is_open) if stats is None else ())]
    entry = item if isinstance(item, Entry) else item.entry
    tensor = entry.tensor
    kind = [type_name(entry), format_shape(tensor.shape)]
    if stats is not None:
        return [*kind, *_stats_figures(entry, stats[tensor])]
    parameters = _parameters(tensor.size) if entry.role is Role.PARAMETER and not entry.tied_to else ""
    if isinstance(item, Leaf) and not row.is_open:
        remarks = _remarks(entry, len(item.slots), item.totals.damaged)
        return [*kind, parameters, format_bytes(item.totals.nbytes), remarks]
    return [*kind, parameters, format_bytes(entry.nbytes), _remarks(entry, 0, entry.is_damaged)]


def _scope_sizes(totals: Totals, is_open: bool) -> list[Line]:
    damage = bad(f"{totals.damaged:,} damaged") if totals.damaged and not is_open else ""
    return [bold(_parameters(totals.parameters)), bold(format_bytes(totals.nbytes)), damage]


def _stats_figures(entry: Entry, stats: Stats | CkptscopeError) -> list[Line]:
    blank = [dim("-")] * len(STATS_TITLES)
    if isinstance(stats, CkptscopeError):
        why = warn("not supported") if isinstance(stats, UnsupportedError) else bad("unreadable")
        return [*blank, "" if entry.tensor.dtype.kind is Kind.OPAQUE else why]
    if stats.of == "length":
        return [*blank, ""]
    return [*stats_cells(stats), non_finite_mark(stats) or dim("magnitudes" if stats.of != "value" else "")]


def _parameters(count: int) -> str:
    return format_count(count) if count else ""


def _remarks(entry: Entry, hidden_slots: int, damaged: int) -> Line:
    remarks: list[Piece] = [bad("damaged")] if damaged else []
    if isinstance(entry.tensor.storage.fault, UnsupportedError):
        remarks.append(warn("not supported"))
    if entry.scheme and (details := scheme_details(entry.scheme)):
        remarks.append(dim(details))
    if entry.role is not Role.PARAMETER:
        remarks.append(dim(entry.role.value))
    if entry.tied_to:
        remarks.append(dim(f"tied to {entry.tied_to}"))
    if hidden_slots:
        remarks.append(dim("with " + plural(hidden_slots, "slot")))
    return [piece for remark in remarks for piece in (" ", remark)][1:]
