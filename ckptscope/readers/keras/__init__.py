"""Keras's `.h5` and `.weights.h5`, which are HDF5, and `.keras`, a zip of that and two JSON files."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError, quote_names
from ckptscope.model import Model, Problem, RawStorage, Tensor, TensorMap
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage.strided import Elements
from ckptscope.readers.common.diagnose import (
    Diagnosis,
    damage,
    explain,
    lost_storage,
    zero_tail_warning,
)
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.text import parse_json_object
from ckptscope.readers.common.zipped import sound_members
from ckptscope.readers.keras.hdf5 import Listing, list_file, stated_size
from ckptscope.readers.keras.naming import aliases_of, step_counter, usage_of
from ckptscope.readers.locating.signatures import HDF5_MAGIC
from ckptscope.sources import Location, Source, Span
from ckptscope.sources.checksum import Digest

_WEIGHTS = "model.weights.h5"
_TEXT_MODE = Diagnosis(
    "text-mode",
    "a text-mode transfer changed its line endings",
    "Copy it again in binary mode; in Git, mark it `-text` in .gitattributes.",
)


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    model = _read_zip(source) if source.head.startswith(b"P") else _read_hdf5(source, {})
    return replace(model, path=source.path, sources=(source,))


def _read_zip(source: Source) -> Model:
    members, fault = sound_members(source)
    if _WEIGHTS not in members:
        if fault is not None:
            raise fault.error(source.path)
        hint = "Sharded weights, and weights kept as .npz, open once they are unpacked."
        raise UnsupportedError(f"has no {_WEIGHTS}", where=source.path, hint=hint)
    stated: dict[str, Any] = {}
    if "metadata.json" in members:
        stated |= parse_json_object(members["metadata.json"].read(), where=members["metadata.json"].path)
    if "config.json" in members:
        stated["model_config"] = members["config.json"].read()
    weights = members[_WEIGHTS].open()
    stored = RawStorage(Span(weights, 0, weights.size), DTYPES["uint8"], members[_WEIGHTS].checksum)
    whole = Elements(stored, stored.dtype, weights.size)
    model = _read_hdf5(weights, stated)
    tensors = TensorMap((_checked_by(whole, each) for each in model.tensors.values()), model.tensors.aliases)
    problems = (*model.problems, fault.problem(source.path)) if fault else model.problems
    return replace(model, tensors=tensors, problems=problems)


@dataclass(frozen=True, slots=True)
class _InMember(RawStorage):
    """Values whose only checksum is that of the zip's member around them."""

    member: Elements = field(kw_only=True)
    has_checksum = True

    def verify(self, digest: Digest, name: str) -> None:
        self.member.verify(name)


def _checked_by(member: Elements, tensor: Tensor) -> Tensor:
    raw = tensor.storage
    if not isinstance(raw, RawStorage) or not member.is_verified_for(raw.span.nbytes):
        return tensor
    return replace(tensor, storage=_InMember(raw.span, raw.dtype, None, raw.byteorder, member=member))


def _read_hdf5(source: Source, stated: dict[str, Any]) -> Model:
    listing = _list(source)
    tensors, problems = _sound_tensors(source, listing)
    stated = {key: text for key, text in listing.attributes.get("", {}).items() if text is not None} | stated
    config = _json_of(stated.pop("model_config", None))
    aliases = aliases_of(tensors, listing.attributes, config)
    usage = usage_of(tensors, aliases)
    step = None
    if counter := step_counter(tensors, usage):
        with suppress(CkptscopeError):
            step = int(counter.numpy())
    version = stated.pop("keras_version", None)
    if "training_config" in stated:
        stated["training_config"] = _json_of(stated["training_config"])
    return Model(
        source.path,
        "keras",
        TensorMap(tensors, aliases),
        usage,
        producer=f"Keras {version}" if version else None,
        step=step,
        global_step=step,
        metadata=stated | ({"model_config": config} if config else {}),
        problems=tuple(problems),
    )


def _json_of(text: Any) -> dict[str, Any] | None:
    with suppress(CorruptFileError):
        return parse_json_object(text, where="") if isinstance(text, str | bytes) else None
    return None


def _list(source: Source) -> Listing:
    if not source.head.startswith(HDF5_MAGIC[: source.size]):
        if source.head.startswith(
            HDF5_MAGIC[:4]
        ):  # The magic has both kinds of line end in order to show this.
            raise _TEXT_MODE.error(source.path)
        message = f"is not an HDF5 file: it starts with {source.head[:16]!r}"
        raise explain(source, CorruptFileError(message, where=source.path, hint=AGAIN))
    try:
        listing = list_file(source)
        if listing.damaged and not listing.tensors:
            raise CorruptFileError("its groups are damaged", where=source.path, hint=AGAIN)
    except CorruptFileError as error:
        raise explain(source, error, stated_size(source)) from None
    return listing


def _sound_tensors(source: Source, listing: Listing) -> tuple[list[Tensor], list[Problem]]:
    expected = stated_size(source) or source.size
    fault = damage(source, expected) if source.size < expected or listing.damaged else None
    lost = [tensor.name for tensor in listing.tensors if _is_lost(tensor, source, expected)]
    if fault is None and (lost or listing.damaged):
        fault = Diagnosis("damaged-file", "is damaged")
    tensors, problems = {tensor.name: tensor for tensor in listing.tensors}, []
    if fault is not None:
        tensors |= {
            name: replace(tensors[name], storage=lost_storage(fault, source.path, name)) for name in lost
        }
        told = fault.with_loss(len(lost), len(tensors)) if lost else fault
        if listing.damaged:
            told = replace(told, message=f"{told.message}; {quote_names(listing.damaged)} cannot be listed")
        problems.append(told.problem(source.path, lost))
    elif warning := zero_tail_warning(source, listing.tensors):
        problems.append(warning)
    if listing.skipped:
        message = (
            f"{source.path}: {quote_names(listing.skipped)} left out: in another file, or nested too deeply"
        )
        problems.append(Problem("unsupported", message, "Links to other files are never followed."))
    return list(tensors.values()), problems


def _is_lost(tensor: Tensor, source: Source, expected_nbytes: int) -> bool:
    """Chunks may lie anywhere, so in a cut file only values in one piece are known to be there."""
    if isinstance(tensor.storage, RawStorage):
        return tensor.storage.span.offset + tensor.storage.span.nbytes > source.size
    return source.size < expected_nbytes
