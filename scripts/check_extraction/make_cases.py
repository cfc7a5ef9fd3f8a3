"""Write fixtures/extraction with TensorFlow 2: graphs in which variables and tables are hard to freeze."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
ROOT = Path(__file__).parent.parent.parent / "fixtures" / "extraction"
X = np.array([[1, 2], [3, 4]], np.float32)
Run = tuple[dict[str, Any], list[str]]


def loops(*, use_resource: bool) -> list[Run]:
    """Variables that reach their readers through Switch and Enter, and a node with two outputs."""
    x, flag = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.bool, [], "flag")
    with tf.device("/cpu:0"):
        w = v1.Variable([[0.5, -1], [2, 0.25]], name="w", use_resource=use_resource)

    def rows() -> Any:
        return tf.gather(w if use_resource else tf.raw_ops.RefIdentity(input=w._ref()), [1, 0])

    looped = v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y @ rows()), [0, x])[1]
    tf.identity(v1.cond(flag, lambda: looped + rows(), lambda: looped - w), "y")
    left, right = tf.split(x, 2, axis=1, name="halves")
    tf.multiply(right, w, "right")
    tf.add(left, right, "both")
    column = X[:, :1] * 10
    return [
        ({"x:0": X, "flag:0": True}, ["y:0"]),
        ({"x:0": X, "flag:0": False}, ["y:0"]),
        ({"halves:1": column}, ["right:0"]),
        ({"halves:1": column, "x:0": X}, ["both:0"]),
        ({"halves:1": column, "halves:0": column / 4}, ["both:0"]),
    ]


def updates(*, use_resource: bool) -> list[Run]:
    """A variable that is read after it is updated."""
    total = v1.Variable(X / 2, name="total", use_resource=use_resource)
    scale = v1.Variable(3.0, name="scale", use_resource=use_resource)
    with tf.control_dependencies([total.assign_add(v1.placeholder(tf.float32, [2, 2], "x"))]):
        tf.multiply(total.read_value(), scale, "y")
    return [({"x:0": X}, ["y:0"])]


def mutable_table() -> list[Run]:
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1, name="table")
    v1.add_to_collection("fill", table.insert(np.array([3, 5]), [0.5, 1.5]))
    tf.identity(table.lookup(v1.placeholder(tf.int64, [None], "ids")), "y")
    return [({"ids:0": np.array([5, 4, 3])}, ["y:0"])]


def write_checkpoint(name: str, build: Callable[..., list[Run]], **options: bool) -> None:
    folder = ROOT / name
    folder.mkdir()
    os.chdir(folder)  # So that no file holds this machine's paths.
    with tf.Graph().as_default(), v1.Session() as session:
        runs = build(**options)
        session.run([v1.global_variables_initializer(), v1.get_collection("fill")])
        v1.train.Saver().save(session, "./model", write_state=False)
        answers = [(feeds, session.run({name: name for name in fetches}, feeds)) for feeds, fetches in runs]
    record(folder, "model", answers)


class Functions(tf.Module):
    """One function called with two variables, a loop, branches, and tables from values and from a file."""

    def __init__(self, vocabulary: str) -> None:
        self.a, self.b = tf.Variable(X / 4), tf.Variable(X.T - 2)
        pairs = tf.lookup.KeyValueTensorInitializer(["one", "two"], [1, 0])
        lines = tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1)
        self.listed, self.filed = tf.lookup.StaticHashTable(pairs, 0), tf.lookup.StaticHashTable(lines, 0)

    @tf.function
    def times(self, x: Any, variable: Any) -> Any:
        return tf.matmul(x, variable, name="product")

    @tf.function(input_signature=[tf.TensorSpec([2, 2], name="x"), tf.TensorSpec([], tf.int32, name="n")])
    def flow(self, x: Any, n: Any) -> Any:
        x = tf.nn.relu(self.times(self.times(x, self.a), self.b), name="hidden")
        for i in tf.range(n):
            x = x + tf.gather(self.a, i % 2) if i > 0 else self.times(x, self.b)
        return {"y": tf.switch_case(n % 2, [lambda: x * self.a, lambda: x + self.b.gather_nd([[0], [0]])])}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="words")])
    def look_up(self, words: Any) -> Any:
        return {
            "y": tf.gather(self.a, self.listed.lookup(words)) + tf.gather(self.b, self.filed.lookup(words))
        }


def write_saved_model(name: str) -> None:
    os.chdir(ROOT)
    vocabulary = Path("words.txt")
    vocabulary.write_text("one\ntwo\n", encoding="utf-8")
    module = Functions(str(vocabulary))
    tf.saved_model.save(module, name, {"serving_default": module.flow, "look_up": module.look_up})
    answers = [({"x": X, "n": np.int32(n)}, module.flow(X, n), "serving_default") for n in (2, 3)]
    words = np.array([b"two", b"one", b"three"])
    record(ROOT / name, ".", [*answers, ({"words": words}, module.look_up(words), "look_up")])
    vocabulary.unlink()


def record(folder: Path, opened: str, answers: list[Any]) -> None:
    arrays, runs = {}, []
    for number, (feeds, fetched, *signature) in enumerate(answers):
        run: dict[str, Any] = {"arrays": "runs.npz", **({"signature": signature[0]} if signature else {})}
        for side, values in (("feeds", feeds), ("fetches", fetched)):
            run[side] = {name: f"{side}{number}_{at}" for at, name in enumerate(values)}
            arrays |= {key: np.asarray(values[name]) for name, key in run[side].items()}
        runs.append(run)
    np.savez(folder / "runs.npz", **arrays)
    expected = {"written_by": f"tensorflow {tf.__version__}", "open": opened, "runs": runs}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    write_saved_model("functions")
    v1.disable_control_flow_v2()
    for kind in ("reference", "resource"):
        write_checkpoint(f"{kind}-loops", loops, use_resource=kind == "resource")
        write_checkpoint(f"{kind}-updates", updates, use_resource=kind == "resource")
    write_checkpoint("mutable-table", mutable_table)
