"""Random `tf.Example` records, with the features that the graph's own parser asks for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ckptscope.analysis.run.input_uses import InputUses
from ckptscope.limits import check_limit
from ckptscope.model import Kind, Model
from ckptscope.model.walk import Use
from ckptscope.runtime.examples import Feature, features_of, serialized

_MAX_VALUES = 1 << 24


def random_examples(model: Model, parsers: list[Use], count: int, rng: np.random.Generator) -> list[bytes]:
    features = {each: InputUses(model, each.value) for parser in parsers for each in features_of(parser)}
    check_limit("the size of the examples", count * sum(each.size for each in features), _MAX_VALUES)
    return [
        serialized({each: _values(each, uses, rng) for each, uses in features.items()}) for _ in range(count)
    ]


def _values(feature: Feature, uses: InputUses, rng: np.random.Generator) -> list[Any]:
    found: list[Any]
    if feature.dtype.kind is Kind.FLOAT:
        found = rng.random(feature.size).tolist()
    elif (keys := uses.vocabulary()) is not None:
        found = rng.choice(keys.numpy().ravel(), feature.size).tolist()
    else:
        found = rng.integers(0, uses.table_size() or 2, feature.size).tolist()
        found = [b"%d" % each for each in found] if feature.dtype.kind is Kind.STRING else found
    return found
