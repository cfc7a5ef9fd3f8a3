"""Random `tf.Example` records, with the features that the graph's own parser asks for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.run.input_uses import InputUses
from ckptscope.limits import check_limit
from ckptscope.model import DType, Kind, Model
from ckptscope.model.walk import Use

_MAX_VALUES = 1 << 24


class _Feature(NamedTuple):
    key: str
    dtype: DType
    size: int
    uses: InputUses


def random_examples(model: Model, parsers: list[Use], count: int, rng: np.random.Generator) -> list[bytes]:
    from ckptscope.readers.tensorflow.examples import example_bytes

    features = {each.key: each for parser in parsers for each in _features(model, parser)}
    check_limit("the size of the examples", count * sum(each.size for each in features.values()), _MAX_VALUES)
    return [
        example_bytes({key: (each.dtype.name, _values(each, rng)) for key, each in features.items()})
        for _ in range(count)
    ]


def _features(model: Model, parser: Use) -> Iterator[_Feature]:
    """The outputs are the sparse features' indices, values and shapes, then dense and ragged ones."""
    node, stated = parser.node, parser.node.attributes
    sparse, dense, ragged = (stated.get(key, ()) for key in ("sparse_types", "Tdense", "ragged_value_types"))
    if "dense_keys" in stated:
        keys = [*stated.get("sparse_keys", ()), *stated["dense_keys"]]
    else:
        sources = range(2, 5 if node.op.endswith("V2") else 2 + len(sparse) + len(dense))
        held = (parser.source(at).constant for at in sources)
        keys = [key.decode(errors="replace") for each in held if each for key in each.numpy().flat]
    counts = [math.prod(size or 1 for size in shape.dims or ()) for shape in stated.get("dense_shapes", ())]
    kinds = zip((*sparse, *dense, *ragged), [*[1] * len(sparse), *counts, *[1] * len(ragged)], strict=False)
    values = (*node.outputs[len(sparse) : 2 * len(sparse)], *node.outputs[3 * len(sparse) :])
    for key, (dtype, count), value in zip(keys, kinds, values, strict=False):
        yield _Feature(key, dtype, count, InputUses(model, parser.scope.prefix + value))


def _values(feature: _Feature, rng: np.random.Generator) -> list[Any]:
    found: list[Any]
    if feature.dtype.kind is Kind.FLOAT:
        found = rng.random(feature.size).tolist()
    elif (keys := feature.uses.vocabulary()) is not None:
        found = rng.choice(keys.numpy().ravel(), feature.size).tolist()
    else:
        found = rng.integers(0, feature.uses.table_size() or 2, feature.size).tolist()
        found = [b"%d" % each for each in found] if feature.dtype.kind is Kind.STRING else found
    return found
