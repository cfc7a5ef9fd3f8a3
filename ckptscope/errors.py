"""Errors that say what went wrong, where, and what to do.

A message names an option by its keyword, as `match=` or `force=True`. The command line words that as a flag.
"""

from collections.abc import Iterable

AGAIN = "Copy or download the file again."
"""The hint for a damaged file."""


class CkptscopeError(Exception):
    """The base of every error that ckptscope raises."""

    def __init__(self, message: str, *, where: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.where = where
        self.hint = hint

    @property
    def summary(self) -> str:
        """The place and the fault, without the hint."""
        return f"{self.where}: {self.message}" if self.where else self.message

    def __str__(self) -> str:
        return f"{self.summary}\nhint: {self.hint}" if self.hint else self.summary


class UsageError(CkptscopeError):
    """What was asked for makes no sense: a bad option, index or feed."""


class BadIndexError(UsageError, IndexError):
    """An index that does not fit its tensor."""


class NotFoundError(CkptscopeError):
    """A file or a model is not there."""


class AccessError(CkptscopeError):
    """A file is there, but may not or cannot be read or written."""


class UnknownNameError(CkptscopeError, KeyError):
    """No tensor, node, variable or signature has that name."""


class CorruptFileError(CkptscopeError):
    """A file is cut short, damaged, or not what it claims to be."""


class ChecksumError(CorruptFileError):
    """The bytes are all there, but they are not those that were saved."""


class FileChangedError(CkptscopeError):
    """A file changed after it was opened."""


class UnsupportedError(CkptscopeError):
    """The input is sound, but needs a format, type, op or package that is not at hand."""


class LimitError(UnsupportedError):
    """The input goes past one of the stated limits."""


class RunError(CkptscopeError):
    """A graph cannot be run as asked, or one of its nodes failed."""


class MissingFeedError(RunError):
    """A run needs an input that was not fed."""


class NodeError(RunError):
    """A node could not compute its outputs from the inputs that it got."""


def missing_extra(what: str, extra: str, *, where: str | None = None) -> UnsupportedError:
    """The error for something that needs optional packages."""
    hint = f'''In ckptscope's folder run: pip install ".[{extra}]"'''
    return UnsupportedError(f"{what} needs the `{extra}` extra", where=where, hint=hint)


def unexpected(error: Exception) -> CkptscopeError:
    """What a person is told of a bug, in place of its traceback."""
    hint = "This is a bug in ckptscope. Set CKPTSCOPE_DEBUG=1 to see where, and please report it."
    return CkptscopeError(f"unexpected {type(error).__name__}: {error}", hint=hint)


def unknown_name(what: str, name: str, known: Iterable[str], *, where: str | None = None) -> UnknownNameError:
    """The error for a name that is not among `known`, with the nearest ones as its hint."""
    known = list(known)
    if near := nearest_names(name, known):
        hint = f"Did you mean {quote_names(near)}?"
    elif known:
        hint = f"There {'is' if len(known) == 1 else 'are'}: {quote_names(known, 8)}."
    else:
        hint = "There are none in this model."
    return UnknownNameError(f"no {what} named {name!r}", where=where, hint=hint)


def nearest_names(name: str, known: list[str], count: int = 3) -> list[str]:
    """The names most like `name`: close spellings first, then those that contain it."""
    import difflib
    import heapq

    wanted = name.lower()
    pairs = {wanted[i : i + 2] for i in range(min(len(wanted), 200))}
    # difflib is too slow for 100,000 names, so a cheap overlap count makes a shortlist for it.
    shortlist = heapq.nlargest(
        200, known, key=lambda other: (sum(map(other.lower().__contains__, pairs)), -len(other))
    )
    scored = [
        (difflib.SequenceMatcher(None, wanted[:200], other.lower()[:200]).ratio(), other)
        for other in shortlist
    ]
    scored.sort(key=lambda pair: -pair[0])
    return [other for ratio, other in scored if ratio >= 0.6 or (wanted and wanted in other.lower())][:count]


def quote_names(names: Iterable[str], most: int = 5) -> str:
    """`'a', 'b' and 3 more`, for a message."""
    names = list(names)
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
