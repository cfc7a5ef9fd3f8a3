"""The members of a format that is a zip file, as far as they are sound."""

from __future__ import annotations

from collections.abc import Callable

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.readers.common.diagnose import Diagnosis, damage, text_mode
from ckptscope.sources import Source
from ckptscope.sources.zip import MAGIC, ZipMember, read_directory, walk_members


def sound_members(
    source: Source, size_of: Callable[[str], int] = lambda name: 0
) -> tuple[dict[str, ZipMember], Diagnosis | None]:
    """The members by name, and why others may be lost. `size_of` is as in `walk_members`."""
    try:
        members = read_directory(source)
    except CorruptFileError:
        if not source.head.startswith(MAGIC[: source.size]):
            message = f"is not a zip file: it starts with {source.head[:16]!r}"
            raise CorruptFileError(message, where=source.path, hint=AGAIN) from None
        fault = damage(source) or Diagnosis(
            "cut-file", "is cut short: it lacks the directory that ends a zip"
        )
        if fault.kind == "text-mode":
            raise fault.error(source.path) from None
        return {member.name: member for member in walk_members(source, size_of)}, fault
    # Bytes that were added on the way shift every offset, the first one too.
    if min((member.header_offset for member in members.values()), default=0) and (found := text_mode(source)):
        raise found.error(source.path)
    return members, None
