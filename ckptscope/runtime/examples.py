"""The features that a node parses from `tf.Example` records, and records that have them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ckptscope.model import DType
from ckptscope.model.walk import Use


class Feature(NamedTuple):
    key: str
    dtype: DType
    size: int
    """One, where any number of values would do."""
    value: str
    """The full name of the output that has its values."""


def features_of(parser: Use) -> Iterator[Feature]:
    """The outputs are the sparse features' indices, values and shapes, then dense and ragged ones."""
    node, stated = parser.node, parser.node.attributes
    sparse, dense, ragged = (stated.get(key, ()) for key in ("sparse_types", "Tdense", "ragged_value_types"))
    if "dense_keys" in stated:
        keys = [*stated.get("sparse_keys", ()), *stated["dense_keys"]]
    else:
        sources = range(2, 5 if node.op.endswith("V2") else 2 + len(sparse) + len(dense))
        held = (parser.source(at).constant for at in sources)
        keys = [key.decode(errors="replace") for each in held if each for key in each.numpy().flat]
    sizes = [math.prod(size or 1 for size in shape.dims or ()) for shape in stated.get("dense_shapes", ())]
    kinds = zip((*sparse, *dense, *ragged), [*[1] * len(sparse), *sizes, *[1] * len(ragged)], strict=False)
    values = (*node.outputs[len(sparse) : 2 * len(sparse)], *node.outputs[3 * len(sparse) :])
    for key, (dtype, size), value in zip(keys, kinds, values, strict=False):
        yield Feature(key, dtype, size, parser.scope.prefix + value)


def serialized(values: Mapping[Feature, list[Any]]) -> bytes:
    from ckptscope.readers.tensorflow.examples import example_bytes

    return example_bytes({feature.key: (feature.dtype.name, own) for feature, own in values.items()})
