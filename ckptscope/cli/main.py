"""The entry point: which command was meant, and how its failures are reported."""

import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Annotated

import typer

from ckptscope import __version__
from ckptscope.cli.help import Command, Program
from ckptscope.cli.output import ExitCode, prepare_streams, print_error, print_lines
from ckptscope.errors import CkptscopeError, NotFoundError, UsageError, nearest_names, quote_names, unexpected

COMMANDS = (
    "inspect",
    "browse",
    "get-tensor",
    "collections",
    "graph",
    "run",
    "extract",
    "check",
    "diff",
    "timeline",
    "export",
)
"""In the order of the help. `get-tensor` is the function `get_tensor` of `cli/get_tensor.py`, beside which
`EXAMPLES` lists some command lines. A module is imported only to run its command or to show help."""

_EXAMPLES = (
    "ckptscope inspect model-330000",
    "ckptscope get-tensor model-330000 fc1/W --stats",
    "ckptscope model.onnx",
)
_OBJECTS_PER_COLLECTION = 100_000
"""A model is many small objects that all stay alive, so looking for cycles often is wasted time."""
_OWN_OPTIONS = ("--help", "-h", "--version", "--install-completion", "--show-completion")


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    prepare_streams()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    words = list(sys.argv[1:] if args is None else args)
    report = partial(print_error, as_json="--json" in words)
    try:
        with _clean_exit_on_signals():
            return _run(words)
    except CkptscopeError as error:
        report(error)
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except MemoryError:
        report(CkptscopeError("out of memory", hint="Ask for a part: a slice, or --match."))
    except Exception as error:  # Python's own status for it, 1, would read as a finding.
        if os.environ.get("CKPTSCOPE_DEBUG"):
            raise
        report(unexpected(error))
    return ExitCode.FAILED


def _run(args: list[str]) -> int:
    is_completing = "_CKPTSCOPE_COMPLETE" in os.environ
    if is_completing or (args and args[0] in _OWN_OPTIONS):
        command, names = [], [] if args == ["--version"] else COMMANDS
    else:
        args = _command_first(args)
        command = names = args[:1]
    program = typer.main.get_command(_application(names, with_completion=not command))
    try:
        status = program.main(args, "ckptscope", standalone_mode=False, windows_expand_args=False)
    except typer.TyperException as error:
        usage = " ".join(["ckptscope", *command, "--help"])
        raise UsageError(error.format_message(), hint=f"`{usage}` shows the usage.") from None
    return int(status or ExitCode.OK)


def _command_first(args: list[str]) -> list[str]:
    """The arguments, led by their command. A model alone, or nothing at all, means `browse`."""
    for at, word in enumerate(args):
        if word.startswith("-") or (at and args[at - 1] in ("-m", "--model", "--graph", "--adapter")):
            continue
        if word in COMMANDS:
            return [word, *args[:at], *args[at + 1 :]]
        if re.fullmatch(r"[A-Za-z][A-Za-z_-]*", word):
            _refuse_misspelt_command(word)
        break
    return ["browse", *args]


def _refuse_misspelt_command(word: str) -> None:
    from ckptscope.readers import open_model

    try:
        open_model(word).close()
    except NotFoundError:
        if near := nearest_names(word, list(COMMANDS), count=1):
            hint = f"Did you mean {quote_names(near)}?"
        elif os.path.exists(word):
            return
        else:
            hint = f"The commands are {', '.join(COMMANDS)}."
        raise UsageError(f"{word!r} is neither a command nor a model", hint=hint) from None
    except CkptscopeError:
        return  # It is meant as a model, and the browser will say what is wrong with it.


def _application(names: Iterable[str], *, with_completion: bool) -> typer.Typer:
    application = typer.Typer(
        cls=Program,
        add_completion=with_completion,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback(epilog="\n".join(_EXAMPLES))(_ckptscope)
    for name in names:
        identifier = name.replace("-", "_")
        module = import_module(f"ckptscope.cli.{identifier}")
        application.command(name, cls=Command, epilog="\n".join(module.EXAMPLES))(getattr(module, identifier))
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        print_lines([f"ckptscope {__version__}"])
        raise typer.Exit


def _ckptscope(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Look inside model checkpoints, and re-run any part of them, without their framework.

    With a model and no command, or with nothing at all, it opens the browser.
    """


@contextmanager
def _clean_exit_on_signals() -> Iterator[None]:
    """Unwind on `kill` or a dropped terminal, so that a half-written output is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
    previous = {each: signal.getsignal(each) for each in numbers}

    def leave(number: int, frame: object) -> None:
        for each in previous:  # A hang-up comes twice, from the shell and from the terminal.
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    for each, handler in previous.items():
        signal.signal(each, handler if handler is signal.SIG_IGN else leave)  # As under nohup.
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
