"""Regular expressions that come from a model's files. RE2 matches them in linear time."""

from functools import lru_cache
from typing import Any

from ckptscope.errors import UnsupportedError


def fits_pattern(pattern: str, text: str, where: str) -> bool:
    """As `re.match`."""
    if (compiled := _compiled(pattern)) is None:
        raise UnsupportedError(
            f"its config has the pattern {pattern!r:.80}, which is invalid or looks ahead or behind",
            where=where,
            hint="Write the pattern without look-around, or list the layers by name.",
        )
    return compiled.match(text.encode(errors="replace")) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return None
