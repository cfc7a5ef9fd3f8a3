"""Rules of the form REGEX=TEXT, applied to names."""

import re
from collections.abc import Sequence

from ckptscope.errors import UsageError


def rename(names: Sequence[str], rules: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names after each rule in turn, and the rules that matched none of them."""
    renamed, idle = list(names), []
    for rule in rules:
        pattern, equals, replacement = rule.partition("=")
        if not equals:
            raise UsageError(f"`rename=` {rule!r} has no `=`", hint="Write REGEX=TEXT, such as '^old/=new/'.")
        try:
            compiled = re.compile(pattern)
            results = [compiled.subn(replacement, name) for name in renamed]
        except (re.error, IndexError, OverflowError) as error:
            hint = r"It is REGEX=TEXT, as for Python's re.sub. In REGEX, write \x3d for `=`."
            raise UsageError(f"`rename=` {rule!r} is invalid: {error}", hint=hint) from None
        renamed = [name for name, _ in results]
        if not any(count for _, count in results):
            idle.append(rule)
    return renamed, idle
