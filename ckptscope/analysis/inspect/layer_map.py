"""Tensors in a grid, with a row for each kind and a column for each layer, in which an odd one stands out."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.repeats import without_serial
from ckptscope.analysis.inspect.scopes import natural_key

Cell = tuple[int, int]
_LAYER = re.compile(r"(.*?[0-9]+(?:[./](?:layers?[./_]|blocks?[./_])?[0-9]+)*)[./_](.*[^0-9].*)")
_MIN_PEERS = 3


class LayerMap:
    def __init__(self, entries: Iterable[Entry]) -> None:
        """Scalars and optimizer state are left out."""
        shown = (entry for entry in entries if entry.owner is None and entry.tensor.size > 1)
        placed, counts = dict[tuple[str, str], Entry](), Counter[str]()
        for entry in sorted(shown, key=lambda entry: natural_key(entry.name)):
            kind, layer = _kind_and_layer(bare := without_serial(entry.name))
            kind += f" {entry.tensor.ndim}-D" * bool(layer and bare != entry.name)
            if (
                not kind or (not layer and bare != entry.name) or (kind, layer) in placed
            ):  # A name such as `MatMul_71` tells nothing but its order.
                kind = "\N{MULTIPLICATION SIGN}".join(map(str, entry.tensor.shape))
                layer = f"#{counts[kind]}"
                counts[kind] += 1
            placed[kind, layer] = entry
        sizes = Counter(kind for kind, _ in placed)
        self.kinds = sorted(sizes, key=lambda kind: (sizes[kind] < _MIN_PEERS, natural_key(kind)))
        self.layers = sorted({layer for _, layer in placed}, key=natural_key)
        rows, columns = ({name: at for at, name in enumerate(each)} for each in (self.kinds, self.layers))
        self.cells = {(rows[kind], columns[layer]): entry for (kind, layer), entry in placed.items()}

    def compared(self, figure: Callable[[Entry], float | None]) -> dict[Cell, Compared]:
        """Each known figure against the median of its row or, in a row of only a few, of all."""
        values = {cell: value for cell, entry in self.cells.items() if (value := figure(entry)) is not None}
        rows: dict[int, list[float]] = {}
        for (row, _), value in values.items():
            rows.setdefault(row, []).extend([value] * math.isfinite(value))
        whole = _usual([value for row in rows.values() for value in row])
        usual = {row: _usual(own) if len(own) >= _MIN_PEERS else whole for row, own in rows.items()}
        return {
            cell: Compared(value, usual[cell[0]], len(rows[cell[0]]) >= _MIN_PEERS)
            for cell, value in values.items()
        }


class Compared(NamedTuple):
    value: float
    """NaN for a tensor that is not finite."""
    usual: float
    has_peers: bool

    @property
    def octaves(self) -> float:
        """How many times the usual value must be doubled to give this one."""
        if self.value == self.usual or math.isnan(self.value):
            return self.value * 0
        return (
            math.log2(self.value) - math.log2(self.usual)
            if self.value and self.usual
            else (math.copysign(math.inf, self.value - self.usual))
        )

    @property
    def oddness(self) -> tuple[float, float]:
        """For sorting."""
        if math.isnan(self.value):
            return math.inf, 0
        return min(abs(self.octaves), 1e4) * self.has_peers, self.value


def _usual(values: list[float]) -> float:
    return median(values) if values else 0.0


def _kind_and_layer(name: str) -> tuple[str, str]:
    if found := _LAYER.fullmatch(name):
        return found[2], found[1]
    at = max(name.rfind("/"), name.rfind("."))
    return ("" if name[-1:].isdigit() else name[at + 1 :]), name[: max(at, 0)]
