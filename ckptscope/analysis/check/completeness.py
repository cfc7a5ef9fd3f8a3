"""Weights that are there only by name: emptied, or never stored."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.report import NotChecked
from ckptscope.errors import quote_names
from ckptscope.model import Model, Role

_WEIGHT = re.compile(r"(^|[/._])(weight|kernel|embeddings?|lora_embedding_[AB])(:0)?$")


def empty_weights(model: Model) -> Iterator[Finding]:
    """An empty marker or cache among whole weights is normal. So is a layer that was pruned to no rows."""
    weights = [each for name, each in model.weights.items() if model.role(name) is Role.PARAMETER]
    empty = [each.name for each in weights if each.shape == (0,)]
    named = [name for name in empty if _WEIGHT.search(name)]
    is_mostly_empty = model.graph is None and 2 * len(empty) > len(weights)
    if named or is_mostly_empty:
        names = empty if is_mostly_empty else named
        message = (
            f"{len(names):,} of its {len(weights):,} weights have the shape [0]: {quote_names(names, 3)}"
        )
        hint = "DeepSpeed ZeRO-3 and FSDP leave them so when a model is saved without being gathered."
        yield Finding("empty", None, f"{model.path}: {message}", hint)


def absent_values(model: Model) -> Iterator[NotChecked]:
    if model.graph is None and not model.tensors:
        yield NotChecked(model.path, "it holds no tensor")
    elif model.variables and not (model.unlisted_losses() or any(each.tensor for each in model.variables)):
        yield NotChecked(model.path, "the values of its variables are not stored with it")
