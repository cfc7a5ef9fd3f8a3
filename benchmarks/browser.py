"""The browser in a pseudo-terminal: its first paint against an empty Textual app, and how it keeps up."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import files
from benchmarks.measure import REPEATS, Command, Row, ckptscope, duration, python, within
from benchmarks.terminal import Terminal

_EMPTY_APP = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    BINDINGS = [("q", "quit")]

    def compose(self):
        yield Static("painted")

Empty().run()
"""
_TYPING_GAP = 0.2
"""Seconds between keys at 60 words a minute."""
_REPEAT_GAP = 1 / 30
_UP, _DOWN = "\x1b[A", "\x1b[B"


def first_paints(*programs: tuple[Command, str]) -> list[float]:
    """Each program's best time to draw its text, after one round that warms the page cache."""

    def paint(command: Command, text: str) -> float:
        with Terminal(command) as terminal:
            return terminal.seconds_until(text)

    rounds = [[paint(*program) for program in programs] for _ in range(REPEATS + 1)][1:]
    return [min(times) for times in zip(*rounds, strict=True)]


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


def graph_latencies(model: Path) -> tuple[float, float]:
    """From the key until the layers are drawn; and meanwhile, until the screen says that it is at work."""
    with Terminal(ckptscope("browse", model)) as terminal:
        terminal.seconds_until("all tensors")
        terminal.idle(1)
        terminal.press("4")
        answered = terminal.seconds_until("Layers")
        return terminal.seconds_until("parameters ·"), answered


def browser() -> Iterator[Row]:
    large, many = files.alexnet(), files.many_tensors(100_000)
    empty, large_tree, many_tree = first_paints(
        (python(_EMPTY_APP), "painted"),
        (ckptscope("browse", large), "fc1/"),
        (ckptscope("browse", many), "block_1/"),
    )
    peer = "an empty Textual app"
    yield within("`browse`, first paint with the tree, 250 MB checkpoint", large_tree, peer, empty, 2)
    yield within("`browse`, first paint with the tree, 100,000 tensors", many_tree, peer, empty, 5)
    slowest = max(filter_latencies(many, "layer_12/w3"))
    yield within("`browse`, slowest key of a filter, 100,000 tensors", slowest, "typing", _TYPING_GAP, 1)
    yield Row("`browse`, slowest held arrow key, 150 MB tensors", duration(held_key_latency(large)), "", "")
    drawn, answered = map(
        min,
        zip(*(graph_latencies(files.training_graph()) for _ in range(REPEATS)), strict=True),
    )
    work = "`browse`, the drawn graph of 22,507 nodes"
    yield Row(work, duration(drawn), f"its frame: {duration(answered)}", "", "under 2 s", drawn < 2)
