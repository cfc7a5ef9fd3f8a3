"""Names and strings from files, made safe to show and to paste into a shell."""

import re
import shlex
import sys
from collections.abc import Iterable
from itertools import islice

from ckptscope.sources.redaction import redact

_MAX_HTML_ROWS = 50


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


def shell_word(word: str) -> str:
    """`word`, quoted so that a shell passes it on unchanged."""
    if sys.platform == "win32":
        return _windows_word(safe(word))
    if word.isprintable():
        return shlex.quote(word)
    stored = word.encode("utf-8", "surrogateescape")
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in stored)
    return f"$'{''.join(spelt)}'"


def _windows_word(word: str) -> str:
    """cmd.exe keeps single quotes. Within double ones it still expands `%NAME%`, so each % goes outside."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    parts = (re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", part) for part in word.split("%"))
    return "^%".join(f'"{part}"' for part in parts)


def command_line(*words: str) -> str:
    """A ckptscope command that can be pasted into a shell."""
    return " ".join(["ckptscope", *(shell_word(redact(word)) for word in words)])


def html_table(captions: Iterable[str], header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """For a notebook. It ends after so many rows."""
    import html

    def cells(tag: str, items: Iterable[object]) -> str:
        texts = (f"{item:.6g}" if isinstance(item, float) else str(item) for item in items)
        return "".join(f'<{tag} style="text-align: left">{html.escape(safe(text))}</{tag}>' for text in texts)

    shown = list(islice(rows, _MAX_HTML_ROWS + 1))
    shown[_MAX_HTML_ROWS:] = [["..."] for _ in shown[_MAX_HTML_ROWS:]]
    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in shown)
    return f"{cells('p', captions)}<table><tr>{cells('th', header)}</tr>{body}</table>"
