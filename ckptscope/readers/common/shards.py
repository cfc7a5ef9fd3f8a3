"""Models in numbered files, perhaps with a JSON index whose `weight_map` gives the file of each tensor."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, quote_names
from ckptscope.model import Model, Problem, Tensor, TensorMap, Usage
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location, Source

_SHARD_NAME = re.compile(r"(.+)-[0-9]{5}-of-(0?[0-9]{5})(\.(?:safetensors|bin|gguf))", re.I)
ReadShard = Callable[[Source], Model]


def read_index(location: Location, source: Source, options: OpenOptions, read_shard: ReadShard) -> Model:
    index = parse_json_object(read_text(source), where=source.path)
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict) or set(map(type, weight_map.values())) != {str}:
        raise CorruptFileError("has no weight_map from names to files", where=source.path, hint=AGAIN)
    shards: dict[str, list[str]] = {}
    for name, file in weight_map.items():
        shards.setdefault(file.strip(), []).append(name)
    model = _read_shards(location, dict(sorted(shards.items())), options, read_shard)
    metadata = index["metadata"] if isinstance(index.get("metadata"), dict) else {}
    return replace(model, metadata={**model.metadata, **metadata}, sources=(source, *model.sources))


def read_with_siblings(shard: Location, source: Source, options: OpenOptions, read: ReadShard) -> Model:
    """The file, or the whole model if it is named as one of several shards."""
    if (found := _SHARD_NAME.fullmatch(shard.name)) is None:
        return read(source)
    stem, count, suffix = found.groups()
    folder = Folder(shard.parent)
    index = folder.file(f"{stem.removesuffix(suffix)}{suffix}.index.json")
    if index and (model := read_if_holder(shard, lambda: read_index(index, index.open(), options, read))):
        note = f"opened {index}, since {shard.name} is one of its shards"
    else:
        names = [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(int(count) + 1)]
        if not folder.file(names[0]):
            del names[0]
        elif not folder.file(names[-1]):  # Those that count from 0 end with either the count or one less.
            del names[-1]
        if shard.name not in names or len(names) == 1:
            return read(source)
        model = _read_shards(shard, dict.fromkeys(names, ()), options, read)
        note = f"opened {shard.name} together with the other shards of its {len(names)}"
    source.close()
    return replace(model, notes=(note,))


def read_if_holder(file: Location, read: Callable[[], Model]) -> Model | None:
    """The model that `read` gives, if it opens and `file` is one of its files."""
    with suppress(CkptscopeError):
        model = read()
        if any(source.path == str(file.parent / file.name) for source in model.sources):
            return model
        model.close()
    return None


def _read_shards(
    anchor: Location, shards: Mapping[str, list[str] | tuple[()]], options: OpenOptions, read_shard: ReadShard
) -> Model:
    """`shards` has the names that each file should hold, where these are known."""
    tensors: dict[str, Tensor] = {}
    usage: dict[str, Usage] = {}
    problems: list[Problem] = []
    errors, models = [], []
    outcomes = anchor.side_by_side(
        lambda file: read_shard(anchor.inside(file, follow_links=options.follow_links).open()), shards
    )
    for model, expected in zip(outcomes, shards.values(), strict=True):
        if isinstance(model, CkptscopeError):
            errors.append(model)
            problem = problem_of(model, expected)
            lost = f"; its {len(expected):,} tensors are not listed" if expected else ""
            problems.append(replace(problem, message=problem.message + lost))
            continue
        models.append(model)
        problems += model.problems
        usage |= model.usage
        if absent := [name for name in expected if name not in model.tensors]:
            message = f"{model.path}: lacks {quote_names(absent)}, which the index places there"
            problems.append(
                Problem("mixed-saves", message, "The files may be from two saves.", tuple(absent))
            )
        # Of a name in two shards, the index says which counts.
        wanted = set(expected)
        tensors |= {name: t for name, t in model.tensors.items() if name in wanted or name not in tensors}
    if not models:
        raise errors[0]
    return Model(
        str(anchor),
        models[0].format,
        TensorMap(tensors.values()),
        usage=guess_usage(tensors) | usage,
        metadata={key: value for model in models[::-1] for key, value in model.metadata.items()},
        problems=tuple(problems),
        schemes={name: weight for model in models for name, weight in model.schemes.items()},
        sources=tuple(source for model in models for source in model.sources),
    )
