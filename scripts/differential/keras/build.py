"""A small Keras model with random weights, saved in any of its formats, and answered by Keras."""

import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

from scripts.differential.cases import Case, RefusedError, cases

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
keras = import_module(os.environ["DIFFERENTIAL_KERAS"])
layers, IS_3 = keras.layers, keras.__version__.startswith("3")
warnings.simplefilter("ignore")
import_module("absl.logging").set_verbosity("error")


def models(*names):
    """A generator gives a function from tensors to tensors, or a whole model, and then arrays to feed."""

    def register(generator):
        def make(draw, name):
            keras.backend.clear_session()
            try:
                return _answered(draw, *generator(draw, name))
            except Exception as error:  # noqa: BLE001
                raise RefusedError(repr(error)) from None

        cases(*names)(make)
        return generator

    return register


def _answered(draw, model, *arrays):
    import tensorflow as tf

    if not isinstance(model, keras.Model):
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name, name=f"in{at}") for at, x in enumerate(arrays)]
        outputs = tf.nest.flatten(model(*inputs))
        model = keras.Model(inputs if inputs[1:] else inputs[0], outputs if outputs[1:] else outputs[0])
    for weight in (each for each in model.weights if "float" in str(each.dtype)):
        low = 0.3 if "variance" in weight.name else -0.8
        weight.assign(draw.floats(tuple(weight.shape), low, 0.8))
    given = [tf.constant(each) for each in arrays]
    results = tf.nest.flatten(model(given if given[1:] else given[0], training=False))
    wanted = {
        _name_of(tensor): np.asarray(value) for tensor, value in zip(model.outputs, results, strict=True)
    }
    suffix = draw.choice(".h5", ".keras")
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, f"model{suffix}").as_posix())
        data = Path(path).read_bytes()
    feeds = {_name_of(tensor): array for tensor, array in zip(model.inputs, arrays, strict=True)}
    about = str({k: v for k, v in model.layers[-1].get_config().items() if not isinstance(v, dict | None)})
    tolerance = 5e-3 if any(each.dtype == "f2" for each in wanted.values()) else 1e-4
    return Case(suffix, data, feeds, wanted, tolerance, tolerance, about=f"{suffix} {about}")


def _name_of(tensor):
    layer, _, number = tensor._keras_history
    return f"{layer.name}:{number}" if number else layer.name
