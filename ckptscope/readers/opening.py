"""Opening the model that a path names."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ckptscope.arguments import check_arguments
from ckptscope.errors import UnsupportedError
from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.locate import locate, path_text
from ckptscope.readers.locating.search import format_of
from ckptscope.readers.tensorflow.files import Checkpoint
from ckptscope.sources import location_of

if TYPE_CHECKING:
    from onnx import ModelProto


def open_model(
    path: str | os.PathLike[str] | ModelProto = ".",
    *,
    graph: str | os.PathLike[str] | None = None,
    follow_links: bool = False,
    adapter: str | os.PathLike[str] | None = None,
) -> Model:
    """Open a model by any of its files, its prefix or its folder, or an ONNX `ModelProto`.

    Values are read only when asked for. `graph` is a `.meta`, `.pb` or `.pbtxt` file to join to a checkpoint.
    `follow_links` lets the files that a model refers to be links that lead out of its folder.
    `adapter` is the folder of a PEFT LoRA adapter, which is applied to the weights as they are read.
    """
    if adapter is not None:
        raise UnsupportedError("adapters cannot be applied yet", where=path_text(adapter, "the adapter"))
    check_arguments(follow_links=follow_links)
    options = OpenOptions(None if graph is None else location_of(path_text(graph, "the graph")), follow_links)
    given: Any = path
    is_proto = getattr(getattr(type(given), "DESCRIPTOR", None), "full_name", None) == "onnx.ModelProto"
    with collector_paused():
        if is_proto:
            from ckptscope.readers.onnx import from_proto

            claim, model = None, from_proto(given)
        else:
            claim = locate(given)
            model = format_of(claim).read(claim, options)
            notes, problems = (*claim.notes, *model.notes), (*claim.problems, *model.problems)
            model = replace(model, notes=notes, problems=problems)
        if options.graph is None or isinstance(claim, Checkpoint):
            return model
        from ckptscope.readers.tensorflow.checkpoint import join_graph

        return join_graph(model, options.graph, options)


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
