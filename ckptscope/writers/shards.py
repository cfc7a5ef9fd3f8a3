"""A Hugging Face folder: safetensors shards, their index, and the files that describe the model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from typing import Any

from ckptscope.errors import CkptscopeError, UsageError
from ckptscope.limits import MAX_HEADER_NBYTES
from ckptscope.model import Kind, Model, Tensor
from ckptscope.readers.hugging_face import QUANTIZATION_KEYS
from ckptscope.sources import Location, Span

_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i)?)?b?\s*", re.I)
_MAX_SHARDS = 99_999
_COMPANIONS = """added_tokens.json chat_template.jinja generation_config.json merges.txt
preprocessor_config.json processor_config.json sentencepiece.bpe.model special_tokens_map.json spiece.model
tokenizer.json tokenizer.model tokenizer_config.json vocab.json vocab.txt""".split()  # noqa: SIM905
WEIGHT_FILE = re.compile(r"(diffusion_pytorch_)?model(-[0-9]{5}-of-[0-9]{5})?\.safetensors(\.index\.json)?")


def parse_size(size: str | int) -> int:
    """As transformers reads it: 5GB is decimal, and 5GiB binary."""
    found = _SIZE.fullmatch(str(size))
    power = " kmgt".index((found[2] or " ").lower()) if found else 0
    if not found or (nbytes := int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)) < 1:
        raise UsageError(f"`shard_size=` {size!r} is not a size", hint="Write it as 5GB, 500MB or 2GiB.")
    return nbytes


def split(tensors: Sequence[Tensor], most_nbytes: int, stem: str) -> dict[str, list[Tensor]]:
    """By file name, in order. A tensor that is larger than a shard has one to itself."""
    shards: list[list[Tensor]] = []
    room = -1
    for tensor in tensors:
        if tensor.nbytes > room:
            shards.append([])
            room = most_nbytes
        shards[-1].append(tensor)
        room -= tensor.nbytes
    if len(shards) > _MAX_SHARDS:
        raise UsageError(f"that would be {len(shards):,} shards", hint="Give a larger `shard_size=`.")
    return {f"{stem}-{at:05}-of-{len(shards):05}.safetensors": each for at, each in enumerate(shards, 1)}


def index_of(shards: Mapping[str, Sequence[Tensor]]) -> bytes:
    total = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors)
    homes = {tensor.name: file for file, tensors in shards.items() for tensor in tensors}
    return _json({"metadata": {"total_size": total}, "weight_map": homes})


def config_for(
    model: Model, tensors: Sequence[Tensor], *, is_dequantized: bool, is_cast: bool
) -> bytes | None:
    """transformers loads weights in the config's type, so a cast changes that too."""
    config = dict(model.config)
    floats = [each.dtype.name for each in tensors if each.dtype.kind is Kind.FLOAT and each.dtype.bits >= 16]
    changes = dict.fromkeys(("dtype", "torch_dtype"), floats[0]) if is_cast and len({*floats}) == 1 else {}

    def fitted(values: dict[str, Any]) -> dict[str, Any]:
        dropped = QUANTIZATION_KEYS if is_dequantized else ()
        return {key: changes.get(key, value) for key, value in values.items() if key not in dropped}

    inner = {key: fitted(v) for key, v in config.items() if key.endswith("_config") and isinstance(v, dict)}
    return _json(fitted(config | inner)) if config else None


def companions_of(config_file: Location) -> dict[str, bytes]:
    """The tokenizer and the like. Code is never copied, nor a link that leads out of the folder."""
    found = {}
    for name in _COMPANIONS:
        with suppress(CkptscopeError), closing(config_file.inside(name).open()) as source:
            if source.size <= MAX_HEADER_NBYTES:
                found[name] = Span(source, 0, source.size).read()
    return found


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
