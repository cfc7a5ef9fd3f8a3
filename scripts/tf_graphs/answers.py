"""Saving what TensorFlow computed beside a model."""

import json
from pathlib import Path

import numpy as np


def save_answers(folder, model, steps):
    """`steps` run in order in one session. Each has `feeds`, `fetches`, and `targets` or a `signature`."""

    def plain(value):
        value = np.asarray(value)
        if value.dtype.kind in "OS":
            return {
                "dtype": "string",
                "shape": value.shape,
                "data": [v.decode("latin-1") for v in value.flat],
            }
        return {"dtype": value.dtype.name, "shape": value.shape, "data": value.ravel().tolist()}

    (Path(folder) / "answers.json").write_text(json.dumps({"open": model, "steps": steps}, default=plain))
