"""What the user has typed for a run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptscope.analysis.run.feed_values import file_kind, load_arrays
from ckptscope.analysis.run.labels import read_labels
from ckptscope.analysis.run.request import Inputs


@dataclass(frozen=True)
class Feeds:
    """All that is left empty is random."""

    typed: Mapping[str, str] = field(default_factory=dict)
    """By the tensor's name."""
    options: Mapping[str, str] = field(default_factory=dict)
    """`file`, and `text`, `tokenizer`, `preprocess` and `labels` as `run` takes them."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """Those of a comparison, for as long as nothing is typed."""

    def inputs(self) -> Inputs:
        """It reads files, so it is for a worker."""
        options, file = self.options, self.options.get("file")
        has_pictures = "picture" in map(file_kind, (file or "", *self.typed.values()))
        return Inputs(
            load_arrays(file) if file and not file_kind(file) else self.values,
            self.typed,
            random=True,
            files=[file] if file and file_kind(file) else [],
            preprocess=options.get("preprocess") if has_pictures else None,
            texts=[options["text"]] if "text" in options else [],
            tokenizer=options.get("tokenizer") if "text" in options else None,
        )

    def labels(self) -> list[str] | None:
        return read_labels(self.options["labels"]) if "labels" in self.options else None

    def words(self) -> list[str]:
        """For a command line."""
        flags = {"file": "--feed" if file_kind(self.options.get("file", "")) else "--feeds"}
        pairs = [("--feed", f"{name}={text}") for name, text in self.typed.items()]
        pairs += [(flags.get(key, f"--{key}"), text) for key, text in self.options.items()]
        return [*(word for pair in pairs for word in pair), "--random-inputs"]


def as_typed(text: str) -> str:
    """With `~` for the home folder, if it names a file, as a shell would have it."""
    path = os.path.expanduser(text.strip())
    return path if os.path.exists(path) else text
