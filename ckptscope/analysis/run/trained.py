"""A model with the values that its variables have after a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ckptscope.model import Model, Tensor, Variable
from ckptscope.model.names import TensorMap
from ckptscope.runtime.arrays import HostArray


def with_variables(model: Model, values: Mapping[Variable, HostArray]) -> Model:
    """Only its stored tensors are up to date, which is what saving it needs."""
    stored: dict[str, HostArray] = {}
    for variable, value in values.items():
        if (key := variable.key) is None:
            continue
        if variable.offsets is None or variable.full_shape is None:
            stored[key] = value
            continue
        if key not in stored:
            is_held = key in model.tensors
            stored[key] = (
                np.array(model.tensors[key].numpy())
                if is_held
                else np.zeros(variable.full_shape, value.dtype)
            )
        ends = zip(variable.offsets, value.shape, strict=True)
        stored[key][tuple(slice(at, at + size) for at, size in ends)] = value
    tensors = {**model.tensors, **{key: Tensor.from_array(key, value) for key, value in stored.items()}}
    return replace(model, tensors=TensorMap(tensors.values(), model.tensors.aliases))
