"""A CSV file's cells, however a spreadsheet or a script saved them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckptscope.analysis.run.samples.target import file_text
from ckptscope.errors import CorruptFileError, UsageError

_WORDS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)")
_NUMERIC = re.compile(rf"{_NUMBER.pattern}|[-+]?[0-9.,' ]*[0-9](e[-+]?[0-9]+)?|true|false")
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")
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

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def texts(self, columns: Sequence[int]) -> list[list[str]]:
        return [[row.cells[at] for at in columns] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> list[list[float]]:
        """Whole numbers stay exact."""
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
        hint = "Fill it in, or write nan for a missing value." if text.lower() in _MISSING else hint
        return UsageError(f"{self._place(row, at)} {found}", where=self.path, hint=hint)


def read_table(path: str, names: Sequence[str] = ()) -> Table:
    """The first full row is a header if it has one of `names`, or if none of it is a number."""
    text, delimiters = file_text(path), "\t;,|"
    if stated := re.match(r'"?sep=(.)"?\n', text):
        text, delimiters = text[stated.end() - 1 :], stated[1]
    options = ((each, _rows(text, each, path)) for each in delimiters + " " * (not stated))
    splitting = (pair for pair in options if _usual_width(pair[1]) > 1 and _is_plausible(*pair))
    delimiter, rows = next(splitting, None) or (",", _rows(text, ",", path))
    rows = [row for row in rows if not row.cells[0].startswith("#") or row is rows[0] or row.cells[1:]]
    while len(rows) > 1 and _is_title(rows[0], rows[1]):
        del rows[0]
    filled = (at for row in rows for at, cell in enumerate(row.cells, 1) if cell.strip())
    width = max(filled, default=0)
    for row in (row for row in rows if len(row.cells) < width):
        raise CorruptFileError(
            f"line {row.line} has {len(row.cells)} of {width} columns",
            where=path,
            hint="Give each row the same columns, and leave out notes and totals.",
        )
    used = [at for at in range(width) if any(row.cells[at].strip() for row in rows)]
    rows, header = [Row(line, [cells[at] for at in used]) for line, cells in rows], None
    if rows and _is_header(rows[0].cells, names):
        header = [cell.strip().removeprefix("#").strip() for cell in rows.pop(0).cells]
        if header[1:] and header[0] in ("", "Unnamed: 0"):  # The index that pandas and R write.
            rows, header = [Row(line, cells[1:]) for line, cells in rows], header[1:]
    if not rows:
        raise CorruptFileError("has no rows of values", where=path, hint="Write one sample in each row.")
    return Table(path, delimiter, header, rows)


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.strip().casefold())


def _plain(cell: str) -> str:
    return cell.translate(_PLAIN).strip().lower()


def _rows(text: str, delimiter: str, path: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [Row(reader.line_num, cells) for cells in reader if "".join(cells).strip(" \x1a")]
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
    is_words = not any(_NUMERIC.fullmatch(_plain(cell)) for cell in words)
    is_alone = len(words) == 1 and bool(row.cells[0].strip())
    return (
        is_words
        and is_alone
        and (
            len(cells) > 1
            or (not _NUMERIC.fullmatch(_plain(cells[0])) and bool(row.cells[1:] or below.line > row.line + 1))
        )
    )


def _is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    if not {*map(column_key, names)}.isdisjoint(map(column_key, cells)):
        return True
    is_indexed = [cell.strip() for cell in cells] == ["", *map(str, range(len(cells) - 1))]
    return is_indexed or not any(_NUMERIC.fullmatch(_plain(cell)) for cell in cells)
