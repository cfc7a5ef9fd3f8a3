"""The features of a serialized `Example`, which served models take as their input."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from ckptscope.readers.tensorflow.schema import parse, text

_TYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
Feature: TypeAlias = tuple[str, list[Any]]
"""The type's name and the values."""


def read_features(data: bytes, *, where: str) -> dict[str, Feature]:
    """Each feature that has a type. For a `SequenceExample`, those of its context."""
    features = parse("Example", data, where=where).features.feature
    return {text(name): found for name in features if (found := _feature(features[name]))}


def read_feature_lists(data: bytes, *, where: str) -> dict[str, list[Feature | None]]:
    """A `SequenceExample`'s features at each step, with None where one has no type."""
    lists = parse("SequenceExample", data, where=where).feature_lists.feature_list
    return {text(name): list(map(_feature, lists[name].feature)) for name in lists}


def _feature(message: Any) -> Feature | None:
    kind = message.WhichOneof("kind")
    return (_TYPES[kind], list(getattr(message, kind).value)) if kind else None


def example_bytes(features: Mapping[str, Feature]) -> bytes:
    example, lists = parse("Example", b"", where="an example"), {name: kind for kind, name in _TYPES.items()}
    for key, (dtype, values) in features.items():
        getattr(example.features.feature[key], lists[dtype]).value.extend(values)
    data: bytes = example.SerializeToString(deterministic=True)
    return data
