"""The benchmarks' model files, which the real frameworks write once into a cache folder."""

from __future__ import annotations

import functools
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(os.environ.get("CKPTSCOPE_BENCH_CACHE", Path.home() / ".cache" / "ckptscope-benchmarks"))


def cached(opened_as: str) -> Callable[[Callable[..., None]], Callable[..., Path]]:
    """Turns `write(path, *args)` into a function of `args` that gives the path, written if absent."""

    def decorate(write: Callable[..., None]) -> Callable[..., Path]:
        @functools.wraps(write)
        def path_of(*args: object) -> Path:
            folder = CACHE / "-".join([write.__name__, *map(str, args)])
            if not folder.exists():
                draft = folder.with_name(f"{folder.name}.part")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(parents=True)
                write(draft / opened_as, *args)
                draft.rename(folder)
            return folder / opened_as

        return path_of

    return decorate


def _tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def _save(prefix: Path, tensors: dict[str, np.ndarray]) -> None:
    slices = [""] * len(tensors)
    _tensorflow().raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=slices,
        tensors=list(tensors.values()),
    )


@cached("model-330000")
def alexnet(prefix: Path) -> None:
    """250 MB, with a training graph."""
    tf = _tensorflow().compat.v1

    def weights(shape: list[int]) -> tuple[Any, Any]:
        spread = (2 / np.prod(shape[:-1])) ** 0.5
        initial = tf.truncated_normal(shape, stddev=spread, seed=1)
        return tf.Variable(initial, name="W"), tf.Variable(tf.fill(shape[-1:], 0.1), name="b")

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 227, 227, 3], "input")
        keep_prob, labels = (
            tf.placeholder(tf.float32, name="keep_prob"),
            tf.placeholder(tf.int64, [None], "labels"),
        )
        for number, (size, channels) in enumerate([(11, 96), (5, 256), (3, 384), (3, 384), (3, 256)], 1):
            with tf.name_scope(f"conv{number}"):
                w, b = weights([size, size, x.shape[3], channels])
                strides, padding = (4, "VALID") if number == 1 else (1, "SAME")
                x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, strides, padding), b))
            if number <= 2:
                x = tf.nn.lrn(x, 2, 1.0, 2e-5, 0.75, f"norm{number}")
            if number in (1, 2, 5):
                x = tf.nn.max_pool(x, 3, 2, "VALID", name=f"pool{number}")
        x = tf.reshape(x, [-1, 9216])
        for number, units in enumerate([4096, 4096, 1000], 1):
            with tf.name_scope(f"fc{number}"):
                w, b = weights([x.shape[1], units])
                x = tf.nn.bias_add(tf.matmul(x, w), b)
                if number < 3:
                    x = tf.nn.dropout(tf.nn.relu(x), rate=1 - keep_prob)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x))
        tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_or_create_global_step())
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, str(prefix))


