"""Opening the model that a path names."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ckptscope.arguments import check_arguments
from ckptscope.model import Kind, Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.hugging_face import QUANTIZATION_KEYS
from ckptscope.readers.locating.claim import FILE, Claim
from ckptscope.readers.locating.locate import locate, path_text
from ckptscope.readers.locating.search import format_of
from ckptscope.readers.tensorflow.files import Checkpoint
from ckptscope.sources import location_of

if TYPE_CHECKING:
    from onnx import ModelProto

_STATE_DICTS = ("safetensors", "pytorch", "torch-distributed", "pickle", "npz")
"""The formats in which only names and a config say that a weight is quantized."""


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
            model = read_claim(claim, options)
            notes, problems = (*claim.notes, *model.notes), (*claim.problems, *model.problems)
            model = replace(model, notes=notes, problems=problems)
        if adapter is not None:
            model = _adapted(model, path_text(adapter, "the adapter"), options)
        if options.graph is None or isinstance(claim, Checkpoint):
            return model
        from ckptscope.readers.tensorflow.checkpoint import join_graph

        return join_graph(model, options.graph, options)


def read_claim(claim: Claim, options: OpenOptions) -> Model:
    model = format_of(claim).read(claim, options)
    if model.format not in _STATE_DICTS or not _may_be_quantized(model):
        return model
    from ckptscope.readers.schemes.recognition import with_schemes

    return with_schemes(model, claim.location.parent if claim.format == FILE else claim.location)


def _may_be_quantized(model: Model) -> bool:
    """Most models are not, and need not import the schemes."""
    dtypes = {tensor.dtype for tensor in model.tensors.values()}
    has_codes = any(0 < each.bits <= (8 if each.kind is Kind.FLOAT else 32) for each in dtypes)
    return has_codes or any(key in model.metadata for key in QUANTIZATION_KEYS)


def _adapted(base: Model, path: str, options: OpenOptions) -> Model:
    from ckptscope.readers.adapters.lora import with_adapter
    from ckptscope.readers.adapters.saved import read_adapter

    with ExitStack() as on_error:
        on_error.enter_context(base)
        claim = locate(path)
        saved = on_error.enter_context(read_claim(claim, options))
        model = with_adapter(base, read_adapter(saved, claim.location.parent))
        on_error.pop_all()
    return model


@contextmanager
def collector_paused() -> Iterator[None]:
    """A long listing or plan makes many objects and no garbage, and searching them for it is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
