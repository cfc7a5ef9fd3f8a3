"""With TensorFlow 1.15: python -m scripts.tf_graphs.version1 FOLDER"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from scripts.tf_graphs.answers import save_answers

RNG = np.random.RandomState(0)


def nested_loops(x):
    w = tf.get_variable("w", [3, 3], use_resource=True).read_value()

    def outer(i, h):
        def inner(j, g):
            return j + 1, tf.cond(j % 2 > 0, lambda: tf.tanh(g @ w), lambda: g * 0.5 + 0.1)

        return i + 1, tf.cond(i > 0, lambda: tf.while_loop(lambda j, g: j <= i, inner, [0, h])[1], lambda: h)

    rows = tf.map_fn(lambda row: tf.scan(lambda total, item: 0.5 * total + item, row @ w)[-1], x)
    return tf.while_loop(lambda i, h: i < 3, outer, [0, rows])[1], tf.train.MomentumOptimizer(0.1, 0.9)


def bidirectional(x):
    ids = tf.argmax(x, 2)
    x += tf.nn.embedding_lookup(tf.get_variable("embedding", [3, 3]), ids)
    cells = tf.nn.rnn_cell.BasicLSTMCell(2), tf.nn.rnn_cell.GRUCell(2)
    outputs, _ = tf.nn.bidirectional_dynamic_rnn(*cells, x, sequence_length=[4, 2], dtype=tf.float32)
    return tf.concat(outputs, 2), tf.train.AdamOptimizer(0.05)


def normalized(x):
    hidden = tf.layers.batch_normalization(tf.layers.dense(x, 4), training=True)
    return tf.layers.dense(tf.nn.dropout(hidden, rate=0.3, seed=3), 2), tf.train.RMSPropOptimizer(0.05)


def train(build, folder):
    """Two steps, each followed by an update of the variables' moving averages."""
    x = tf.placeholder(tf.float32, [None, 4, 3], "x")
    y, optimizer = build(x)
    loss = tf.reduce_mean(tf.square(y - 1))
    with tf.control_dependencies([optimizer.minimize(loss), *tf.get_collection("update_ops")]):
        step = tf.train.ExponentialMovingAverage(0.5).apply(tf.trainable_variables())
    feeds = {x.name: RNG.randn(2, 4, 3).astype("float32")}
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(folder / "model"), write_state=False, strip_default_attrs=True)
        steps = [
            {
                "feeds": feeds,
                "fetches": {loss.name: session.run([loss, step], feeds)[0]},
                "targets": [step.name],
            }
            for _ in range(2)
        ]
        steps.append(
            {"feeds": {}, "fetches": session.run({v.name: v for v in tf.global_variables()}), "targets": []}
        )
    save_answers(folder, "model", steps)


def estimator(folder, scratch):
    (scratch / "colors.txt").write_text("red\ngreen\nblue\n")
    columns = tf.feature_column
    age = columns.numeric_column("age")
    color = columns.categorical_column_with_vocabulary_file(
        "color", str(scratch / "colors.txt"), num_oov_buckets=2
    )
    wide = [color, columns.crossed_column([columns.bucketized_column(age, [1.0]), "word"], 7)]
    deep = [
        age,
        columns.indicator_column(color),
        columns.embedding_column(columns.categorical_column_with_hash_bucket("word", 5), 2),
    ]
    model = tf.estimator.DNNLinearCombinedClassifier(
        str(scratch), wide, dnn_feature_columns=deep, dnn_hidden_units=[3]
    )
    data = {"age": [0.5, 2.0, 1.5], "color": ["red", "pink", "blue"], "word": ["a", "bb", "ccc"]}
    model.train(lambda: ({k: tf.constant(v) for k, v in data.items()}, tf.constant([0, 1, 1])), steps=3)
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(
        columns.make_parse_example_spec(wide + deep)
    )
    shutil.copytree(model.export_saved_model(str(scratch / "export"), receiver).decode(), folder / "model")
    examples = [tf.train.Example() for _ in range(3)]
    for at, example in enumerate(examples):
        example.features.feature["age"].float_list.value.append(data["age"][at])
        for key in ("color", "word"):
            example.features.feature[key].bytes_list.value.extend(word.encode() for word in data[key][:at])
    feeds = {"examples": np.array([example.SerializeToString() for example in examples], object)}
    results = tf.contrib.predictor.from_saved_model(str(folder / "model"), "predict")(feeds)
    save_answers(folder, "model", [{"feeds": feeds, "fetches": results, "signature": "predict"}])


if __name__ == "__main__":
    for build in (nested_loops, bidirectional, normalized, estimator):
        folder = Path(sys.argv[1]) / build.__name__
        folder.mkdir(parents=True)
        with tf.Graph().as_default(), tempfile.TemporaryDirectory() as scratch:
            tf.set_random_seed(1)
            estimator(folder, Path(scratch)) if build is estimator else train(build, folder)
