"""The edges between rows, drawn in lanes as `git log --graph` draws branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MAX_LANES = 12
_JOINTS = {True: "├┼┤", False: "╰┴╯"}
"""By whether the lane goes on: at the left end of the row's line, within it, and at its right end."""


class Lanes(NamedTuple):
    above: str
    """The lanes that pass a line put in above the row."""
    row: str


def draw_lanes(sources: Sequence[Sequence[int]], lasting: Mapping[int, int]) -> list[Lanes]:
    """A row's value has a lane until its last reader, which takes the lane over.

    The lanes of the `lasting` ones go on to the given rows, as each repeat of a block reads them.
    """
    last: dict[int, float] = {source: at for at, read in enumerate(sources) for source in read}
    last |= {source: until + 0.5 for source, until in lasting.items() if last.get(source, 0) <= until}
    lanes: list[int | None] = []
    drawn, resting = [], -1
    for at, read in enumerate(sources):
        lanes = [None if held is None or last[held] < at else held for held in lanes]
        above = " ".join(" " if held is None else "│" for held in lanes)
        met = [lane for lane, held in enumerate(lanes) if held in read]
        ending = [lane for lane in met if last[lanes[lane] or 0] == at]
        # Directly under a row that nothing reads, a new one would seem to read it.
        free = (lane for lane, held in enumerate(lanes) if held is None and lane != resting)
        own = ending[0] if ending else next(free, len(lanes))
        lanes += [None] * (own + 1 - len(lanes))
        low, high = min([own, *met]), max([own, *met])
        cells = []
        for lane, held in enumerate(lanes):
            cell = "│" if held is not None else "─" if low < lane < high else " "
            if lane in met:
                cell = _JOINTS[lane not in ending][(lane > low) + (lane == high)] if lane != own else cell
            cells += [cell if lane != own else "●" if read else "○", "─" if low <= lane < high else " "]
        for lane in ending:
            lanes[lane] = None
        lanes[own], resting = (at, -1) if at in last else (None, own)
        drawn.append(Lanes(_cut(above), _cut("".join(cells))))
    return drawn


def _cut(text: str) -> str:
    text = text.rstrip()
    return text if len(text) < 2 * _MAX_LANES else text[: 2 * _MAX_LANES - 2] + "…"
