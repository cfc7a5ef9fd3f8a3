"""The names of a classifier's classes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ckptscope.analysis.run.samples.tables import read_json
from ckptscope.analysis.run.samples.target import file_text
from ckptscope.analysis.run.samples.text import file_near
from ckptscope.errors import CkptscopeError, CorruptFileError
from ckptscope.model import Model


def own_labels(model: Model) -> list[str] | None:
    """Those of its config, which for an export is in its folder or the one above."""
    with suppress(CkptscopeError):
        path = None if model.config else file_near(model, "config.json", 2)
        config = read_json(path) if path else model.config
        if isinstance(config, Mapping) and "id2label" in config:
            labels = _of_json(config, model.path)
            return None if all(each.startswith("LABEL_") for each in labels) else labels
    return None


def read_labels(path: str) -> list[str]:
    """A label in each line, a JSON list, or JSON with a label for each number, such as a config."""
    if path.lower().endswith(".json"):
        return _of_json(read_json(path), path)
    labels = [line.strip() for line in file_text(path).rstrip("\x1a").strip().split("\n")]
    if "" in labels[::2] or (len(labels) > 2 and any(labels[1::2]) and "" in labels):
        hint = "Write one label in each line, in the order of the classes."
        raise CorruptFileError(f"has no label for class {labels.index('')}", where=path, hint=hint)
    return list(filter(None, labels))


def _of_json(found: Any, path: str) -> list[str]:
    if isinstance(found, Mapping) and "id2label" in found:
        found = found["id2label"]
    elif isinstance(found, Mapping) and {*map(repr, found.values())} == {*map(str, range(len(found)))}:
        found = {str(number): label for label, number in found.items()}
    if isinstance(found, Mapping) and all(re.fullmatch("[0-9]{1,8}", key) for key in found):
        numbered = {int(key): label for key, label in found.items()}
        found = [numbered.get(at) for at in range(len(numbered))]
    if isinstance(found, list):  # Keras's index has a synset and a word for each class.
        found = [_last_text(each) if isinstance(each, list) else each for each in found]
    if not (isinstance(found, list) and found and all(isinstance(each, str | int) for each in found)):
        hint = "Give a list of labels, or an object with one for each number from 0, as id2label is."
        raise CorruptFileError("does not have a label for each class", where=path, hint=hint)
    return list(map(str, found))


def _last_text(items: list[Any]) -> str | None:
    return next((each for each in reversed(items) if isinstance(each, str)), None)
