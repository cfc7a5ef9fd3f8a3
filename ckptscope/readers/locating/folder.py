"""A folder's entries, listed once, or asked for by name where it cannot be listed."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from typing import TypeVar

from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.sources import Location, Source

_Seen = TypeVar("_Seen")


class Folder:
    def __init__(self, location: Location) -> None:
        self.location = location

    @cached_property
    def _entries(self) -> dict[str, Location] | None:
        children = self.location.children()
        return None if children is None else {child.name: child for child in children}

    @cached_property
    def _without_case(self) -> dict[str, Location]:
        return {name.lower(): entry for name, entry in (self._entries or {}).items()}

    @property
    def is_listed(self) -> bool:
        return self._entries is not None

    @cached_property
    def names(self) -> list[str]:
        """Less the `._name` files in which macOS keeps attributes. Empty if the folder cannot be listed."""
        return [name for name in self._entries or () if not name.startswith("._")]

    def file(self, *names: str) -> Location | None:
        """The first file that has one of these names, in any case."""
        if self._entries is None:
            entries = [self.location / name for name in names]
        else:
            entries = [e for n in names if (e := self._entries.get(n) or self._without_case.get(n.lower()))]
        return next((entry for entry in entries if entry.is_file()), None)

    def check_access(self, name: str) -> None:
        """For a file that was not found: raise if that is because a server refuses it."""
        if self.location.is_remote and (not self.is_listed or name in self.names):
            with suppress(NotFoundError):
                (self.location / name).open().close()


def peek(file: Location, look: Callable[[Source], _Seen]) -> _Seen | None:
    """What `look` makes of the file. None if it cannot be read."""
    with suppress(CkptscopeError), closing(file.open()) as source:
        return look(source)
    return None
