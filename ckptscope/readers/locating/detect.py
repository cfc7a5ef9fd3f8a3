"""Formats of single files, known by their first bytes: each is a row here and a module with a `read`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module

from ckptscope.errors import CorruptFileError, UnsupportedError
from ckptscope.model import Model
from ckptscope.readers.common.diagnose import check_download, diagnose, plain_text, wrong_file_type
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating import signatures
from ckptscope.readers.locating.protobuf_signatures import first_words, is_graph, is_onnx, is_saved_model
from ckptscope.sources import Location, Source


class UnknownFormatError(UnsupportedError):
    """A file is in none of the formats."""


@dataclass(frozen=True)
class FileFormat:
    name: str
    module: str | None
    """Under `ckptscope.readers`, with `read(location, source, options) -> Model`. None if it is refused."""
    matches: Callable[[Source], bool]
    suffixes: tuple[str, ...]
    """Files in a folder that are worth a look."""
    owns_suffixes: bool = True
    """Whether a file with such a name and unknown content is a damaged one of this format."""
    rank: int = 2
    """In a folder, lower ranks come first."""
    is_zip: bool = False


COPY_RANK = 3
"""That of files which are often a copy of the model beside them."""
ARRAYS_RANK = 4
"""From here on, files in a folder are more often a model's data than the model."""
_TORCH_SUFFIXES = (".pt", ".pth", ".ptl", ".pt.tar", ".pth.tar")
_INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json", ".weights.json")
_TF_GRAPHS = "tensorflow.graph_files"
REFUSED = {
    "torch-package": ("a torch.package archive", "Load it in PyTorch, and torch.save the state_dict."),
    "ort": ("a model in ONNX Runtime's ORT format", "Name the .onnx file that it was made from."),
}
FILE_FORMATS = (
    FileFormat("torch-distributed", "torch_distributed", signatures.is_rank_file, ()),
    FileFormat("torch-export", "torch_export", signatures.is_torch_export, (".pt2",), is_zip=True),
    FileFormat("torch-package", None, signatures.is_torch_package, ()),
    FileFormat("ort", None, signatures.is_ort, (".ort",), rank=COPY_RANK),
    FileFormat("safetensors", "safetensors", signatures.is_safetensors, (".safetensors",)),
    FileFormat("safetensors", "shard_index", signatures.is_shard_index, _INDEX_SUFFIXES, rank=1),
    FileFormat("pytorch", "pytorch", signatures.is_pytorch, _TORCH_SUFFIXES, is_zip=True),
    FileFormat("pytorch", "pytorch", signatures.is_pytorch, (".bin", ".ckpt"), owns_suffixes=False),
    FileFormat("gguf", "gguf", signatures.is_gguf, (".gguf",)),
    FileFormat("keras", "keras", signatures.is_keras, (".keras", ".h5", ".hdf5"), is_zip=True),
    FileFormat("tflite", "tflite", signatures.is_tflite, (".tflite", ".lite")),
    FileFormat("npz", "numpy_files", signatures.is_npz, (".npz",), rank=ARRAYS_RANK, is_zip=True),
    FileFormat("npy", "numpy_files", signatures.is_npy, (".npy",), rank=ARRAYS_RANK + 1),
    FileFormat("flax", "flax", signatures.is_flax, (".msgpack",), rank=COPY_RANK),
    FileFormat("pickle", "pytorch.plain", signatures.is_pickle, (".pkl", ".pickle"), rank=ARRAYS_RANK + 2),
    FileFormat("onnx", "onnx", is_onnx, (".onnx",)),
    FileFormat("saved-model", _TF_GRAPHS, is_saved_model, ("saved_model.pb", "saved_model.pbtxt")),
    FileFormat("tf-graph", _TF_GRAPHS, is_graph, (".pb", ".pbtxt", ".meta"), owns_suffixes=False),
)


def format_by_name(name: str) -> FileFormat | None:
    return next((row for row in FILE_FORMATS if name.lower().endswith(row.suffixes)), None)


def format_by_content(source: Source) -> FileFormat | None:
    return next((row for row in FILE_FORMATS if row.matches(source)), None)


def content_of(file: Location) -> str | None:
    """The name of the format that its bytes are in."""
    with closing(file.open()) as source:
        row = format_by_content(source)
    return None if row is None else row.name


def refusal(name: str, where: str) -> UnsupportedError:
    what, hint = REFUSED[name]
    return UnsupportedError(f"is {what}, which ckptscope cannot read yet", where=where, hint=hint)


def read_file(location: Location, options: OpenOptions) -> Model:
    """The model in one file. The content decides the format; the name speaks only for damaged content."""
    source = location.open()
    try:
        row = format_by_content(source) or _format_of_damaged(location, source)
        if row.module is None:
            raise refusal(row.name, source.path)
        model: Model = import_module(f"ckptscope.readers.{row.module}").read(location, source, options)
        if not all(each.is_warning for each in model.problems):
            check_download(source)
    except BaseException as error:
        source.close()
        if isinstance(error, CorruptFileError):
            check_download(source)
        raise
    return model


def _format_of_damaged(location: Location, source: Source) -> FileFormat:
    """The format's own reader can say best what is wrong, and may save a part."""
    row = format_by_name(location.name)
    is_own_zip = row is not None and row.is_zip and source.head.startswith(b"PK")
    if not is_own_zip and (found := wrong_file_type(source)):
        raise found.error(source.path)
    is_all_comment = not first_words(source)
    is_binary = row is not None and not location.name.lower().endswith(("txt", "proto", ".json"))
    if is_binary and not is_all_comment and (found := plain_text(source)):
        raise found.error(source.path)
    if row is not None and (row.owns_suffixes or is_all_comment):
        return row
    if row is not None and (found := diagnose(source)):
        raise found.error(source.path)
    if location.name.endswith("config.json"):
        hint = f"Name the model's folder, {location.parent}."
        raise UnknownFormatError("holds settings, not a model", where=source.path, hint=hint)
    names = ", ".join(dict.fromkeys(row.name for row in FILE_FORMATS if row.module))
    raise UnknownFormatError(
        f"is not a model in a format that ckptscope reads; it starts with {source.head[:16]!r}",
        where=source.path,
        hint=f"The formats are: tf-checkpoint, orbax, {names}.",
    )
