"""What follows from weights alone, such as their unpacked or widened values, is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.backend import Backend


class Kept:
    """Arrays are known by their identity, as none of these is ever written to."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._arrays: dict[int, Array] = {}
        self._derived: dict[Hashable, tuple[Array, Sequence[Array | None]]] = {}
        """With the sources, so that no other array can take their identities."""
        self._room: int | None = None

    def add(self, array: Array) -> None:
        self._arrays[id(array)] = array

    def discard(self, array: Array) -> None:
        self._arrays.pop(id(array), None)

    def derived(
        self, key: Hashable, sources: Sequence[Array | None], nbytes: int, make: Callable[[], Array]
    ) -> Array | None:
        """None unless every source is kept, and all such arrays fit in half of the memory that was free."""
        if not all(each is None or id(each) in self._arrays for each in sources):
            return None
        if (key := (key, *map(id, sources))) not in self._derived:
            room = self._backend.free_nbytes() // 2 if self._room is None else self._room
            self._room = room - nbytes * (nbytes <= room)
            if nbytes > room:
                return None
            self._derived[key] = make(), sources
            self.add(self._derived[key][0])
        return self._derived[key][0]
