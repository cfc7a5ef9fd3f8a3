"""Keys that arrive in a burst, as over SSH, each wait for the work that the one before started."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from textual import events
from textual.app import App
from textual.message_pump import MessagePump
from textual.widgets import Input
from textual.worker import Worker

_AWAITED = frozenset(("entries", "rows", "flow", "navigate", "plan", "submit", "tensor", "renderer"))
"""The groups of work whose result the next key may be meant for."""
_MAX_WAIT_SECONDS, _CLOSING_SECONDS = 1.0, 0.2
_ROUNDS = 3
"""A key leads to an action, that to a message, and that to a change of view."""


class KeyQueue:
    def __init__(self, app: App[Any]) -> None:
        self._app = app
        self._waiting: asyncio.Queue[events.Event] = asyncio.Queue()
        self._released: events.Event | None = None
        self._slow: WeakSet[Worker[Any]] = WeakSet()
        self.backlog = 0

    def holds(self, event: events.Event) -> bool:
        """Whether it has taken the event, to post it again in its turn. Those after a quit are dropped."""
        if isinstance(event, events.InputEvent | events.Paste) and not self._app.screen_stack:
            return True
        is_typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_held := is_typed and event is not self._released:
            self.backlog += 1
            self._waiting.put_nowait(event)
        return is_held

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            is_text = isinstance(self._app.focused, Input) and getattr(event, "key", "") != "enter"
            if not is_text:
                await self._finish_work()
            self._released = event
            self._app.post_message(event)
            await self._drain()
            self.backlog -= 1

    async def _finish_work(self) -> None:
        """Slow work is waited for once."""
        clock = asyncio.get_running_loop().time
        end = clock() + _MAX_WAIT_SECONDS
        while busy := [
            w for w in self._app.workers if w.group in _AWAITED and not (w.is_finished or w in self._slow)
        ]:
            if clock() > end:
                self._slow.update(busy)
            await asyncio.sleep(0.005)
            if all(each.is_finished for each in busy):
                await self._drain()

    async def _drain(self) -> None:
        """Messages bubble up from the focus, and so does a marker behind them."""
        app = self._app
        await _wait_for_messages(app, None)
        for _ in range(_ROUNDS):
            for node in (app.focused or app.screen).ancestors_with_self if app.screen_stack else ():
                await _wait_for_messages(node, None if node is app else _CLOSING_SECONDS)


async def _wait_for_messages(node: MessagePump, seconds: float | None) -> None:
    """Until the node has handled those in its queue. A widget that is being removed may never do so."""
    done = asyncio.Event()
    if node.call_later(done.set):
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
