"""With TensorFlow 2: python -m scripts.tf_graphs.version2 FOLDER"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from scripts.tf_graphs.answers import save_answers


def loop_gradients(module):
    module.w = tf.Variable(tf.random.normal([3, 3]))
    module.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 0.0)
    module.table.insert([1, 2], [0.5, -0.25])

    def step(x):
        with tf.GradientTape() as tape:
            for i in tf.range(3):
                x = tf.cond(i > 0, lambda x=x: tf.tanh(x @ module.w), lambda x=x: x * x) + tf.reshape(
                    module.table.lookup(i), []
                )
            loss = tf.reduce_sum(tf.map_fn(tf.sin, x))
        module.w.assign_sub(0.1 * tape.gradient(loss, module.w))
        return loss

    return step, np.arange(6, dtype="float32").reshape(2, 3) / 5


def text_model(module):
    layers, texts = keras.layers, ["The cat sat.", "A dog, the DOG!", ""]
    words = layers.TextVectorization(ngrams=2, output_sequence_length=6)
    words.adapt(texts[:2])
    ids = keras.Input((6,), dtype="int64")
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(
        layers.Embedding(16, 3, mask_zero=True)(ids)
    )
    model = keras.Model(
        ids, layers.GRU(2)(layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(x, x)))
    )
    module.parts = [variable.value for variable in model.variables], words._lookup_layer.lookup_table
    return lambda x: model(words(x)), np.array([text.encode() for text in texts], object)


if __name__ == "__main__":
    keras.utils.set_random_seed(1)
    for build in (loop_gradients, text_model):
        folder, module = Path(sys.argv[1]) / build.__name__, tf.Module()
        function, x = build(module)
        serve = tf.function(lambda x, function=function: {"y": function(x)})
        signature = serve.get_concrete_function(tf.TensorSpec(x.shape, tf.as_dtype(x.dtype)))
        tf.saved_model.save(module, str(folder / "model"), signature)
        steps = [
            {"feeds": {"x": x}, "fetches": signature(tf.constant(x)), "signature": "serving_default"}
            for _ in range(2)
        ]
        save_answers(folder, "model", steps)
