"""Running a full-screen program as a person's terminal does."""

from __future__ import annotations

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

_ROWS, _COLUMNS = 50, 160
_PATIENCE = 60
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$]*[a-zA-Z]")


class Terminal:
    """A program on a pseudo-terminal, whose screen is watched for text."""

    def __init__(self, command: Sequence[object]) -> None:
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

    def exit_status(self) -> int:
        with suppress(OSError):  # Reading a terminal that nobody holds any more fails.
            while self._process.poll() is None and time.perf_counter() < self._since + _PATIENCE:
                self._read(0.05)
        return self._process.wait(_PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._ours)
