"""What follows from weights alone, such as their unpacked or widened values, is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.backend import Backend


class Kept:
    """Arrays are known by their identity, as none of these is ever written to."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._arrays: dict[int, Array] = {}
        self._derived: dict[Hashable, tuple[Array, Sequence[Array | None], int]] = {}
        """Each with its sources and its size."""
        self._used_nbytes = 0

    @cached_property
    def _room_nbytes(self) -> int:
        return self._backend.free_nbytes() // 2

    def add(self, array: Array) -> None:
        self._arrays[id(array)] = array

    def discard(self, array: Array) -> None:
        """What was derived from it goes too, and leaves its room to others."""
        if self._arrays.pop(id(array), None) is None:
            return
        for key, (_, sources, _) in list(self._derived.items()):
            if any(each is array for each in sources) and (entry := self._derived.pop(key, None)):
                self._used_nbytes -= entry[2]
                self.discard(entry[0])

    def derived(
        self, key: Hashable, sources: Sequence[Array | None], nbytes: int, make: Callable[[], Array]
    ) -> Array | None:
        """None unless every source is kept, and all such arrays fit in half of the memory that was free."""
        if not all(each is None or id(each) in self._arrays for each in sources):
            return None
        if (key := (key, *map(id, sources))) not in self._derived:
            if self._used_nbytes + nbytes > self._room_nbytes:
                return None
            self._derived[key] = make(), sources, nbytes
            self._used_nbytes += nbytes
            self.add(self._derived[key][0])
        return self._derived[key][0]
