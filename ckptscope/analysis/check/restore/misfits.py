"""The usual reasons why a stored weight has another shape: a grown vocabulary, or a new head."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ckptscope.analysis.pairing.engine import Item
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.model import Role

_EMBEDDING = re.compile(r"embed|\bwte\b|\bshared\b", re.I)
_HEAD = re.compile(r"head|classif|logits|score|predict|output|\b(fc|cls|top|final)\b", re.I)


class Pair(NamedTuple):
    stored: Item
    wanted: Item
    doubt: str | None
    """Why this is a guess."""

    @property
    def resizing(self) -> tuple[int, int] | None:
        """The stored and the wanted size of the one axis in which they differ."""
        ours, theirs = self.stored.shape or (), self.wanted.shape or ()
        changes = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != b]
        if len(ours) != len(theirs) or len(changes) != 1 or changes[0][0] is None or changes[0][1] is None:
            return None
        return changes[0][0], changes[0][1]


def grown_embeddings(misfits: Sequence[Pair]) -> list[Pair]:
    """Tables that need more rows, and the output layers that follow them."""
    tables = [
        pair
        for pair in misfits
        if _EMBEDDING.search(pair.wanted.label) and (sizes := pair.resizing) and sizes[0] < sizes[1]
        if (pair.stored.shape or ())[1:] == (pair.wanted.shape or ())[1:] != ()
    ]
    return [pair for pair in misfits if pair.resizing in {table.resizing for table in tables}]


def new_head(misfits: Sequence[Pair], wanted: Sequence[Item]) -> list[Pair]:
    """Layers with another number of outputs, when no other layer has another shape."""
    layers = {parse_name(p.wanted.label).layer for p in misfits if p.wanted.role is Role.PARAMETER}
    last = [parse_name(item.label).layer for item in wanted if item.role is Role.PARAMETER][-1:]
    is_head = all(_HEAD.search(layer) or layer in last for layer in layers)
    sizes = {pair.resizing for pair in misfits}
    return list(misfits) if layers and is_head and len(sizes) == 1 and None not in sizes else []
