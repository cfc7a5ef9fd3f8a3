"""A box that completes paths."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.suggester import Suggester
from textual.widgets import Input


def completions(typed: str) -> list[str]:
    """A folder's ends in its separator. Hidden files are offered once their dot is typed."""
    folder, start = os.path.split(typed)
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or os.curdir) as found:
        entries = (each for each in found if each.name.startswith(start) and each.name.isprintable())
        shown = (each for each in entries if start or not each.name.startswith("."))
        return sorted(typed + each.name[len(start) :] + os.sep * each.is_dir() for each in shown)
    return []


class _Completer(Suggester):
    def __init__(self, choices: Sequence[str] | None) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._choices = choices

    async def options(self, value: str) -> list[str]:
        if self._choices is not None:
            return [each for each in self._choices if each.startswith(value)]
        return await asyncio.to_thread(completions, value)

    async def get_suggestion(self, value: str) -> str | None:
        return next(iter(await self.options(value)), None)


class PathBox(Input):
    """Tab completes as a shell does, and goes to the next box where there is nothing to complete.

    With `choices`, it completes those.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "complete", show=False),
        Binding("down", "app.focus_next", show=False),
        Binding("up", "app.focus_previous", show=False),
    ]

    def __init__(self, value: str = "", placeholder: str = "", choices: Sequence[str] | None = None) -> None:
        self._completer = _Completer(choices)
        super().__init__(value, placeholder, suggester=self._completer, compact=True)
        self.cursor_blink = False

    async def action_complete(self) -> None:
        options = await self._completer.options(self.value) if self.value else []
        shared = os.path.commonprefix(options)  # noqa: RUF071 - It is wanted letter by letter.
        if len(shared) > len(self.value):
            self.value, self.cursor_position = shared, len(shared)
        elif options[1:] and self.value not in options:
            names = (
                each[len(os.path.dirname(each.rstrip(os.sep))) :].lstrip(os.sep) for each in options[:12]
            )
            self.notify("  ".join(names) + "  …" * bool(options[12:]), markup=False)
        else:
            self.screen.focus_next()
