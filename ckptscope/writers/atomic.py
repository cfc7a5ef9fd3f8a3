"""Outputs that appear whole or not at all: written beside their place, then renamed into it."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from ckptscope.errors import AccessError, UsageError
from ckptscope.model import Model
from ckptscope.sources import Source

Inputs = Iterable[Source | str]
"""Files that must not be replaced, such as `model.sources`."""


def inputs_of(model: Model) -> list[Source | str]:
    """The files that were read for `model`, and those that belong to it though they may not have been."""
    state_file = os.path.join(os.path.dirname(model.path), "checkpoint")
    return [*model.sources, model.path, f"{model.path}.meta", state_file]


def check_target(path: str, *, force: bool = False, inputs: Inputs = ()) -> None:
    """Refuse a place that must not be written. Call it before long work; writing checks again."""
    if not os.path.isdir(folder := os.path.dirname(path) or os.curdir):
        raise AccessError(f"there is no folder {folder!r}", where=path, hint="Create the folder first.")
    if not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError("is not a regular file", where=path, hint="Give the name of a file to write.")
    if not os.path.lexists(path):
        return
    if any(_is_same_file(path, each if isinstance(each, str) else each.path) for each in inputs):
        raise UsageError("is an input, and inputs are never replaced", where=path, hint="Use another name.")
    if not force:
        raise _exists(path)


@contextmanager
def atomic_file(path: str, *, force: bool = False, inputs: Inputs = ()) -> Iterator[BinaryIO]:
    """A new file that takes the name `path` only if the block ends without an error."""
    with atomic_files([path], force=force, inputs=inputs) as (file,):
        yield file


@contextmanager
def atomic_files(
    paths: Sequence[str], *, force: bool = False, inputs: Inputs = ()
) -> Iterator[list[BinaryIO]]:
    """Files that belong together. All are complete before the first is renamed; put an index last."""
    inputs = list(inputs)
    for path in paths:
        check_target(path, force=force, inputs=inputs)
    temporaries = [_temporary_name(path) for path in paths]
    try:
        with ExitStack() as stack:
            files: list[BinaryIO] = [stack.enter_context(open(temporary, "x+b")) for temporary in temporaries]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for temporary, path in zip(temporaries, paths, strict=True):
            _rename(temporary, path, force=force)
    except OSError as error:
        raise _unwritable(paths[0], error) from error
    finally:
        for temporary in temporaries:
            with suppress(OSError):
                os.unlink(temporary)


@contextmanager
def atomic_folder(path: str, replaced: Sequence[str] = ()) -> Iterator[Callable[[str], BinaryIO]]:
    """Gives a function that creates a file by its name. A new folder appears in one step, at the end.

    In a folder that exists, the files `replaced` go once all the new ones are complete. Those then arrive in
    the order in which they were made, so make an index last.
    """
    exists, names = os.path.isdir(path), []
    staging = _temporary_name(os.path.join(path, "") if exists else path)

    def create(name: str) -> BinaryIO:
        names.append(name)
        return open(os.path.join(staging, name), "x+b")

    try:
        os.mkdir(staging)
        yield create
        for name in names:
            with open(os.path.join(staging, name), "r+b") as file:
                os.fsync(file.fileno())
        if not exists:
            os.rename(staging, path)
            return
        for old in replaced:
            os.unlink(old)
        for name in names:
            os.replace(os.path.join(staging, name), os.path.join(path, name))
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unwritable(path: str, error: OSError) -> AccessError:
    hint = "Check the folder's permissions and the disk's free space."
    return AccessError(f"cannot be written: {error.strerror or error}", where=path, hint=hint)


def _temporary_name(path: str) -> str:
    """A name that no reader takes for a model, should the process be killed outright."""
    return os.path.join(os.path.dirname(path), f".ckptscope-{os.urandom(6).hex()}.part")


def _rename(temporary: str, path: str, *, force: bool) -> None:
    if force:
        with suppress(OSError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
        return
    try:
        os.link(temporary, path)  # Unlike a rename, this fails if the name was taken in the meantime.
    except OSError:
        if os.path.lexists(path):
            raise _exists(path) from None
        os.replace(temporary, path)  # The file system has no hard links.


def _is_same_file(a: str, b: str) -> bool:
    try:
        return os.path.samefile(a, b)
    except (OSError, ValueError):
        return False


def _exists(path: str) -> UsageError:
    hint = "Pass `force=True` to replace it, or use another name."
    return UsageError("already exists", where=path, hint=hint)
