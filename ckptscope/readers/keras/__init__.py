"""Keras's `.h5` and `.weights.h5`, which are HDF5, and `.keras`, a zip of that and two JSON files."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ckptscope.errors import (
    AGAIN,
    AccessError,
    CkptscopeError,
    CorruptFileError,
    NotFoundError,
    UnsupportedError,
    quote_names,
)
from ckptscope.model import Model, Problem, RawStorage, Tensor, TensorMap
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage.strided import Elements
from ckptscope.readers.common.diagnose import (
    Diagnosis,
    damage,
    explain,
    lost_storage,
    problem_of,
    zero_tail_warning,
)
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.shards import read_if_holder
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.common.zipped import sound_members
from ckptscope.readers.keras.hdf5 import Listing, list_file, stated_size
from ckptscope.readers.keras.layers import with_graph
from ckptscope.readers.keras.naming import NAME_LISTS, aliases_of, listed_variables, step_counter, usage_of
from ckptscope.readers.locating.signatures import HDF5_MAGIC
from ckptscope.sources import Location, Source, Span
from ckptscope.sources.checksum import Digest

_WEIGHTS, _INDEX = "model.weights.h5", "model.weights.json"
_SHARD = re.compile(r"(.+)_[0-9]{5}\.weights\.h5")
_TEXT_MODE = Diagnosis(
    "text-mode",
    "a text-mode transfer changed its line endings",
    "Copy it again in binary mode; in Git, mark it `-text` in .gitattributes.",
)


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    shard = _SHARD.fullmatch(location.name)
    index = location.parent / f"{shard[1]}.weights.json" if shard else None
    if index and (whole := read_if_holder(location, lambda: read_index(index, index.open(), options))):
        source.close()
        return replace(whole, notes=(f"opened {index}, since {location.name} is one of its shards",))
    model = _read_zip(source) if source.head.startswith(b"P") else _read_hdf5([_part(source)], {})
    return replace(model, path=source.path, sources=(source,))


def read_index(location: Location, source: Source, options: OpenOptions) -> Model:
    sources = [source]

    def part_of(name: str) -> _Part:
        sources.append(location.inside(name, follow_links=options.follow_links).open())
        return _part(sources[-1])

    return replace(
        _read_hdf5(_shards(source, part_of, location), {}), path=source.path, sources=tuple(sources)
    )


class _Part(NamedTuple):
    """What one HDF5 file holds."""

    tensors: list[Tensor]
    problems: list[Problem]
    attributes: Mapping[str, Mapping[str, Any]]


def _part(source: Source) -> _Part:
    listing = _list(source)
    return _Part(*_sound_tensors(source, listing), listing.attributes)


def _shards(index: Source, part_of: Callable[[str], _Part], place: Location | None = None) -> list[_Part]:
    """The index gives each group its file, or a list of them."""
    listed = parse_json_object(read_text(index), where=index.path).get("weight_map")
    groups: dict[str, list[str]] = {}
    for group, files in listed.items() if isinstance(listed, dict) else ():
        for file in files if isinstance(files, list) else [files]:
            groups.setdefault(str(file), []).append(group)
    if not groups:
        raise CorruptFileError("has no weight_map from groups to files", where=index.path, hint=AGAIN)
    if place is not None:
        place.open_ahead(groups)
    parts = []
    for file, held in sorted(groups.items()):
        try:
            parts.append(part_of(file))
        except (NotFoundError, AccessError, CorruptFileError) as error:
            problem = problem_of(error)
            message = f"{problem.message}; it has weights of {quote_names(held, 3)}, which are not listed"
            parts.append(_Part([], [replace(problem, message=message)], {}))
    return parts


def _read_zip(source: Source) -> Model:
    members, fault = sound_members(source)
    if _WEIGHTS not in members and _INDEX not in members:
        if fault is not None:
            raise fault.error(source.path)
        hint = "Weights that are kept as .npz open once they are unpacked."
        raise UnsupportedError(f"has no {_WEIGHTS}", where=source.path, hint=hint)
    stated: dict[str, Any] = {}
    if "metadata.json" in members:
        stated |= parse_json_object(members["metadata.json"].read(), where=members["metadata.json"].path)
    if "config.json" in members:
        stated["model_config"] = members["config.json"].read()

    def part_of(name: str) -> _Part:
        if name not in members:
            raise NotFoundError(f"lacks {name}", where=source.path, hint=AGAIN)
        weights = members[name].open()
        stored = RawStorage(Span(weights, 0, weights.size), DTYPES["uint8"], members[name].checksum)
        whole, part = Elements(stored, stored.dtype, weights.size), _part(weights)
        return part._replace(tensors=[_checked_by(whole, each) for each in part.tensors])

    parts = [part_of(_WEIGHTS)] if _WEIGHTS in members else _shards(members[_INDEX].open(), part_of)
    model = _read_hdf5(parts, stated)
    return replace(model, problems=(*model.problems, fault.problem(source.path))) if fault else model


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


def _read_hdf5(parts: list[_Part], stated: dict[str, Any]) -> Model:
    tensors = [tensor for part in parts for tensor in part.tensors]
    attributes = {path: found for part in parts for path, found in part.attributes.items() if found}
    stated = {key: text for key, text in attributes.get("", {}).items() if text is not None} | stated
    stated = {key: value for key, value in stated.items() if not key.startswith(NAME_LISTS)}
    config = _json_of(stated.pop("model_config", None))
    aliases = aliases_of(tensors, attributes, config)
    usage = usage_of(tensors, aliases)
    step = None
    if counter := step_counter(tensors, usage):
        with suppress(CkptscopeError):
            step = int(counter.numpy())
    version = stated.pop("keras_version", None)
    if "training_config" in stated:
        stated["training_config"] = _json_of(stated["training_config"])
    listed = listed_variables(tensors, attributes)
    model = Model(
        "",
        "keras",
        TensorMap(tensors, aliases),
        usage,
        producer=f"Keras {version}" if version else None,
        ordered_layers=tuple(listed.values()),
        step=step,
        global_step=step,
        metadata=stated | ({"model_config": config} if config else {}),
        problems=tuple(problem for part in parts for problem in part.problems),
    )
    return with_graph(model, config, str(version or ""), listed) if config else model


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
