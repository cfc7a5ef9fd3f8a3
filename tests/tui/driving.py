"""Using the browser as a person does, without the pauses that `Pilot.press` makes after each key."""

import asyncio
from concurrent.futures import Future
from contextlib import asynccontextmanager

from safetensors.numpy import save_file
from textual import events
from textual.keys import _character_to_key

from ckptscope.readers import open_model
from ckptscope.tui.app import Browser
from ckptscope.tui.workspace import Workspace

_QUIET_ROUNDS = 3
_FRAMES_SECONDS = 0.1


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def view(self):
        return self.app.view

    @property
    def name(self):
        return self.view.selected().name

    @property
    def screen(self):
        """Its text, as the terminal would show it."""
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def last_notice(self):
        return [notice.message for notice in self.app._notifications][-1].replace("\n", " ")

    def send(self, *keys):
        for key in keys:
            is_character = len(key) == 1
            name = _character_to_key(key) if is_character else key
            self.app.post_message(events.Key(name, key if is_character else None))

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.wait_until_idle()

    async def type(self, text):
        self.send(*text)
        await self.wait_until_idle()

    async def find(self, text):
        await self.press("/")
        await self.type(text)
        await self.press("enter")

    async def answer(self, text):
        await self.type(text)
        await self.press("enter")

    async def wait_for(self, text):
        """For what Textual does on its own timers."""
        async with asyncio.timeout(30):
            while text not in self.screen:
                await self.pilot.pause(0.05)

    async def steady_screen(self):
        """The screen once it has stopped changing, with what lies behind a dialog drawn afresh."""
        earlier = None
        async with asyncio.timeout(30):
            while True:
                for screen in self.app.screen_stack:
                    for widget in screen.walk_children(with_self=True):
                        widget.refresh()
                await asyncio.sleep(_FRAMES_SECONDS)
                await self.wait_until_idle()
                if (now := self.screen) == earlier:
                    return now
                earlier = now

    async def wait_until_idle(self):
        """Until no worker runs, and messages have stopped leading to others."""
        quiet = 0
        async with asyncio.timeout(60):
            while quiet < _QUIET_ROUNDS and self.app.is_running:
                await self.pilot.pause(0)
                is_busy = any(not worker.is_finished for worker in self.app.workers)
                quiet = 0 if is_busy or self._has_backlog() else quiet + 1
                await asyncio.sleep(0.002 if is_busy else 0)

    def _has_backlog(self):
        """Layout, and what waits for it, run on a timer."""
        if not self.app.is_running:
            return False
        screen = self.app.screen
        nodes = [self.app, *screen.walk_children(with_self=True)]
        typed = isinstance(self.app, Browser) and self.app.keys.backlog
        return (
            typed
            or screen._layout_required
            or screen._callbacks
            or any(node.message_queue_size for node in nodes)
        )


@asynccontextmanager
async def browsing(path, size=(80, 24), first_view="variables", **options):
    with open_model(path) as model:
        opening = Future()
        opening.set_result(Workspace(model, **options))
        app = Browser(opening, first_view)
        app.NOTIFICATION_TIMEOUT = 3600  # A slow machine must not miss one.
        async with app.run_test(size=size) as pilot:
            user = User(pilot)
            await user.wait_until_idle()
            yield user


def saved(folder, **tensors):
    save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"
