"""The formats that weights are exported to: what each can hold, and which files it takes."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, ClassVar

from ckptscope.errors import AccessError, UnsupportedError, UsageError
from ckptscope.model import DType, Model, Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.hugging_face import CONFIG, QUANTIZATION_KEYS
from ckptscope.readers.schemes.settings import stated_settings
from ckptscope.readers.tensorflow.dtypes import code_of, dtype_of
from ckptscope.readers.tensorflow.files import prefix_of
from ckptscope.readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from ckptscope.writers import shards
from ckptscope.writers.atomic import atomic_files, atomic_folder, check_target, inputs_of
from ckptscope.writers.npz import write_npz
from ckptscope.writers.payload import BlocksOf
from ckptscope.writers.safetensors import CODES, METADATA_KEY, write_safetensors
from ckptscope.writers.tensor_file import portable_dtype
from ckptscope.writers.tensorflow.bundle import DATA_SUFFIX, INDEX_SUFFIX, write_bundle
from ckptscope.writers.tensorflow.object_graph import pruned_object_graph

BOOKKEEPING = frozenset({OBJECT_GRAPH_KEY})
"""Stored names of tensors that describe the other tensors, and mean nothing in another format."""
FOR_TRANSFORMERS = "`shard_size=` writes a folder that transformers loads."
_FOREIGN_SUFFIX = re.compile(
    r"\.(bin|csv|ggml|gguf|gz|h5|hdf5|json|keras|mat|msgpack|npy|onnx|ort|pb|pbtxt|pickle|pkl|pt|pth|tar"
    r"|tflite|txt|zip)"
)
_MAX_ZIP_NAME_NBYTES = 0xFFFF - len(".npy")


@dataclass(frozen=True)
class Target(ABC):
    """A place to write tensors of `model` to."""

    path: str
    model: Model
    tensors: Sequence[Tensor] = ()
    """Those to write, once they are known."""
    is_dequantized: bool = False
    is_cast: bool = False
    format: ClassVar[str]

    @abstractmethod
    def stored_dtype(self, dtype: DType) -> DType | None:
        """`dtype` as this format stores it, or None if it has no such type."""

    @abstractmethod
    def allows_name(self, name: str) -> bool: ...

    @abstractmethod
    def _write(self, files: list[BinaryIO], blocks_of: BlocksOf) -> list[str]: ...

    @property
    def paths(self) -> list[str]:
        return [self.path]

    def allows_size(self, tensor: Tensor) -> bool:
        return True

    def bookkeeping(self, stored: Tensor, new_names: Mapping[str, str]) -> Tensor | None:
        """What a tensor of `BOOKKEEPING` becomes, given the others' names; None if it has no use here."""
        return None

    def check(self, *, force: bool) -> None:
        """Refuse a place that must not be written."""
        for path in self.paths:
            check_target(path, force=force, inputs=inputs_of(self.model))

    def write(self, blocks_of: BlocksOf, *, force: bool) -> list[str]:
        """Returns what the user should know of the files."""
        self.check(force=force)
        with atomic_files(self.paths, force=force, inputs=inputs_of(self.model)) as files:
            return self._write(files, blocks_of)


class _Safetensors(Target):
    format = "safetensors"

    def stored_dtype(self, dtype: DType) -> DType | None:
        return DTYPES[dtype.name] if dtype.name in CODES else None

    def allows_name(self, name: str) -> bool:
        return name != METADATA_KEY and not re.search("[\ud800-\udfff]", name)

    def allows_size(self, tensor: Tensor) -> bool:
        return tensor.size * tensor.dtype.bits % 8 == 0

    def _write(self, files: list[BinaryIO], blocks_of: BlocksOf) -> list[str]:
        """With no config beside it, the file itself must say how its codes are read."""
        key, metadata = QUANTIZATION_KEYS[0], self._metadata()
        if self.model.schemes and not self.is_dequantized and (settings := stated_settings(self.model)):
            metadata[key] = json.dumps(settings)
        write_safetensors(files[0], self.tensors, metadata, blocks_of)
        return []

    def _metadata(self) -> dict[str, str]:
        """torchao describes each weight under its name, which is untrue once that is dequantized."""
        model = self.model
        known = {
            k: v for k, v in model.metadata.items() if isinstance(v, str) and model.format == self.format
        }
        outdated = {*model.weights, *QUANTIZATION_KEYS, "tensor_names"} if self.is_dequantized else set()
        return {key: value for key, value in known.items() if key not in outdated}


