"""Checkpoints and SavedModels: values joined to a graph. If one half is damaged, the other is served."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, NotFoundError, UsageError
from ckptscope.model import Model, Problem, Role, Tensor, Variable
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.locating.candidates import SavedModel
from ckptscope.readers.locating.detect import read_file
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.bundle import read_bundle
from ckptscope.readers.tensorflow.files import Checkpoint, checkpoint_named, without_copy_mark
from ckptscope.readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, describe_objects
from ckptscope.readers.tensorflow.shards import BundleStorage
from ckptscope.readers.tensorflow.v1 import SavedSliceStorage, read_v1
from ckptscope.sources import Location

_STEP_NAMES = (r"global_?step(_[0-9]+)?", r"(train(ing)?_)?steps?", r"iter(ations?)?", r"variable(_[0-9]+)?")
"""The likeliest first. The last is what `tf.Variable(0, trainable=False)` is called."""


def read_values(checkpoint: Checkpoint) -> Model:
    """The stored tensors alone."""
    if checkpoint.index is not None:
        return read_bundle(checkpoint, checkpoint.index)
    if checkpoint.tables:
        return read_v1(checkpoint)
    also = "" if checkpoint.data else f" (and so is {checkpoint.name}, the one file of the older format)"
    raise NotFoundError(
        f"is missing{also}, so no values can be read",
        where=f"{checkpoint.path}.index",
        hint="Copy the .index and .data files from where the checkpoint was saved.",
    )


def read_weights(checkpoint: Checkpoint) -> Model:
    """The stored tensors, with their roles and the step, but without the graph, which is slower to read."""
    return _with_step(_describe(read_values(checkpoint)), checkpoint.step)


def read_checkpoint(checkpoint: Checkpoint, options: OpenOptions) -> Model:
    try:
        values = _describe(read_values(checkpoint))
    except CkptscopeError as error:
        graph = _graph_alone(options.graph or checkpoint.meta, error, options)
        return replace(graph, path=checkpoint.path, step=checkpoint.step)
    if options.graph is not None:
        return _with_step(join_graph(values, options.graph, options), checkpoint.step)
    file, note = _find_graph(checkpoint, values)
    model = replace(values, notes=(*values.notes, note)) if note else values
    if file is not None:
        try:
            model = _attach(model, _read_graph(file, options))
        except CkptscopeError as error:
            model = _with_problem(model, problem_of(error))
    return _with_step(model, checkpoint.step)


def read_saved_model(file: Location, options: OpenOptions) -> Model:
    """`file` is its `saved_model.pb`."""
    folder = Folder(file.parent / "variables")
    checkpoint = checkpoint_named(folder, "variables") or Checkpoint(folder, "variables")
    try:
        values = _describe(read_values(checkpoint))
    except CkptscopeError as error:
        if checkpoint.is_listable or checkpoint.data:
            model = _graph_alone(file, error, options)
        else:  # A frozen model needs no variables.
            model = _read_graph(file, options)
            model = _with_problem(model, problem_of(error)) if model.variables else model
    else:
        try:
            model = _attach(values, _read_graph(file, options))
        except CkptscopeError as error:
            model = _with_problem(values, problem_of(error))
    return _with_step(replace(model, path=SavedModel(file).path, format="saved-model"), None)


def join_graph(values: Model, file: Location, options: OpenOptions) -> Model:
    """With the graph that the user named, so a fault in it is an error."""
    try:
        return _attach(values, _read_graph(file, options))
    except CkptscopeError:
        values.close()
        raise


def _describe(values: Model) -> Model:
    if OBJECT_GRAPH_KEY in values.tensors:
        return describe_objects(values)
    return replace(values, usage=guess_usage(values.tensors))


def _find_graph(checkpoint: Checkpoint, values: Model) -> tuple[Location | None, str | None]:
    """The graph's file, and what the user should know of the choice."""
    folder = checkpoint.folder
    if checkpoint.meta is not None or OBJECT_GRAPH_KEY in values.tensors:
        return checkpoint.meta, None
    own = without_copy_mark(f"{checkpoint.name}.meta")
    copies = [name for name in folder.names if without_copy_mark(name) == own]
    for name in [*(copies if len(copies) == 1 else ()), "graph.pbtxt"]:
        if file := folder.file(name):
            return file, f"There is no {checkpoint.name}.meta, so the graph is from {file}."
    return None, f"weights only: there is no {checkpoint.name}.meta; --graph names a graph in another file"


def _read_graph(file: Location, options: OpenOptions) -> Model:
    model = read_file(file, options)
    if model.format not in ("tf-graph", "saved-model"):
        model.close()
        hint = "Name a .meta, .pb or .pbtxt file."
        raise UsageError(f"is no TensorFlow graph: its format is {model.format}", where=str(file), hint=hint)
    return model


def _graph_alone(file: Location | None, lost: CkptscopeError, options: OpenOptions) -> Model:
    """The graph of a model whose values are `lost`. With no graph either, that error is raised."""
    if file is not None:
        with suppress(CkptscopeError):
            return _with_problem(_read_graph(file, options), problem_of(lost))
    raise lost


def _attach(values: Model, graph: Model) -> Model:
    from ckptscope.readers.tensorflow.graph_files import attach

    return attach(values, graph)


def _with_problem(model: Model, problem: Problem) -> Model:
    return replace(model, problems=(*model.problems, problem))


def _with_step(model: Model, named: int | None) -> Model:
    key = _step_key(model)
    stored = None if key is None else _whole_number(model.tensors[key])
    return replace(model, step=stored if named is None else named, global_step=stored)


def _step_key(model: Model) -> str | None:
    for item in model.collections.get("global_step", ()):
        if isinstance(item, Variable) and item.key in model.tensors:
            return item.key
    counters = sorted((key for key, usage in model.usage.items() if usage.role is Role.COUNTER), key=len)
    words = {
        key: [name.rpartition("/")[2].removesuffix(":0").strip("_").lower() for name in _names_of(model, key)]
        for key in counters
        if key in model.tensors
    }
    for pattern in _STEP_NAMES:
        keys = [key for key in words if any(re.fullmatch(pattern, word) for word in words[key])]
        if len(keys) == 1 or (keys and pattern != _STEP_NAMES[-1]):
            return keys[0]
    return None


def _names_of(model: Model, key: str) -> tuple[str, str]:
    return key.partition("/.ATTRIBUTES/")[0], model.tensors.aliases.get(key, "")


def _whole_number(tensor: Tensor) -> int | None:
    if tensor.size == 1 and isinstance(tensor.storage, BundleStorage | SavedSliceStorage):
        with suppress(CkptscopeError):
            number = tensor.storage.number()
            if number is not None and float(number).is_integer():
                return int(number)
    return None
