"""Limits on what a file may declare, each well above what real models have."""

from ckptscope.errors import LimitError

MAX_HEADER_NBYTES = 512 << 20
"""One piece of metadata that is parsed in memory: a header, an index block, a text graph."""
MAX_NESTING = 64
"""Subgraphs in subgraphs, calls in calls, containers in containers."""
MAX_RANK = 32
MAX_ELEMENTS = 1 << 48
MAX_EXPANDED_NBYTES = 4 << 30
"""Values made from far fewer stored bytes, such as a constant that repeats one value."""


def check_limit(what: str, found: int, limit: int, *, where: str | None = None) -> None:
    if found > limit:
        raise LimitError(
            f"{what} is {found:,}, above the limit of {limit:,}",
            where=where,
            hint="Real models stay far below this limit, so the file is probably damaged.",
        )
