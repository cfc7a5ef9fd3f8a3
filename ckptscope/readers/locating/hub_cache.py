"""Models that `huggingface_hub` has downloaded, found by their names on the Hub, with no request."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ckptscope.errors import NotFoundError
from ckptscope.readers.locating.detect import format_by_name

_NAME = r"(\w[\w.-]{0,95})/(\w[\w.-]{0,95})(?:@(\w[\w.-]*))?((?:/\w[\w.-]*)*)/?"
"""OWNER/REPO[@REVISION][/PATH], as after `hf://`."""


def cached_path(typed: str) -> str | None:
    """Where the cache has a model of this name, or what `main` is in a model's own folder of the cache."""
    if os.path.basename(os.path.normpath(typed)).startswith("models--"):
        return _snapshot(Path(typed), "main")
    if (found := re.fullmatch(_NAME, typed, re.ASCII)) is None or os.path.lexists(typed):
        return None
    owner, repo, revision, inner = found.groups()
    snapshot = _snapshot(_cache_folder() / f"models--{owner}--{repo}", revision or "main")
    return snapshot + inner if snapshot and os.path.exists(snapshot + inner) else None


def not_cached(typed: str) -> NotFoundError | None:
    """The error for what is found nowhere, if it looks more like a name on the Hub than like a path."""
    found = re.fullmatch(_NAME, typed, re.ASCII)
    if found is None or found[4] or os.path.lexists(found[1]) or format_by_name(found[2]):
        return None
    return NotFoundError(
        f"no such file, folder or checkpoint, and no such model in {_cache_folder()}",
        where=typed,
        hint=f"Check the path. To read a model from the Hugging Face Hub, use hf://{typed}",
    )


def _cache_folder() -> Path:
    variable = os.environ.get
    home = variable("HF_HOME") or os.path.join(variable("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(os.path.expanduser(folder)))


def _snapshot(repository: Path, revision: str) -> str | None:
    """A branch or tag is a file in `refs/` that holds a commit's hash."""
    with suppress(OSError, ValueError):
        revision = (repository / "refs" / revision).read_text(encoding="ascii").strip()
    snapshot = repository / "snapshots" / revision
    return str(snapshot) if revision.isalnum() and os.path.isdir(snapshot) else None
