"""Opening the model that a path names."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, UsageError
from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.hugging_face import with_config
from ckptscope.readers.locating.candidates import SavedModel, model_files
from ckptscope.readers.locating.detect import UnknownFormatError, read_file
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.locate import locate
from ckptscope.readers.tensorflow.files import Checkpoint
from ckptscope.sources import Location, location_of

_MAX_OWNERS_TRIED = 16


def open_model(
    path: str | os.PathLike[str] = ".",
    *,
    graph: str | os.PathLike[str] | None = None,
    follow_links: bool = False,
) -> Model:
    """Open a model by any of its files, its prefix or its folder. Values are read only when asked for.

    `graph` is a `.meta`, `.pb` or `.pbtxt` file to join to a checkpoint. `follow_links` lets the files
    that a model refers to be links that lead out of its folder.
    """
    options = OpenOptions(None if graph is None else location_of(os.fspath(graph)), follow_links)
    with collector_paused():
        found = locate(path)
        model = _read(found.target, options)
    return replace(model, notes=(*found.notes, *model.notes), problems=(*found.problems, *model.problems))


@contextmanager
def collector_paused() -> Iterator[None]:
    """A long listing makes many objects and no garbage; searching them for it takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(target: Checkpoint | SavedModel | Location, options: OpenOptions) -> Model:
    if isinstance(target, Location) and options.graph is None:
        return _read_single(target, options)
    from ckptscope.readers.tensorflow import checkpoint  # Imports protobuf, which other formats do without.

    if isinstance(target, Checkpoint):
        return checkpoint.read_checkpoint(target, options)
    if isinstance(target, SavedModel):
        model = checkpoint.read_saved_model(target.file, options)
    else:
        model = _read_single(target, options)
    if options.graph is None:
        return model
    if model.graph is not None:
        model.close()
        raise UsageError("has a graph of its own", where=model.path, hint="--graph is for checkpoints.")
    return checkpoint.join_graph(model, options.graph, options)


def _read_single(file: Location, options: OpenOptions) -> Model:
    try:
        return with_config(read_file(file, options), file)
    except UnknownFormatError:
        if owner := _read_owner(file, options):
            return owner
        raise


def _read_owner(file: Location, options: OpenOptions) -> Model | None:
    """The model beside `file` that keeps its values there."""
    siblings = model_files(Folder(file.parent), by_content=False)
    siblings.sort(key=lambda other: not file.name.startswith(other.name.rpartition(".")[0]))
    for other in siblings[:_MAX_OWNERS_TRIED]:
        with suppress(CkptscopeError):
            model = read_file(other, options)
            if any(source.path == str(file.parent / file.name) for source in model.sources):
                return replace(
                    model, notes=(f"opened {other}, whose values are in {file.name}", *model.notes)
                )
            model.close()
    return None