@dataclass(frozen=True)
class _Shards(_Safetensors):
    shard_nbytes: int = 0

    @cached_property
    def _stem(self) -> str:
        return "diffusion_pytorch_model" if "_diffusers_version" in self.model.config else "model"

    @cached_property
    def _shards(self) -> dict[str, list[Tensor]]:
        return shards.split(self.tensors, self.shard_nbytes, self._stem)

    @cached_property
    def _small_files(self) -> dict[str, bytes]:
        model = self.model
        config = shards.config_for(
            model, self.tensors, is_dequantized=self.is_dequantized, is_cast=self.is_cast
        )
        return {
            **({CONFIG: config} if config and "peft_type" not in model.config else {}),
            **(shards.companions_of(model.config_file) if model.config_file else {}),
            f"{self._stem}.safetensors.index.json": shards.index_of(self._shards),
        }

    @property
    def paths(self) -> list[str]:
        return [os.path.join(self.path, name) for name in (*self._shards, *self._small_files)]

    def _earlier_weights(self) -> list[str]:
        """An index first, so that it never points to shards that are gone."""
        names = filter(shards.WEIGHT_FILE.fullmatch, _names_in(self.path) if os.path.isdir(self.path) else ())
        return [
            os.path.join(self.path, name) for name in sorted(names, key=lambda n: not n.endswith(".json"))
        ]

    def check(self, *, force: bool) -> None:
        if os.path.isdir(self.path):
            for path in (*self._earlier_weights(), *self.paths):
                check_target(path, force=force, inputs=inputs_of(self.model))
        elif os.path.lexists(self.path):
            raise UsageError("is not a folder", where=self.path, hint="Shards are written into a folder.")
        else:
            check_target(self.path)

    def write(self, blocks_of: BlocksOf, *, force: bool) -> list[str]:
        self.check(force=force)
        metadata = {key: value for key, value in self._metadata().items() if key not in self.model.config}
        with atomic_folder(self.path, self._earlier_weights()) as create:
            for name, tensors in self._shards.items():
                with create(name) as file:
                    is_mlx = metadata.get("format") == "mlx" and not self.is_dequantized
                    write_safetensors(
                        file, tensors, metadata | {"format": "mlx" if is_mlx else "pt"}, blocks_of
                    )
            for name, data in self._small_files.items():
                with create(name) as file:
                    file.write(data)
        has_config = CONFIG in self._small_files
        return (
            [] if has_config else [f"the model has no {CONFIG}, which transformers needs to load the shards"]
        )


class _Npz(Target):
    format = "npz"

    def stored_dtype(self, dtype: DType) -> DType | None:
        is_native = dtype.read_as in (None, "object") and portable_dtype(dtype.to_numpy()) == dtype.to_numpy()
        return dtype if is_native else None

    def allows_name(self, name: str) -> bool:
        return name.isprintable() and len(name.encode()) <= _MAX_ZIP_NAME_NBYTES

    def _write(self, files: list[BinaryIO], blocks_of: BlocksOf) -> list[str]:
        return write_npz(files[0], self.tensors, blocks_of)


