"""Real samples, one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.run.feed_values import FILE_KINDS, Numbered, file_kind, load_arrays
from ckptscope.analysis.run.request import Inputs
from ckptscope.analysis.run.samples.target import file_text
from ckptscope.errors import NotFoundError, UnknownNameError, UsageError
from ckptscope.model import Model, Tensor
from ckptscope.readers import open_model
from ckptscope.runtime.arrays import HostArray


class Data(NamedTuple):
    labels: Sequence[str | int]
    """A file's path within the folder, or a row's number."""
    inputs: Callable[[int], Inputs]


@contextmanager
def opened_data(path: str, base: Inputs, models: Sequence[Model]) -> Iterator[Data]:
    """What `base` gives is added to each sample."""
    if os.path.isdir(path):
        names = sorted(_samples_in(path), key=natural_key)
        if not names:
            hint = f"A sample is one of {', '.join(FILE_KINDS)}, .npz or .txt, or a test_data_set folder."
            raise NotFoundError("has no samples", where=path, hint=hint)
        yield Data(names, lambda at: _of_file(os.path.join(path, names[at]), base))
        return
    if not path.lower().endswith((".npz", ".npy")):
        raise UsageError("is no folder and no .npz file", where=path, hint="For one sample, use `feed=`.")
    with open_model(path) as arrays:
        counts = {tensor.shape[:1] for tensor in arrays.tensors.values()}
        if len(counts) != 1 or not all(count := counts.pop()) or not count:
            shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in arrays.tensors.items())
            hint = "The first axis of each array counts the samples."
            raise UsageError(f"has arrays of no one length: {shapes}", where=path, hint=hint)
        known = {name: found for name in arrays.tensors if (found := _declared(name, models)) is not None}
        tensors = {name: arrays.tensors[name] for name in known}
        if not known:  # Where it has one array, or one beside its labels, the name does not matter.
            tensors = {Numbered(): max(arrays.tensors.values(), key=lambda each: each.size)}
            known = {name: _declared(models[0].require_graph().inputs[0], models) or () for name in tensors}
        yield Data(
            range(count[0]),
            lambda at: replace(
                base, values={**base.values, **{k: _row(t, at, known[k]) for k, t in tensors.items()}}
            ),
        )


def _samples_in(folder: str) -> Iterator[str]:
    for root, folders, files in os.walk(folder):
        folders[:] = (each for each in folders if not each.startswith((".", "__")))
        own = [name for name in files if file_kind(name) or name.lower().endswith((".npz", ".txt"))]
        own = [name for name in own if not name.startswith(".")]
        if "input_0.pb" in own:
            own = [""]
        elif any(file_kind(name) in ("picture", "sound") for name in own):  # The rest are their labels.
            own = [name for name in own if file_kind(name) in ("picture", "sound")]
        yield from (os.path.relpath(os.path.join(root, name), folder) for name in own)


def _of_file(path: str, base: Inputs) -> Inputs:
    if file_kind(path):
        return replace(base, files=[*base.files, path])
    if path.lower().endswith(".txt"):
        return replace(base, texts=[file_text(path).strip()])
    return replace(base, values={**base.values, **load_arrays(path)})


def _declared(name: str, models: Sequence[Model]) -> tuple[object, ...] | None:
    """The shape of the input of this name, which is empty where it is not stated."""
    for model in models:
        with suppress(UnknownNameError):
            return model.address(name, model.signature(), is_fed=True).type.shape or ()
    return None


def _row(tensor: Tensor, at: int, declared: tuple[object, ...]) -> HostArray:
    """As a batch, unless each row is one."""
    values = tensor[at : at + 1]
    if declared and len(declared) == tensor.ndim - 1:
        return np.asarray(values[0])
    size = declared[0] if declared else None
    return np.repeat(values, size, axis=0) if isinstance(size, int) and size > 1 else values
