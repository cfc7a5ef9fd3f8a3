"""Tensors that store only some of their values; the others are zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

from ckptscope.limits import MAX_EXPANDED_NBYTES, check_limit
from ckptscope.model.storage.base import Storage, Values
from ckptscope.sources.checksum import Digest


class Entries(NamedTuple):
    places: Values
    """Flat indices."""
    values: Values


@dataclass(frozen=True, slots=True, eq=False)
class SparseStorage(Storage):
    decode: Callable[[], Entries]
    """Gives them in any order, and verifies any checksum. It must pickle."""
    count: int
    where: str
    has_checksum: bool = False
    adds_repeats: bool = False
    """Whether values at one place add up. If not, the last one counts."""

    def entries(self) -> Entries:
        """In order, each place once. They are shared: do not write to them."""
        return _in_order(self)

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        places, values = self.entries()
        if digest is not None:  # It is a pass over all values, and a few bytes can claim terabytes of zeros.
            check_limit("its dense size", self.count * values.itemsize, MAX_EXPANDED_NBYTES, where=self.where)
        dense = (
            np.full(stop - start, b"", object)
            if values.dtype == object
            else np.zeros(stop - start, values.dtype)
        )
        first, last = places.searchsorted((start, stop))
        dense[places[first:last] - start] = values[first:last]
        return dense


def aligned(storages: Sequence[SparseStorage]) -> tuple[tuple[Values, ...], Values]:
    """The values of each where any has an entry and at the first place where none has, and those places."""
    import numpy as np

    entries = [storage.entries() for storage in storages]
    places = reduce(np.union1d, (each.places for each in entries))
    gap = np.count_nonzero(places == np.arange(len(places)))
    places = np.insert(places, gap, gap) if gap < storages[0].count else places
    values = tuple(np.zeros(len(places), each.values.dtype) for each in entries)
    for filled, each in zip(values, entries, strict=True):
        filled[places.searchsorted(each.places)] = each.values
    return values, places


@lru_cache(4)
def _in_order(storage: SparseStorage) -> Entries:
    import numpy as np

    places, values = storage.decode()
    if (places[1:] > places[:-1]).all():
        return Entries(places, values)
    distinct, which = np.unique(places, return_inverse=True)
    merged = np.zeros(len(distinct), values.dtype)
    if storage.adds_repeats:
        np.add.at(merged, which, values)
    else:
        merged[which] = values
    return Entries(distinct, merged)
