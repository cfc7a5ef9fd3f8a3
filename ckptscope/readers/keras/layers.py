"""From a file's configuration and tensors to its graph, or to the reason why it has none."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ckptscope.errors import LimitError
from ckptscope.model import Model, Problem
from ckptscope.readers.keras.config import ConfigError, parse_layer
from ckptscope.readers.keras.graphs import GraphBuilder
from ckptscope.readers.keras.variables import assign_by_group, assign_by_order

_EXPORT = "`model.export(folder)` writes a SavedModel, which has a graph."
_MALFORMED = (ConfigError, LookupError, TypeError, ValueError, AttributeError)
"""The configuration is JSON, in which any value may be of any type."""


def with_graph(
    model: Model, config: Mapping[str, Any], version: str, listed: Mapping[str, Sequence[str]]
) -> Model:
    """`listed` has the variables of each layer of an `.h5` file, in order."""
    if version.startswith(("0.", "1.")):
        return _without(
            model, "was saved by Keras 1, whose layers are not read", "Keras 2.2 loads it and saves it anew."
        )
    try:
        top = parse_layer(config)
        if not top.is_model:
            return _without(model, f"holds a {top.kind}, whose computation is in its Python code", _EXPORT)
        if listed:
            for layer in top.layers:
                assign_by_order(layer, listed.get(layer.name, ()))
        else:
            assign_by_group(top, model.tensors)
        numbers = tuple(map(int, re.findall(r"[0-9]{1,4}", version)[:2])) or (2 if listed else 3,)
        graph = GraphBuilder(model.tensors, numbers, str(model.metadata.get("backend")), model.path).build(
            top
        )
    except LimitError as error:
        return _without(model, f"has too large a graph: {error.message}", error.hint or _EXPORT)
    except _MALFORMED as error:
        reason = str(error) if isinstance(error, ConfigError) else "a setting has an unexpected form"
        return _without(model, f"has layers that cannot be joined up: {reason}", _EXPORT)
    return replace(model, graph=graph)


def _without(model: Model, message: str, hint: str) -> Model:
    return replace(model, no_graph=Problem("no-graph", message, hint))
