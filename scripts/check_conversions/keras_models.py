"""Keras 3 models, to ONNX by tf2onnx and to TFLite in four precisions."""

import tempfile
from functools import partial

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PRECISIONS = ("float", "float16", "dynamic", "int8")


def application(name):
    """Untrained: its statistics are those of a batch, and its other vectors are random.

    Most values pass each ReLU, or the network would magnify any rounding until no output is left.
    """
    import keras

    keras.utils.set_random_seed(0)
    model, rng = getattr(keras.applications, name)(weights=None, classes=10), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign(rng.uniform(*(0.3, 0.6) if weight.name == "gamma" else (0.5, 1.5), weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Normalization):
            layer.set_weights([np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225]), np.array(0)])
            layer.finalize_state()
    model(np.concatenate([samples(model, seed) for seed in range(8)]), training=True)
    return model


def bidirectional_lstm():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = ids = keras.Input((64,), batch_size=1, dtype="int32")
    x = layers.Embedding(20000, 128)(x)
    x = layers.Bidirectional(layers.LSTM(256, return_sequences=True))(x)
    x = layers.Bidirectional(layers.LSTM(256))(x)
    model = keras.Model(ids, layers.Dense(5)(x))
    for weight in (each for each in model.weights if len(each.shape) == 1):
        weight.assign(keras.random.normal(weight.shape, stddev=0.2))
    return model


def minilm():
    """The trained encoder, in Keras's layers."""
    import keras
    from huggingface_hub import hf_hub_download
    from keras import layers
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download(MINILM, "model.safetensors"))

    def loaded(layer, names, *inputs):
        output = layer(*inputs)
        values = (stored[f"{name}.{part}"].T for name in names for part in ("weight", "bias"))
        layer.set_weights([each.reshape(w.shape) for w, each in zip(layer.weights, values, strict=True)])
        return output

    def embedded(name, ids):
        table = stored[f"embeddings.{name}_embeddings.weight"]
        return layers.Embedding(*table.shape, weights=[table])(ids)

    def norm(name, x):
        return loaded(layers.LayerNormalization(epsilon=1e-12), [f"{name}.LayerNorm"], x)

    ids, positions = (keras.Input((32,), batch_size=1, dtype="int32", name=n) for n in ("ids", "positions"))
    x = norm("embeddings", embedded("word", ids) + embedded("position", positions))
    for at in (f"encoder.layer.{number}" for number in range(6)):
        parts = [
            f"{at}.attention.{each}" for each in ("self.query", "self.key", "self.value", "output.dense")
        ]
        x = norm(f"{at}.attention.output", x + loaded(layers.MultiHeadAttention(12, 32), parts, x, x))
        wide = loaded(layers.Dense(1536, activation="gelu"), [f"{at}.intermediate.dense"], x)
        x = norm(f"{at}.output", x + loaded(layers.Dense(384), [f"{at}.output.dense"], wide))
    return keras.Model([ids, positions], x)


def samples(model, seed):
    rng = np.random.default_rng(seed)
    made = [
        (rng.integers(0, 500, shape) if "int" in each.dtype else rng.uniform(-1, 1, shape)).astype(each.dtype)
        for each in model.inputs
        for shape in [(1, *each.shape[1:])]
    ]
    return made if made[1:] else made[0]


def to_tflite(model, target, precision):
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as saved:
        specs = [tf.TensorSpec((1, *each.shape[1:]), each.dtype, each.name) for each in model.inputs]
        model.export(saved, verbose=False, input_signature=[specs if specs[1:] else specs[0]])
        converter = tf.lite.TFLiteConverter.from_saved_model(saved)
        converter.optimizations = [] if precision == "float" else [tf.lite.Optimize.DEFAULT]
        if precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if precision == "int8":
            converter.representative_dataset = lambda: (tf.nest.flatten(samples(model, n)) for n in range(4))
        target.write_bytes(converter.convert())


def conversions(name, build, precisions, folder):
    source = folder / f"{name}.keras"
    targets = {folder / f"{name}-keras.onnx": None}
    targets |= {folder / f"{name}-{each}.tflite": each for each in precisions}
    if missing := [each for each in (source, *targets) if not each.exists()]:
        import keras

        if source in missing:
            build().save(source)
        model = keras.saving.load_model(source)
        model(samples(model, 0))
        for target in (each for each in targets if each in missing):
            if targets[target]:
                to_tflite(model, target, targets[target])
            else:
                model.export(target, format="onnx", verbose=False)
    return [(source, target) for target in targets]


CONVERSIONS = {
    name: partial(conversions, name, build, precisions)
    for name, build, precisions in (
        ("mobilenet-v2", partial(application, "MobileNetV2"), PRECISIONS),
        ("efficientnet-b0", partial(application, "EfficientNetB0"), ("float", "int8")),
        ("resnet-50", partial(application, "ResNet50"), ("float", "int8")),
        ("bi-lstm", bidirectional_lstm, PRECISIONS[:3]),
        ("minilm", minilm, PRECISIONS[:3]),
    )
}
