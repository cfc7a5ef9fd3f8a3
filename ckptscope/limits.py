"""Limits on what a file may declare, each well above what real models have."""

from ckptscope.errors import LimitError

MAX_HEADER_NBYTES = 512 << 20
"""One piece of metadata that is parsed in memory: a header, an index block, a text graph."""
MAX_NESTING = 64
"""Subgraphs in subgraphs, calls in calls, containers in containers."""
MAX_RANK = 32
MAX_ELEMENTS = 1 << 48
"""A tensor past either is listed, but not read."""
MAX_LISTED_RANK = 255
MAX_LISTED_ELEMENTS = (1 << 63) - 1
"""No framework writes a tensor past either, so its file is refused."""
MAX_EXPANDED_NBYTES = 4 << 30
"""Values made from far fewer stored bytes, such as a constant that repeats one value."""
MAX_CALLED_NODES = 1_000_000
"""Nodes in functions and subgraphs, once for each call: calls of calls can make exponentially many."""
MAX_PICKLE_STEPS = 1 << 24
"""Opcodes in one pickle; a tensor takes about 25."""
MAX_MSGPACK_ITEMS = 1 << 22
"""Keys and values in a Flax file; a tensor takes about 8."""
MAX_ARCHIVE_MEMBERS = 200_000
MAX_ZIP_MEMBERS = 1_000_000
"""Of a zip that is itself a model, where each tensor is a member."""
MAX_COMPRESSION_RATIO = 100
"""For what decompresses to more than `MAX_EXPANDED_NBYTES`."""


def check_expansion(nbytes: int, compressed_nbytes: int, *, where: str) -> None:
    limit = max(MAX_EXPANDED_NBYTES, MAX_COMPRESSION_RATIO * compressed_nbytes)
    if nbytes > limit:
        raise LimitError(
            f"its {compressed_nbytes:,} compressed bytes expand beyond the limit of {limit:,}",
            where=where,
            hint="Trained weights do not compress so well. If you trust the file, unpack it first.",
        )


def check_limit(what: str, found: int, limit: int, *, where: str | None = None) -> None:
    if found > limit:
        raise LimitError(
            f"{what} is {found:,}, above the limit of {limit:,}",
            where=where,
            hint="That is a limit of ckptscope, far above what models need. If yours does, please report it.",
        )
