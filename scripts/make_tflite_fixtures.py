"""Write the TFLite cases that take the converter: Flex ops, sparse weights, tables and branches.

python -m scripts.make_tflite_fixtures
"""

import json
import tempfile

import numpy as np
import tensorflow as tf

from scripts import FIXTURES

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 16)).astype("f4")


def flex(module):
    """A loop that fills a list of open length, and an op that TFLite lacks."""

    def apply(x):
        return tf.math.erf(tf.map_fn(lambda row: tf.math.cumprod(row), x))

    return apply, X, lambda converter: converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)


def sparse(module):
    weights = (RNG.normal(size=(16, 32)) * (RNG.random((16, 32)) < 0.1)).astype("f4")

    def prepare(converter):
        converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]

    return lambda x: tf.nn.relu(x @ weights), X, prepare


def table(module):
    words = tf.lookup.KeyValueTensorInitializer(["cat", "dog"], tf.constant([3, 5], tf.int64))
    module.table = tf.lookup.StaticHashTable(words, -1)
    return module.table.lookup, np.array([b"dog", b"emu", b"cat"]), lambda converter: None


def branch(module):
    def apply(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x) @ X.T, lambda: tf.exp(x)[:, :5])

    return apply, X, lambda converter: None


def write(make):
    module, folder = tf.Module(), FIXTURES / "graphs" / f"tflite-{make.__name__}"
    apply, x, prepare = make(module)
    spec = tf.TensorSpec((None, *x.shape[1:]), tf.constant(x).dtype, "x")
    function = tf.function(lambda x: {"y": apply(x)}, input_signature=[spec])
    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(module, saved, signatures=function)
        prepare(converter := tf.lite.TFLiteConverter.from_saved_model(saved))
        data = converter.convert()
    folder.mkdir(exist_ok=True)
    (folder / "model.tflite").write_bytes(data)
    feeds = [x, -x] if x.dtype.kind == "f" else [x]
    arrays = {f"x{at}": each for at, each in enumerate(feeds)}
    np.savez(
        folder / "answers.npz", **arrays, **{f"y{at}": function(each)["y"] for at, each in enumerate(feeds)}
    )
    runs = [
        {
            "signature": "serving_default",
            "feeds": {"x": f"x{at}"},
            "fetches": {"y": f"y{at}"},
            "arrays": "answers.npz",
        }
        for at in range(len(feeds))
    ]
    by = f"TensorFlow {tf.__version__}"
    head = {"written_by": by, "answers_by": f"{by}, before conversion", "open": "model.tflite", "runs": runs}
    (folder / "expected.json").write_text(json.dumps(head, indent=1) + "\n")


if __name__ == "__main__":
    for each in (flex, sparse, table, branch):
        write(each)
