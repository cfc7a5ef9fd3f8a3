"""Embeddings that a converter looked up ahead of time, as their ids are the same for every input."""

from __future__ import annotations

import re

import numpy as np

from ckptscope.analysis.pairing.axes import squeezed
from ckptscope.analysis.pairing.engine import Found
from ckptscope.analysis.pairing.samples import ALIKE, without_likes
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family, Tensor
from ckptscope.model.storage.base import Values

_TABLE = re.compile(r"embed|wpe|(^|[._/])(pos|pe($|[._/]))", re.I)
_MAX_SIZE = 1 << 23


def lookups(source: Weights, converted: Weights) -> Found:
    """One row of a table throughout, as for token types, or rows in their order, as for positions."""
    tables = [key for key in source.free() if _is_table(source, key)]
    if not tables or converted.model.graph is None:
        return
    alone = {*without_likes(source, converted)}
    tables = [key for key in tables if key in alone]
    for partner in without_likes(converted, source) if tables else ():
        held = converted.entries[partner].tensor
        is_added = (use := converted.use(partner)) is not None and use.facts.family is Family.ADD
        for key in (key for key in tables if is_added and held.size <= _MAX_SIZE):
            if source.shape(key)[-1] == held.shape[-1] and key not in source.taken:
                wanted = held.numpy().astype(np.float32)
                rows = _nearest_rows(source.entries[key].tensor.numpy().reshape(-1, held.shape[-1]), wanted)
                if np.linalg.norm(rows - wanted) < ALIKE * np.linalg.norm(wanted):
                    looked_up = Tensor.from_array(key, rows)
                    yield source.derive(key, looked_up, "the rows that are used", is_lossless=False), partner
                    break


def _is_table(side: Weights, key: str) -> bool:
    use, tensor = side.use(key), side.entries[key].tensor
    is_table = (
        use.facts.family in (Family.LOOKUP, Family.SLICE) if use else _TABLE.search(side.items[key].label)
    )
    return (
        bool(is_table) and tensor.ndim > 1 and len(squeezed(tensor.shape)) <= 2 and tensor.size <= _MAX_SIZE
    )


def _nearest_rows(table: Values, wanted: Values) -> Values:
    first = int(np.square(table - wanted.reshape(-1, wanted.shape[-1])[0]).sum(axis=1).argmin())
    length = next((size for size in wanted.shape[-2::-1] if size > 1), 1) if wanted.ndim > 1 else 1
    counted = np.minimum(first + np.arange(wanted.size // wanted.shape[-1]) % length, len(table) - 1)
    options: list[Values] = [table[ids].reshape(wanted.shape) for ids in (0 * counted + first, counted)]
    return min(options, key=lambda rows: float(np.linalg.norm(rows - wanted)))