class _Checkpoint(Target):
    format = "tf-checkpoint"

    @property
    def paths(self) -> list[str]:
        return [self.path + DATA_SUFFIX, self.path + INDEX_SUFFIX]

    def stored_dtype(self, dtype: DType) -> DType | None:
        with suppress(UnsupportedError):
            return dtype_of(code_of(dtype))
        return None

    def allows_name(self, name: str) -> bool:
        """A key that starts with a zero byte is that of a part of a partitioned variable."""
        return not re.search("^\0|[\ud800-\udc7f\udd00-\udfff]", name) and name not in BOOKKEEPING

    def bookkeeping(self, stored: Tensor, new_names: Mapping[str, str]) -> Tensor | None:
        return pruned_object_graph(stored, new_names)

    def check(self, *, force: bool) -> None:
        if os.path.isdir(self.path) or not os.path.basename(self.path):
            hint = f"Give a prefix in it, such as {os.path.join(self.path, 'model.ckpt')}. {FOR_TRANSFORMERS}"
            raise UsageError("is a folder", where=self.path, hint=hint)
        super().check(force=force)
        for path in self._stale_files():
            # The graph that was given for the input may well be the one that the output is meant for.
            is_free = path.endswith(".meta") and not _is_same_prefix(self.path, self.model.path)
            check_target(path, force=True, inputs=() if is_free else inputs_of(self.model))
            if not force:
                hint = "Use another name, or pass `force=True`, which removes only the old shards."
                raise UsageError("would be taken for a part of the new checkpoint", where=path, hint=hint)

    def write(self, blocks_of: BlocksOf, *, force: bool) -> list[str]:
        return super().write(blocks_of, force=force) + list(map(self._remove_if_shard, self._stale_files()))

    def _write(self, files: list[BinaryIO], blocks_of: BlocksOf) -> list[str]:
        write_bundle(files[0], files[1], self.tensors, blocks_of)
        return []

    def _stale_files(self) -> list[str]:
        """The other files under this prefix: shards, a graph, a checkpoint in the older format."""
        folder, prefix = os.path.split(self.path)
        own = set(map(os.path.basename, self.paths))
        names = _names_in(folder or os.curdir)
        return [os.path.join(folder, n) for n in names if prefix in (n, prefix_of(n)) and n not in own]

    def _remove_if_shard(self, stale_file: str) -> str:
        if os.path.basename(stale_file).startswith(f"{os.path.basename(self.path)}.data-"):
            with suppress(OSError):
                os.unlink(stale_file)
                return f"removed {stale_file}, a shard of the checkpoint that was replaced"
        return f"{stale_file} was there before and is unchanged: remove it unless it fits the new values"


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise AccessError(f"cannot be listed: {error.strerror}", where=folder) from error


def _is_same_prefix(a: str, b: str) -> bool:
    return os.path.realpath(a) == os.path.realpath(b)


_TARGETS: dict[str, type[Target]] = {each.format: each for each in (_Safetensors, _Npz, _Checkpoint)}
_BY_SUFFIX = {".safetensors": _Safetensors.format, ".npz": _Npz.format}


def target_for(
    model: Model, path: str, format: str | None = None, shard_size: str | int | None = None
) -> Target:
    """In the given format, else the one that the suffix names, else as a TensorFlow checkpoint."""
    if shard_size is not None:
        if format not in (None, _Shards.format) or path.lower().endswith(tuple(_BY_SUFFIX)):
            raise UsageError(
                "`shard_size=` writes a folder of safetensors", where=path, hint="Name a folder."
            )
        return _Shards(path and os.path.normpath(path), model, shard_nbytes=shards.parse_size(shard_size))
    if format is not None and format not in _TARGETS:
        raise UsageError(f"there is no format {format!r}", hint=f"The formats are {', '.join(_TARGETS)}.")
    suffix = os.path.splitext(path)[1].lower()
    named = _BY_SUFFIX.get(suffix)
    if named and format not in (None, named):
        raise UsageError(f"is named as {named}, not {format}", where=path, hint="Change one of the two.")
    if prefix := prefix_of(path):
        raise UsageError("is one file of a checkpoint", where=path, hint=f"Give its prefix, {prefix}.")
    is_misspelt = not (named or format) and suffix.startswith(".saf")
    if is_misspelt or _FOREIGN_SUFFIX.fullmatch(suffix):
        hint = (
            "Name a .safetensors file, an .npz file, or a TensorFlow checkpoint's prefix such as model.ckpt."
        )
        if suffix in (".onnx", ".pb"):
            hint += " `ckptscope extract` writes graphs."
        raise UsageError(f"export does not write {suffix} files", where=path, hint=hint)
    return _TARGETS[named or format or _Checkpoint.format](path, model)
