"""Regular expressions that come from a model."""

from functools import lru_cache
from typing import Any

from ckptscope.runtime.arrays import OpError


@lru_cache(maxsize=256)
def compile_pattern(pattern: bytes, *, longest: bool = False) -> Any:
    """With RE2, as the frameworks do: its syntax is not Python's, and no pattern makes it hang.

    With `longest`, a search takes the longest match at a place, not that of the first alternative.
    """
    import re2

    options = re2.Options()
    options.log_errors = False
    options.longest_match = longest
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise OpError(f"{pattern!r} is not a regular expression") from None
