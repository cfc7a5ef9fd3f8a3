"""Checkpoints and SavedModels: values joined to a graph. If one half is damaged, the other is served."""

import re
from contextlib import suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, NotFoundError, UsageError
from ckptscope.model import Model, Role, Tensor, Variable
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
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
    if checkpoint.files:
        return read_v1(checkpoint)
    raise _no_index(checkpoint.location, has_data=bool(checkpoint.data))


def _no_index(prefix: Location, *, has_data: bool = False) -> NotFoundError:
    also = "" if has_data else f" (and so is {prefix.name}, the one file of the older format)"
    hint = "Copy the .index and .data files from where the checkpoint was saved."
    return NotFoundError(f"is missing{also}, so no values can be read", where=f"{prefix}.index", hint=hint)


def read_checkpoint(checkpoint: Checkpoint, options: OpenOptions) -> Model:
    try:
        model = _describe(read_values(checkpoint))
    except CkptscopeError as lost:
        if not options.values_only and (file := options.graph or checkpoint.meta):
            with suppress(CkptscopeError):
                model = _with_problem(_read_graph(file, options), lost)
                return replace(model, path=checkpoint.path, step=checkpoint.step)
        raise
    if options.graph is not None:
        model = join_graph(model, options.graph, options)
    elif not options.values_only:
        model = _with_own_graph(model, checkpoint, options)
    return _with_step(model, checkpoint.step)


def read_saved_model(file: Location, options: OpenOptions) -> Model:
    """`file` is its `saved_model.pb`."""
    folder = Folder(file.parent / "variables")
    if (checkpoint := checkpoint_named(folder, "variables")) and (checkpoint.files or checkpoint.data):
        model = read_checkpoint(replace(checkpoint, meta=file), replace(options, graph=None))
    elif (model := _read_graph(file, options)).variables:  # A frozen model needs none.
        model = _with_problem(model, _no_index(folder.location / "variables"))
    return replace(model, format="saved-model")


def join_graph(values: Model, file: Location, options: OpenOptions) -> Model:
    """With the graph that the user named, so a fault in it is an error."""
    try:
        if values.graph is not None:
            raise UsageError("has a graph of its own", where=values.path, hint="Only a checkpoint takes one.")
        return _attach(values, file, options)
    except CkptscopeError:
        values.close()
        raise


def _describe(values: Model) -> Model:
    if OBJECT_GRAPH_KEY in values.tensors:
        return describe_objects(values)
    return replace(values, usage=guess_usage(values.tensors))


def _with_own_graph(values: Model, checkpoint: Checkpoint, options: OpenOptions) -> Model:
    """Its `.meta`, or else one that is named as a copy, or the folder's `graph.pbtxt`."""
    file, meta = checkpoint.meta, f"{checkpoint.name}.meta"
    if file is None and OBJECT_GRAPH_KEY not in values.tensors:
        own = without_copy_mark(meta)
        copies = [name for name in checkpoint.folder.names if without_copy_mark(name) == own]
        if file := checkpoint.folder.file(*(copies if len(copies) == 1 else ()), "graph.pbtxt"):
            note = f"There is no {meta}, so the graph is from {file}."
        else:
            note = f"weights only: there is no {meta}; `graph=` names a graph in another file"
        values = replace(values, notes=(*values.notes, note))
    try:
        return values if file is None else _attach(values, file, options)
    except CkptscopeError as error:
        return _with_problem(values, error)


def _read_graph(file: Location, options: OpenOptions) -> Model:
    model = read_file(file, options)
    if model.format not in ("tf-graph", "saved-model"):
        model.close()
        hint = "Name a .meta, .pb or .pbtxt file."
        raise UsageError(f"is no TensorFlow graph: its format is {model.format}", where=str(file), hint=hint)
    return model


def _attach(values: Model, file: Location, options: OpenOptions) -> Model:
    from ckptscope.readers.tensorflow.binding import attach

    return attach(values, _read_graph(file, options))


def _with_problem(model: Model, error: CkptscopeError) -> Model:
    return replace(model, problems=(*model.problems, problem_of(error)))


def _with_step(model: Model, named: int | None) -> Model:
    key = _step_key(model)
    stored = None if key is None else _whole_number(model.tensors[key])
    return replace(model, step=stored if named is None else named, global_step=stored)


def _step_key(model: Model) -> str | None:
    for item in model.collections.get("global_step", ()):
        if isinstance(item, Variable) and item.key in model.tensors:
            return item.key
    counters = (k for k, usage in model.usage.items() if usage.role is Role.COUNTER and k in model.tensors)
    words = {key: _last_words(model, key) for key in sorted(counters, key=len)}
    for pattern in _STEP_NAMES:
        keys = [key for key in words if any(re.fullmatch(pattern, word) for word in words[key])]
        if len(keys) == 1 or (keys and pattern != _STEP_NAMES[-1]):
            return keys[0]
    return None


def _last_words(model: Model, key: str) -> list[str]:
    names = key.partition("/.ATTRIBUTES/")[0], model.tensors.aliases.get(key, "")
    return [name.rpartition("/")[2].removesuffix(":0").strip("_").lower() for name in names]


def _whole_number(tensor: Tensor) -> int | None:
    if tensor.size == 1 and isinstance(tensor.storage, BundleStorage | SavedSliceStorage):
        with suppress(CkptscopeError):
            number = tensor.storage.number()
            if number is not None and float(number).is_integer():
                return int(number)
    return None
