"""A CSV file's cells, however a spreadsheet or a script saved them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ckptscope.analysis.run.samples.target import file_text
from ckptscope.errors import CorruptFileError, UsageError

_WORDS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)")
_NUMERIC = re.compile(rf"{_NUMBER.pattern}|[-+]?[0-9.,' ]*[0-9](e[-+]?[0-9]+)?|true|false")
_SPREADSHEET_ERROR = "#(?:n/a|div/0!|value!|ref!|num!|name[?])"
_MISSING = re.compile(f"na|n/a|null|none|-|[?]|{_SPREADSHEET_ERROR}|")
_COMMENTS = re.compile(rf"(?:\n*(?!{_SPREADSHEET_ERROR})#(.*)\n)*", re.IGNORECASE)
_TOTAL = re.compile("(grand )?(totals?|sum):?")
_GROUPED = r"[-+]?[1-9][0-9]{0,2}([%s' ][0-9]{3})+"
_PLAIN = str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: str
    delimiter: str
    header: list[str] | None
    rows: list[Row]
    notes: list[str]
    """The choices in reading it that change which rows are samples."""

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def texts(self, columns: Sequence[int]) -> list[list[str]]:
        return [[row.cells[at] for at in columns] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> list[list[float]]:
        """Whole numbers stay exact."""
        if self.rows[1:] and _TOTAL.fullmatch(_plain((last := self.rows[-1]).cells[0])):
            message = f"{self._place(last, 0)} has {last.cells[0]!r}, so that row is not a sample"
            raise UsageError(message, where=self.path, hint="Leave out the totals.")
        mark = self._decimal_mark(columns)
        grouped = re.compile(_GROUPED % ("." if mark == "," else ",") + rf"(\{mark}[0-9]*)?")

        def number(row: Row, at: int) -> float:
            text = _plain(row.cells[at])
            text = re.sub(rf"[^-0-9{mark}]", "", text) if grouped.fullmatch(text) else text
            text = text if mark == "." or ("." in text and "," in text) else text.replace(",", ".")
            if text in _WORDS:
                return _WORDS[text]
            if not _NUMBER.fullmatch(text):
                raise self._not_a_number(row, at)
            return int(text) if text.lstrip("+-").isdigit() and len(text) < 22 else float(text)

        return [[number(row, at) for at in columns] for row in self.rows]

    def _decimal_mark(self, columns: Sequence[int]) -> str:
        """`1,234` may be either; another number of the file has to show which."""
        shown, unclear = dict[str, tuple[Row, int]](), dict[str, tuple[Row, int]]()
        for row, at in ((row, at) for row in self.rows for at in range(self.width)):
            text = _plain(row.cells[at])
            if (
                _NUMERIC.fullmatch(text)
                and (marks := re.findall("[.,]", text))
                and marks.count(marks[-1]) == 1
            ):
                if len(marks) > 1 or not re.fullmatch(_GROUPED % marks[-1], text):
                    shown.setdefault(marks[-1], (row, at))
                elif at in columns:
                    unclear.setdefault(marks[-1], (row, at))
        doubtful = unclear.get(",") or (unclear.get(".") if self.delimiter == ";" else None)
        if len(shown) != 1 and doubtful:
            row, at = doubtful
            raise UsageError(
                f"{self._place(row, at)} has {row.cells[at]!r}, whose mark may be decimal or for thousands",
                where=self.path,
                hint="Save it with commas between columns, decimal points, and no marks for thousands.",
            )
        return "," if [*shown] == [","] or ("," in shown and not unclear) else "."

    def _place(self, row: Row, at: int) -> str:
        return f"line {row.line}, column {repr(self.header[at]) if self.header else at + 1}"

    def _not_a_number(self, row: Row, at: int) -> UsageError:
        text = row.cells[at].strip()
        found = f"has {text[:40]!r}, which is not a number" if text else "is empty"
        hint = "Write plain numbers, and leave out the rows and columns that are not for the model."
        hint = "Fill it in, or write nan for a missing value." if _MISSING.fullmatch(_plain(text)) else hint
        return UsageError(f"{self._place(row, at)} {found}", where=self.path, hint=hint)


def read_table(path: str, names: Sequence[str] = ()) -> Table:
    """The first full row is a header if it has one of `names`, or if none of it is a number."""
    delimiter, rows = _split(path, names)
    filled = (at for row in rows for at, cell in enumerate(row.cells, 1) if cell.strip())
    width = max(filled, default=0)
    for row in (row for row in rows if len(row.cells) < width):
        raise CorruptFileError(
            f"line {row.line} has {len(row.cells)} of {width} columns",
            where=path,
            hint="Give each row the same columns, and leave out notes and totals.",
        )
    used = [at for at in range(width) if any(row.cells[at].strip() for row in rows)]
    rows, header, notes = [Row(line, [cells[at] for at in used]) for line, cells in rows], None, []
    if rows and (_is_header(rows[0].cells, names) or _has_numbered_columns(rows)):
        notes.append(f"line {rows[0].line} is the header")
        header = [cell.strip() for cell in rows.pop(0).cells]
        if header[1:] and header[0] in ("", "Unnamed: 0"):  # The index that pandas and R write.
            rows, header = [Row(line, cells[1:]) for line, cells in rows], header[1:]
    elif rows[1:] and used[1:] and _counts_from_zero(rows[0].cells):
        notes.append(f"line {rows[0].line} is read as values, though it may be a header of column numbers")
    if not rows:
        raise CorruptFileError("has no rows of values", where=path, hint="Write one sample in each row.")
    gaps = [a.line + 1 for a, b in pairwise(rows) if b.line - "".join(b.cells).count("\n") > a.line + 1]
    notes += [f"empty rows are skipped, the first at line {line}" for line in gaps[:1]]
    return Table(path, delimiter, header, rows, notes)


def _split(path: str, names: Sequence[str]) -> tuple[str, list[Row]]:
    """The delimiter, and the rows without the titles and comments above them."""
    text, delimiters = file_text(path), "\t;,|"
    if stated := re.match(r'"?sep=(.)"?\n', text):
        text, delimiters = text[stated.end() - 1 :], stated[1]
    comments = _COMMENTS.match(text)
    assert comments is not None
    skipped = comments[0].count("\n")
    text = "\n" * skipped + text[comments.end() :]
    options = ((each, _rows(text, each, path)) for each in delimiters + " " * (not stated))
    splitting = (pair for pair in options if _usual_width(pair[1]) > 1 and _is_plausible(*pair))
    delimiter, rows = next(splitting, None) or (",", _rows(text, ",", path))
    while len(rows) > 1 and _is_title(rows[0], rows[1]):
        del rows[0]
    for _, cells in _rows(comments[1] or "", delimiter, path):  # `numpy.savetxt` writes its header as one.
        if rows and len(cells) == len(rows[0].cells) and _is_header(cells, names):
            rows = rows if _is_header(rows[0].cells, names) else [Row(skipped, cells), *rows]
    return delimiter, rows


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.strip().casefold())


def _plain(cell: str) -> str:
    return cell.translate(_PLAIN).strip().lower()


def _rows(text: str, delimiter: str, path: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [Row(reader.line_num, cells) for cells in reader if "".join(cells).rstrip("\x1a").strip()]
    except csv.Error as error:
        raise CorruptFileError(
            f"line {reader.line_num}: {error}", where=path, hint="Save it as CSV."
        ) from None


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_plausible(delimiter: str, rows: Sequence[Row]) -> bool:
    """Spaces separate only numbers, as `numpy.savetxt` writes them."""
    return delimiter != " " or all(_NUMBER.fullmatch(_plain(cell)) for cell in rows[-1].cells if cell)


def _is_title(row: Row, below: Row) -> bool:
    """A few words above the table."""
    words, cells = ([cell for cell in each.cells if cell.strip()] for each in (row, below))
    if len(words) > 1 or not row.cells[0].strip() or _is_numeric(words[0]):
        return False
    is_set_apart = bool(row.cells[1:]) or below.line > row.line + 1
    return len(cells) > 1 or (is_set_apart and not _is_numeric(cells[0]))


def _is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    if not {*map(column_key, names)}.isdisjoint(map(column_key, cells)):
        return True
    is_indexed = not cells[0].strip() and _counts_from_zero(cells[1:])
    is_missing = all(_MISSING.fullmatch(_plain(cell)) for cell in cells)
    return is_indexed or not (is_missing or any(map(_is_numeric, cells)))


def _has_numbered_columns(rows: Sequence[Row]) -> bool:
    """pandas writes `0,1,2` above columns that have no names, and writes every float with a point."""
    first, below = rows[0].cells, (cell for row in rows[1:] for cell in row.cells)
    is_numbered = len(rows) > 1 and len(first) > 2 and _counts_from_zero(first)
    return is_numbered and not any(_plain(cell).lstrip("+-").isdigit() for cell in below)


def _counts_from_zero(cells: Sequence[str]) -> bool:
    return all(cell.strip() == str(at) for at, cell in enumerate(cells))


def _is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(_plain(cell)) is not None
