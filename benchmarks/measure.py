"""Timing two sides in turn, so that both meet the same machine."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

REPEATS = int(os.environ.get("CKPTSCOPE_BENCH_REPEATS", "5"))

# A child's peak memory starts at its parent's, so a bare interpreter stands between this process and it.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - started
print("\\n", seconds, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    work: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Process:
    seconds: float
    mib: float
    output: str

    def json(self) -> dict:
        return json.loads(self.output)


def ckptscope(*args: str | Path) -> Command:
    return [Path(sys.executable).with_name("ckptscope"), *args]


def python(code: str, *args: str | Path) -> Command:
    return [sys.executable, "-c", code, *args]


def run_process(command: Command, statuses: Sequence[int] = (0,)) -> Process:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, peak, status = done.stderr.split()[-3:]
    if int(status) not in statuses:
        raise RuntimeError(f"{command} exits with {status}:\n{done.stderr[-2000:]}")
    return Process(
        float(seconds), int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10), done.stdout
    )


def time_processes(
    *commands: Command, repeats: int = REPEATS, statuses: Sequence[int] = (0,)
) -> list[Process]:
    """Each command's best time and highest memory, after one round that warms the page cache."""
    rounds = [[run_process(command, statuses) for command in commands] for _ in range(repeats + 1)][1:]
    return [
        Process(min(run.seconds for run in runs), max(run.mib for run in runs), runs[0].output)
        for runs in zip(*rounds, strict=True)
    ]


def time_calls(*calls: Callable[[], object], repeats: int = REPEATS, burst: int = 1) -> list[float]:
    """Each call's best time. Sides take turns of `burst` calls, once the other's threads are idle."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(0.3)
            call()
            for _ in range(burst):
                started = time.perf_counter()
                call()
                taken.append(time.perf_counter() - started)
    return [min(taken) for taken in times]


def agree(what: str, ours: object, theirs: object, rtol: float = 1e-4) -> None:
    """A time counts only if both sides give the same answer, within `rtol` of its largest value."""
    if isinstance(theirs, set | dict | int):
        assert ours == theirs, f"{what}: the answers differ"
    else:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=rtol * np.abs(theirs).max(), err_msg=what)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.02)}f} ms"


def faster(work: str, ours: float, peer_name: str, peer: float, least: float | None) -> Row:
    target, met = ("", None) if least is None else (f"at least {least:g}x", peer / ours >= least)
    return Row(
        work, duration(ours), f"{peer_name}: {duration(peer)}", f"{peer / ours:.1f}x faster", target, met
    )


def within(work: str, ours: float, peer_name: str, peer: float, most: float | None) -> Row:
    target, met = ("", None) if most is None else (f"at most {most:g}x", ours <= most * peer)
    return Row(
        work, duration(ours), f"{peer_name}: {duration(peer)}", f"{ours / peer:.2f}x its time", target, met
    )


def memory(work: str, ours: float, peer_name: str, peer: float, most: float) -> Row:
    return Row(
        f"{work}, memory",
        f"{ours:.0f} MiB",
        f"{peer_name}: {peer:.0f} MiB",
        "",
        f"under {most} MiB",
        ours < most,
    )
