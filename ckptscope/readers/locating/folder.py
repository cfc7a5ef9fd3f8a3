"""A folder's entries, listed once, or asked for by name where it cannot be listed."""

from contextlib import suppress
from functools import cached_property

from ckptscope.errors import NotFoundError
from ckptscope.sources import Location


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

    def file(self, name: str) -> Location | None:
        """The file of that name, in any case."""
        if self._entries is None:
            entry: Location | None = self.location / name
        else:
            entry = self._entries.get(name) or self._without_case.get(name.lower())
        return entry if entry is not None and entry.is_file() else None

    def check_access(self, name: str) -> None:
        """For a file that was not found: raise if that is because a server refuses it."""
        if self.location.is_remote and (not self.is_listed or name in self.names):
            with suppress(NotFoundError):
                (self.location / name).open().close()
