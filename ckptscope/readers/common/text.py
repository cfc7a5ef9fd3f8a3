"""Text files as people's editors and shells save them."""

import json
from typing import Any

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.sources import Source


def read_text(source: Source) -> str:
    """A whole file's text, with no byte-order mark and with `\\n` for every line end."""
    check_limit("the size of the text", source.size, MAX_HEADER_NBYTES, where=source.path)
    data = source.span(0, source.size, "text").read()
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise CorruptFileError(
            f"is not {encoding.removesuffix('-sig').upper()} text at byte {error.start:,}",
            where=source.path,
            hint="If it was edited, save it again as UTF-8.",
        ) from None
    return _with_plain_line_ends(text)


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json_object(text: str | bytes, *, where: str) -> dict[str, Any]:
    """A JSON object in which no key comes twice, since readers differ on which of the two counts."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise ValueError("a name is given twice")
        return found

    try:
        value = json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        found = error.doc[error.pos : error.pos + 20] if isinstance(error, json.JSONDecodeError) else ""
        message = f"its JSON is damaged or cut short: {error}{f', at {found!r}' if found else ''}"
        hint = f"{AGAIN} If it was edited: JSON has no comments, and no comma before a closing bracket."
        raise CorruptFileError(message, where=where, hint=hint) from None
    if not isinstance(value, dict):
        raise CorruptFileError("its JSON is not an object", where=where, hint=AGAIN)
    return value


def leading_text(source: Source) -> str:
    """The start of a file as text, less leading spaces, to recognize it by. It never fails to decode."""
    head = source.head
    return _with_plain_line_ends(head.decode(json.detect_encoding(head), "replace")).lstrip()
