"""Names and strings from files, made safe to show and to paste into a shell."""

import shlex
from collections.abc import Iterable

from ckptscope.sources.redaction import redact


def safe(text: str) -> str:
    """`text` with a backslash escape for all that a terminal would act on or hide.

    That covers ESC and the other controls, bidi overrides, and surrogates. Applying it twice changes nothing.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # A byte that was not UTF-8, kept by `surrogateescape`.
        return f"\\x{ord(char) - 0xDC00:02x}"
    if "\x80" <= char <= "\xff":  # Spelt so that it cannot be taken for such a byte.
        return f"\\u{ord(char):04x}"
    return char.encode("unicode_escape").decode()


def text_of(stored: bytes) -> str:
    """A stored string as text, with backslash escapes for bytes that are not UTF-8."""
    return stored.decode("utf-8", "backslashreplace")


def cell_width(text: str) -> int:
    """How many terminal cells safe text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shorten(text: str, most: int) -> str:
    """For values and messages. Names are never cut."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def shell_word(word: str) -> str:
    """`word`, quoted so that a shell passes it on unchanged."""
    if word.isprintable():
        return shlex.quote(word)
    stored = word.encode("utf-8", "surrogateescape")
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in stored)
    return f"$'{''.join(spelt)}'"


def command_line(*words: str) -> str:
    """A ckptscope command that can be pasted into a shell."""
    return " ".join(["ckptscope", *(shell_word(redact(word)) for word in words)])


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """`1 tensor`, `1,200 tensors`."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def joined(words: Iterable[str]) -> str:
    """`a, b and c`."""
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def listed(names: Iterable[str], most: int = 5) -> str:
    """`a, b and 3 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
