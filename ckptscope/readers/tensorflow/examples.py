"""The features of a serialized `Example`, which served models take as their input."""

from typing import Any

from ckptscope.readers.tensorflow.schema import parse, text

_TYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


def read_features(data: bytes, *, where: str) -> dict[str, tuple[str, list[Any]]]:
    """The type's name and the values of each feature that has a type."""
    features = parse("Example", data, where=where).features.feature
    kinds = {name: features[name].WhichOneof("kind") for name in features}
    return {
        text(name): (_TYPES[kind], list(getattr(features[name], kind).value))
        for name, kind in kinds.items()
        if kind
    }