@cached("model")
def checkpoint(prefix: Path, megabytes: int, seed: int) -> None:
    """Twenty float32 matrices of equal size."""
    rng = np.random.default_rng(seed)
    shape = (megabytes * 10**6 // (20 * 4 * 1250), 1250)
    _save(prefix, {f"layer_{number}/kernel": rng.standard_normal(shape, np.float32) for number in range(20)})


@cached("model")
def one_tensor(prefix: Path, dtype: str) -> None:
    values = np.random.default_rng(0).standard_normal((9216, 4096), np.float32) * np.float32(0.02)
    _save(prefix, {"w": values.astype(_tensorflow().as_dtype(dtype).as_numpy_dtype)})


@cached("model")
def many_tensors(prefix: Path, count: int) -> None:
    value = np.ones((2, 2), np.float32)
    _save(prefix, {f"block_{n // 1000}/layer_{n // 4 % 250}/w{n % 4}": value for n in range(count)})


@cached(".")
def training_run(folder: Path, steps: int) -> None:
    """A checkpoint of a megabyte at every hundredth step, and a loss at each."""
    tf, rng = _tensorflow(), np.random.default_rng(0)
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        for step in range(steps):
            tf.raw_ops.WriteScalarSummary(
                writer=writer._resource, step=step, tag="loss", value=1 / (1 + step)
            )
            if step % 100 == 0:
                tensors = {
                    f"layer_{n}/kernel": rng.standard_normal((100, 128), np.float32) for n in range(20)
                }
                _save(folder / f"model.ckpt-{step}", tensors)
    writer.close()


def _chain(count: int) -> Any:
    tf = _tensorflow().compat.v1
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, 4], "x")
        for number in range(count // 4):
            with tf.name_scope(f"block_{number // 100}/layer_{number % 100}/"):
                x = tf.tanh(tf.identity(x + tf.constant([0.1, 0.2, 0.3, 0.4])))
        tf.identity(x, "y")
    return graph.as_graph_def(add_shapes=True)


@cached("graph.pb")
def many_nodes(path: Path, count: int) -> None:
    path.write_bytes(_chain(count).SerializeToString())


@cached("model.meta")
def training_graph(path: Path) -> None:
    """22,507 nodes. As in most graphs of that size, few are the model's: these fill its queue."""
    tf = _tensorflow().compat.v1
    with tf.Graph().as_default() as graph:
        queue = tf.FIFOQueue(100, [tf.float32], [(1, 64)])
        x = queue.dequeue(name="x")
        for at in range(40):
            x = tf.nn.relu(x @ tf.Variable(tf.zeros((64, 64)), name=f"w{at}"), name=f"layer{at}")
        tf.train.AdamOptimizer().minimize(tf.reduce_mean(x, name="loss"))
        for _ in range((22_508 - len(graph.get_operations())) // 2):
            queue.enqueue(tf.constant(0.0, shape=(1, 64)))
        tf.train.export_meta_graph(str(path))


@cached("graph.pbtxt")
def text_graph(path: Path, count: int) -> None:
    path.write_text(str(_chain(count)))


@cached("graph.pb")
def while_loop(path: Path) -> None:
    tf = _tensorflow().compat.v1
    tf.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        n = tf.placeholder(tf.int32, [], "n")
        tf.identity(
            tf.while_loop(lambda i, _: i < n, lambda i, total: (i + 1, total + 0.5), (0, 0.0))[1], "y"
        )
    tf.enable_control_flow_v2()
    path.write_bytes(graph.as_graph_def().SerializeToString())


@cached("model.onnx")
def large_onnx(path: Path) -> None:
    """400 MB, with the weights inside."""
    import onnx
    from onnx import helper, numpy_helper

    rng, nodes, weights = np.random.default_rng(0), [], []
    for number in range(100):
        weights.append(numpy_helper.from_array(rng.standard_normal((1000, 1000), np.float32), f"w{number}"))
        nodes.append(helper.make_node("MatMul", [f"x{number}", f"w{number}"], [f"h{number}"]))
        nodes.append(helper.make_node("Tanh", [f"h{number}"], [f"x{number + 1}"]))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 1000])]
        for name in ("x0", "x100")
    ]
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", *ends, weights)), path)


@cached("model")
def four_bit(folder: Path, scheme: str) -> None:
    """2 GB of random codes in a 7B model's matrices, as `gptq`, `awq` or `compressed-tensors` packs them."""
    from safetensors.numpy import save_file

    rng, (rows, columns), size = np.random.default_rng(0), (11008, 4096), 128

    def words(*shape: int) -> np.ndarray:
        return rng.integers(-(1 << 31), 1 << 31, shape, np.int32)

    def layer() -> dict[str, np.ndarray]:
        scales = rng.uniform(0.001, 0.01, (columns // size, rows)).astype(np.float16)
        if scheme == "compressed-tensors":
            shape = np.array([rows, columns])
            return {
                "weight_packed": words(rows, columns // 8),
                "weight_scale": scales.T.copy(),
                "weight_shape": shape,
            }
        shared = {"scales": scales, "qzeros": words(columns // size, rows // 8)}
        if scheme == "awq":
            return shared | {"qweight": words(columns, rows // 8)}
        groups = (rng.permutation(columns) // size).astype(np.int32)
        return shared | {"qweight": words(columns // 8, rows), "g_idx": groups}

    folder.mkdir()
    save_file(
        {f"layers.{at}.{key}": each for at in range(86) for key, each in layer().items()},
        folder / "model.safetensors",
    )
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": size}}
    settings = {"quant_method": scheme, "bits": 4, "group_size": size, "config_groups": {"all": group}}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
