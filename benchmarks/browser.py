"""The browser in a pseudo-terminal: its first paint against an empty Textual app, and how it keeps up."""

from __future__ import annotations

import fcntl
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

from benchmarks import files
from benchmarks.measure import REPEATS, Command, Row, ckptscope, duration, python, within

_EMPTY_APP = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    BINDINGS = [("q", "quit")]

    def compose(self):
        yield Static("painted")

Empty().run()
"""
_ROWS, _COLUMNS = 50, 160
_PATIENCE = 60
_TYPING_GAP = 0.2
"""Seconds between keys at 60 words a minute."""
_REPEAT_GAP = 1 / 30
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$]*[a-zA-Z]")
_UP, _DOWN = "\x1b[A", "\x1b[B"


class Terminal:
    """A program on a pseudo-terminal, whose screen is watched for text."""

    def __init__(self, command: Command) -> None:
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
        settings = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        self._drawn, self._since = b"", time.perf_counter()
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | settings
        )
        os.close(theirs)

    def press(self, keys: str) -> None:
        self._drawn, self._since = b"", time.perf_counter()
        os.write(self._ours, keys.encode())

    def seconds_until(self, text: str) -> float:
        """From the start, or from the last key, until `text` has been drawn."""
        while text.encode() not in _ESCAPES.sub(b"", self._drawn):
            if not self._read(self._since + _PATIENCE - time.perf_counter()):
                raise TimeoutError(f"{text!r} was never drawn")
        return time.perf_counter() - self._since

    def idle(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while self._read(end - time.perf_counter()):
            pass

    def _read(self, seconds: float) -> bool:
        is_ready = seconds > 0 and bool(select.select([self._ours], [], [], seconds)[0])
        if is_ready:
            self._drawn += os.read(self._ours, 1 << 16)
        return is_ready

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._ours)


def first_paints(*programs: tuple[Command, str]) -> list[float]:
    """Each program's median time to draw its text, after one round that warms the page cache."""

    def paint(command: Command, text: str) -> float:
        with Terminal(command) as terminal:
            return terminal.seconds_until(text)

    rounds = [[paint(*program) for program in programs] for _ in range(REPEATS + 1)][1:]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def filter_latencies(model: Path, query: str) -> list[float]:
    """For each key of `query` that changes the result, the time until the right count is on the screen."""
    from ckptscope import open as open_model

    with open_model(model) as opened:
        names = list(opened.tensors)
    counts = [sum(query[: at + 1] in name for name in names) for at in range(len(query))]
    with Terminal(ckptscope("browse", model)) as terminal:
        terminal.seconds_until("all tensors")
        terminal.press("/")
        terminal.idle(1)
        latencies = []
        for key, before, count in zip(query, [None, *counts], counts, strict=False):
            terminal.press(key)
            if count != before:
                latencies.append(terminal.seconds_until(f": {count:,} found"))
            terminal.idle(_TYPING_GAP)
        return latencies


def held_key_latency(model: Path) -> float:
    """The longest wait for the cursor, while arrow keys repeat over the largest tensors."""
    with Terminal(ckptscope("browse", model)) as terminal:
        terminal.seconds_until("all tensors")
        terminal.idle(0.5)
        terminal.press("/fc /W\r")
        terminal.seconds_until("L2 norm")
        waits = []
        for key in ([_DOWN] * 2 + [_UP] * 2) * 15:
            terminal.press(key)
            waits.append(terminal.seconds_until("▌"))
            terminal.idle(_REPEAT_GAP - waits[-1])
        return max(waits)


def browser() -> Iterator[Row]:
    """A large model's first paint is the browser's frame, so the time to its tree is given too."""
    large, many = files.alexnet(), files.many_tensors(100_000)
    empty, large_tree, many_frame, many_tree = first_paints(
        (python(_EMPTY_APP), "painted"),
        (ckptscope("browse", large), "fc1/"),
        (ckptscope("browse", many), "Variables"),
        (ckptscope("browse", many), "block_1/"),
    )
    peer = "an empty Textual app"
    yield within("`browse`, first paint with the tree, 250 MB checkpoint", large_tree, peer, empty, 2)
    yield within("`browse`, first paint, 100,000 tensors", many_frame, peer, empty, 5)
    listed = within("`browse`, until the tree is listed, 100,000 tensors", many_tree, peer, empty, 5)
    yield replace(listed, target="", met=None)
    slowest = max(filter_latencies(many, "layer_12/w3"))
    yield within("`browse`, slowest key of a filter, 100,000 tensors", slowest, "typing", _TYPING_GAP, 1)
    yield Row("`browse`, slowest held arrow key, 150 MB tensors", duration(held_key_latency(large)), "", "")
