"""Words and lists of names, for sentences."""

import re
from collections.abc import Iterable, Sequence

_KEYWORD = re.compile(r"`([a-z_0-9]+)=(?:True|'?([\w.-]+)'?|\{'([^`]+)': '?([^`']+)'?\})?`")


def cell_width(text: str) -> int:
    """How many terminal cells safe text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shorten(text: str, most: int) -> str:
    """For values and messages. Names are never cut."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def plural(count: int, noun: str) -> str:
    """`1 tensor`, `1,200 tensors`."""
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def joined(words: Iterable[str]) -> str:
    """`a, b and c`."""
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def listed(names: Iterable[str], most: int = 5) -> str:
    """`a, b and 3 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def unchecked_phrase(not_checked: Sequence[tuple[str, str]]) -> str:
    """What is behind an unknown verdict, with the first reason."""
    names = dict.fromkeys(name for name, _ in not_checked)
    return (
        f"{listed(names, 2) if len(names) > 2 else joined(names)} could not be checked ({not_checked[0][1]})"
    )


def as_flags(message: str) -> str:
    """A library's message, with the keywords that it names worded as options of a command."""

    def option(found: re.Match[str]) -> str:
        keyword, word, key, value = found.groups()
        argument = f" {word}" if word else f" '{key}={value}'" if key else ""
        return f"--{keyword.replace('_', '-')}{argument}"

    return _KEYWORD.sub(option, message.replace("`diff_run`", "--run"))
