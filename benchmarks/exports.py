"""Full-size models as Keras, TFLite and `torch.export` files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks import networks
from benchmarks.files import cached
from scripts.check_conversions import keras_models

APPLICATIONS = ("MobileNetV2", "EfficientNetB0")


@cached("model.keras")
def keras_file(path: Path, name: str) -> None:
    keras_models.application(name).save(path)


@cached("model.tflite")
def tflite_file(path: Path, name: str, precision: str) -> None:
    import keras

    keras_models.to_tflite(keras.saving.load_model(keras_file(name)), path, precision)


@cached("model.pt2")
def program_file(path: Path, name: str) -> None:
    import torch

    model = networks.minilm_torch() if name == "MiniLM" else networks.resnet_torch()
    torch.export.save(torch.export.export(model, tuple(map(torch.tensor, program_inputs(name)))), path)


def program_inputs(name: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [
        *(networks.minilm_feeds(rng, 2, 32) if name == "MiniLM" else networks.resnet_feeds(rng, 1)).values()
    ]


def image() -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
