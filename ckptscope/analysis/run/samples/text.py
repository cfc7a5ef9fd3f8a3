"""Text as the ids, mask, types and positions that a language model takes."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ckptscope.analysis.run.samples.tables import read_json
from ckptscope.analysis.run.samples.target import Sample, Target
from ckptscope.errors import CorruptFileError, NotFoundError, UsageError, missing_extra, quote_names
from ckptscope.model import Model
from ckptscope.sources import location_of

_PARTS = {"type|segment": "type_ids", "mask": "attention_mask", "position": "positions"}
"""Which part of an encoding an input takes, by a word in its name."""
_PADS = ("[PAD]", "<pad>", "<|pad|>")
_LEVELS = 3


def file_near(model: Model, name: str, levels: int = _LEVELS) -> str | None:
    """In the model's folder, or in one above it."""
    place = location_of(model.path)
    place = place if place.is_remote else place.parent.real() / place.name
    folder = place if not place.is_remote and place.is_dir() else place.parent
    for _ in range(levels):
        if (folder / name).is_file():
            return str(folder / name)
        folder = folder.parent
    return None


def text_samples(texts: Sequence[str], tokenizer: str | None, targets: Sequence[Target]) -> dict[str, Sample]:
    """Each text is a row of the batch."""
    strings = [target for target in targets if target.is_text]
    if len(strings) == 1 and tokenizer is None:
        shape = [-1, *[1] * (len(strings[0].sizes or ()) - 1)] if strings[0].sizes != () or texts[1:] else []
        return {strings[0].name: Sample(np.array(texts, object).reshape(shape), "as it is", bool(shape))}
    parts = {target: part for target in targets if (part := _part_for(target))}
    ids = [target for target, part in parts.items() if part == "ids"]
    if len(ids) > 1:
        ids = [each for each in ids if re.fullmatch(r"input_(word_)?ids", each.label)] or ids
    if len(ids) != 1:
        hint = f"The run needs {quote_names(each.name for each in targets) or 'no more inputs'}."
        raise UsageError(f"{'several inputs take' if ids else 'no input takes'} token ids", hint=hint)
    (main,) = ids
    path = tokenizer or file_near(main.model, "tokenizer.json")
    if path is None:
        message = "has no tokenizer.json beside it or above it"
        raise NotFoundError(message, where=main.model.path, hint="Name one with `tokenizer=`.")
    if not (place := location_of(path)).is_remote and place.is_dir():
        path = str(place / "tokenizer.json")
    encodings, pad = _encoded(path, texts)
    longest, sizes = max(len(each.ids) for each in encodings), main.sizes or (None, None)
    length = sizes[-1] or longest
    if not 0 < longest <= length:
        hint = "Give a shorter text." if longest else "Give a text that is not empty."
        raise main.misfit(path, f"makes a text of {longest:,} tokens", hint)
    if texts[1:] and (rows := 1 if len(sizes) == 1 else sizes[0]) not in (None, len(texts)):
        hint = "Give one text." if rows == 1 else f"Give one text, or {rows}."
        raise main.misfit(path, f"makes a batch of {len(texts)} texts", hint)
    if (rows := main.uses.table_size()) and (most := max(i for each in encodings for i in each.ids)) >= rows:
        message = f"gives the id {most:,}, but the model's table has {rows:,} rows"
        raise UsageError(message, where=path, hint="Name the model's own with `tokenizer=`.")
    samples = {}
    for target, part in parts.items():
        if target is main or part != "ids":
            values = np.full((len(texts), length), pad if target is main else 0, np.int64)
            for row, each in zip(values, encodings, strict=True):
                row[: len(each.ids)] = range(len(each.ids)) if part == "positions" else getattr(each, part)
            how = f"{longest} tokens by {path}" + f", padded to {length}" * (length > longest)
            is_batch = len(target.sizes or sizes) > 1
            samples[target.name] = Sample(values if is_batch else values[0], how * (target is main), is_batch)
    return samples


def _part_for(target: Target) -> str | None:
    if target.is_text or len(target.sizes or (None, None)) not in (1, 2) or target.sizes == ():
        return None
    named = (part for words, part in _PARTS.items() if re.search(words, target.label, re.I))
    is_ids = target.uses.table_size() or (target.takes_integers and re.search("ids|token", target.label))
    return next(named, "ids" if is_ids else None)


def _encoded(path: str, texts: Sequence[str]) -> tuple[list[Any], int]:
    """With the id to pad with. The file's own padding and truncation are left out."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise missing_extra("`text=`", "text") from None
    stated = read_json(path)
    try:
        loaded: Any = Tokenizer.from_str(json.dumps({**stated, "padding": None, "truncation": None}))
        loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
        pads = [(stated.get("padding") or {}).get("pad_id"), *map(loaded.token_to_id, _PADS), 0]
        encodings = [loaded.encode(text) for text in texts]
    except Exception as error:  # noqa: BLE001 - The library raises no narrower kind.
        hint = "Give the tokenizer.json that transformers' `save_pretrained` writes, and text in UTF-8."
        raise CorruptFileError(f"cannot tokenize the text: {error}", where=path, hint=hint) from None
    return encodings, next(each for each in pads if each is not None)
