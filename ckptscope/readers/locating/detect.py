"""Formats, known by their first bytes. A new format is a row here and a module with a `read` function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from ckptscope.errors import UnsupportedError
from ckptscope.model import Model
from ckptscope.readers.common.diagnose import diagnose, wrong_file_type
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating import signatures
from ckptscope.readers.locating.protobuf_signatures import first_words, is_graph, is_onnx, is_saved_model
from ckptscope.sources import Location, Source


class UnknownFormatError(UnsupportedError):
    """A file is in none of the formats."""


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    """Under `ckptscope.readers`, with `read(location, source, options) -> Model`."""
    matches: Callable[[Source], bool]
    suffixes: tuple[str, ...]
    """Files in a folder that are worth a look."""
    owns_suffixes: bool = True
    """Whether a file with such a name and unknown content is a damaged one of this format."""
    rank: int = 2
    """In a folder, lower ranks come first. Checkpoints and SavedModels have 0."""
    is_zip: bool = False


ARRAYS_RANK = 4
"""From here on, files in a folder are more often a model's data than the model."""
_TORCH_SUFFIXES = (".pt", ".pth", ".ptl", ".pt.tar", ".pth.tar")
FORMATS = (
    Format("safetensors", "safetensors", signatures.is_safetensors, (".safetensors",)),
    Format(
        "safetensors", "shard_index", signatures.is_safetensors_index, (".safetensors.index.json",), rank=1
    ),
    Format("pytorch", "shard_index", signatures.is_shard_index, (".bin.index.json",), rank=1),
    Format("pytorch", "pytorch", signatures.is_pytorch, _TORCH_SUFFIXES, is_zip=True),
    Format("pytorch", "pytorch", signatures.is_pytorch, (".bin", ".ckpt"), owns_suffixes=False),
    Format("gguf", "gguf", signatures.is_gguf, (".gguf",)),
    Format("keras", "keras", signatures.is_keras, (".keras", ".h5", ".hdf5"), is_zip=True),
    Format("tflite", "tflite", signatures.is_tflite, (".tflite", ".lite")),
    Format("npz", "numpy_files", signatures.is_npz, (".npz",), rank=ARRAYS_RANK, is_zip=True),
    Format("npy", "numpy_files", signatures.is_npy, (".npy",), rank=ARRAYS_RANK + 1),
    Format("onnx", "onnx", is_onnx, (".onnx",)),
    Format("saved-model", "tensorflow.graph_files", is_saved_model, ("saved_model.pb", "saved_model.pbtxt")),
    Format("tf-graph", "tensorflow.graph_files", is_graph, (".pb", ".pbtxt", ".meta"), owns_suffixes=False),
)


def format_by_name(name: str) -> Format | None:
    return next((row for row in FORMATS if name.lower().endswith(row.suffixes)), None)


def format_by_content(source: Source) -> Format | None:
    return next((row for row in FORMATS if row.matches(source)), None)


def read_file(location: Location, options: OpenOptions) -> Model:
    """The model in one file. The content decides the format; the name speaks only for damaged content."""
    source = location.open()
    try:
        row = format_by_content(source) or _format_of_damaged(location, source)
        model: Model = import_module(f"ckptscope.readers.{row.module}").read(location, source, options)
    except BaseException:
        source.close()
        raise
    return model


def _format_of_damaged(location: Location, source: Source) -> Format:
    """The format's own reader can say best what is wrong, and may save a part."""
    row = format_by_name(location.name)
    is_own_zip = row is not None and row.is_zip and source.head.startswith(b"PK")
    if not is_own_zip and (found := wrong_file_type(source)):
        raise found.error(source.path)
    is_all_comment = not first_words(source)
    if row is not None and (row.owns_suffixes or is_all_comment):
        return row
    if row is not None and (found := diagnose(source)):
        raise found.error(source.path)
    names = ", ".join(dict.fromkeys(row.name for row in FORMATS))
    raise UnknownFormatError(
        f"is not a model in a format that ckptscope reads; it starts with {source.head[:16]!r}",
        where=source.path,
        hint=f"The formats are: tf-checkpoint, {names}.",
    )
