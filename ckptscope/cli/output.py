"""Results go to stdout; notes and errors go to stderr."""

import codecs
import io
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import IntEnum
from itertools import chain, islice
from typing import Any, NoReturn, TextIO

import typer

from ckptscope.analysis.report import Verdict, plain_data, simplified
from ckptscope.errors import AccessError, CkptscopeError, quote_names
from ckptscope.render.layout.lines import Line, Styled, bad, dim, to_ansi, to_plain, warn
from ckptscope.render.layout.text import as_flags
from ckptscope.render.plots.bars import ASCII_STAND_INS
from ckptscope.sources.redaction import redact

_PIPED_WIDTH = 80
_LINES_PER_WRITE = 512


class ExitCode(IntEnum):
    OK = 0
    FINDING = 1
    FAILED = 2
    # As a shell reports a program that SIGINT or SIGPIPE ended.
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def exit_with(verdict: Verdict) -> NoReturn:
    raise typer.Exit(
        {Verdict.PASS: ExitCode.OK, Verdict.FAIL: ExitCode.FINDING}.get(verdict, ExitCode.FAILED)
    )


def prepare_streams() -> None:
    """Make every character printable, whatever the locale, and turn on colour in Windows' console."""
    codecs.register_error("ckptscope", _stand_in)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    if sys.platform == "win32":
        from colorama import just_fix_windows_console

        just_fix_windows_console()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ckptscope")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    lacking = error.object[error.start : error.end]
    spelt = (ASCII_STAND_INS.get(char) or char.encode("unicode_escape").decode() for char in lacking)
    return "".join(spelt), error.end


def is_terminal(stream: TextIO | None = None) -> bool:
    """Whether a person is reading `stream`, which is stdout by default."""
    stream = stream or sys.stdout
    return stream is not None and stream.isatty()


def output_width() -> int:
    """The room for charts and flowed text. It is fixed for a pipe, so that output can be compared."""
    return shutil.get_terminal_size().columns if is_terminal() else _PIPED_WIDTH


def screen_height() -> int | None:
    """The rows of the terminal; None for a pipe, where nothing is folded away."""
    return shutil.get_terminal_size().lines if is_terminal() else None


def print_lines(lines: Iterable[Line]) -> None:
    """Print a result, as it is made."""
    texts = map(to_ansi if _wants_colour(sys.stdout) else to_plain, lines)
    while batch := list(islice(texts, _LINES_PER_WRITE)):
        write("\n".join(batch) + "\n")


def print_json(result: Mapping[str, Any]) -> None:
    """Print one strict JSON object. It may hold dataclasses, bytes, complex numbers and numpy values."""
    import json

    hinted = {key: plain_data(result[key]) for key in ("findings", "problems") if key in result}
    for item in chain(*hinted.values()):
        item["hint"] = item["hint"] and as_flags(item["hint"])
    result, indent = {**result, **hinted}, 2 if is_terminal() else None
    try:
        text = json.dumps(result, allow_nan=False, indent=indent, default=simplified)
    except ValueError:  # Few results hold a NaN, and walking a large one is slow.
        text = json.dumps(plain_data(result, spell_non_finite=True), allow_nan=False, indent=indent)
    write(text + "\n")


def write(text: str) -> None:
    """Write text that is known to be safe to stdout."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        # What is still buffered would fail again, and noisily, when Python exits.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(ExitCode.PIPE_CLOSED) from None
        raise AccessError(f"cannot write the output: {error.strerror}") from error


def note(*messages: str) -> None:
    for message in messages:
        _tell(dim("note:"), message)


def note_no_match(globs: Iterable[str]) -> None:
    note(f"no tensor matches {quote_names(globs)}; a part of a name needs * around it")


def warning(message: str, hint: str | None = None) -> None:
    _tell(warn("warning:"), message)
    if hint:
        _tell(dim("hint:"), hint)


def print_error(error: CkptscopeError, *, as_json: bool = False) -> None:
    if as_json:
        message, hint = (text and as_flags(redact(text)) for text in (error.summary, error.hint))
        with suppress(CkptscopeError, typer.Exit):
            print_json({"error": {"message": message, "hint": hint}})
    _tell(bad("error:"), error.summary)
    if error.hint:
        _tell(dim("hint:"), error.hint)


def _tell(label: Styled, message: str) -> None:
    first, *rest = as_flags(redact(message)).split("\n")
    # Later lines are indented, so that a name with a line break cannot pass for a message of ours.
    lines: list[Line] = [[label, " ", first], *(f"  {line}" for line in rest)]
    with suppress(OSError):
        for text in map(to_ansi if _wants_colour(sys.stderr) else to_plain, lines):
            print(text, file=sys.stderr, flush=True)


def _wants_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
