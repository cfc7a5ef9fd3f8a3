"""Whole processes, from start to exit, against the tools that people use for the same question."""

from __future__ import annotations

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import files
from benchmarks.measure import (
    Row,
    agree,
    ckptscope,
    faster,
    memory,
    python,
    run_process,
    time_processes,
    within,
)

_EMPTY_PROGRAM = """
import rich.console, rich.table, typer
def main(model: str) -> None:
    rich.console.Console().print(model)
typer.run(main)
"""
_TENSORFLOW_STATS = """
import json, sys, numpy as np, tensorflow as tf
w = tf.train.load_variable(sys.argv[1], "fc1/W")
np.histogram(w, 20)
print(json.dumps([float(x) for x in (w.min(), w.max(), w.mean(), w.std())]))
"""
_TENSORFLOW_RUN = """
import sys, numpy as np, tensorflow.compat.v1 as tf
with tf.Session() as session:
    tf.train.import_meta_graph(sys.argv[1] + ".meta").restore(session, sys.argv[1])
    np.save(sys.argv[3], session.run("fc1/Relu:0", {"input:0": np.load(sys.argv[2])}))
"""
# OpenVINO's front end alone. Its converter is kept from being imported, as that sends usage statistics.
_OPENVINO_RUN = """
import sys
sys.modules["openvino.tools.ovc"] = None
import numpy as np, openvino
from openvino.frontend import FrontEndManager
front_end = FrontEndManager().load_by_framework("tf")
graph = front_end.load(sys.argv[1] + ".meta")
graph.extract_subgraph(*([graph.get_place_by_tensor_name(name)] for name in ("input:0", "fc1/Relu:0")))
compiled = openvino.Core().compile_model(front_end.convert(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
np.save(sys.argv[3], compiled(np.load(sys.argv[2]))[0])
"""


def inspect() -> Iterator[Row]:
    prefix = files.alexnet()
    tool = [sys.executable, "-m", "tensorflow.python.tools.inspect_checkpoint", f"--file_name={prefix}"]
    ours, theirs, empty = time_processes(ckptscope("inspect", prefix), tool, python(_EMPTY_PROGRAM, prefix))
    listed = re.findall(r"^(?:tensor: )?(\S+) \((?:DT_)?\w+\) (\[.*\])", theirs.output, re.MULTILINE)
    agree("shapes", _shapes(prefix), {name: json.loads(shape) for name, shape in listed})
    work = "`inspect`, 250 MB AlexNet checkpoint"
    yield faster(work, ours.seconds, "TensorFlow's `inspect_checkpoint`", theirs.seconds, 12)
    yield within(work, ours.seconds, "an empty Typer and Rich program", empty.seconds, 1.3)

    path = files.large_onnx()
    tool = [Path(sys.executable).with_name("polygraphy"), "inspect", "model", path]
    ours, theirs = time_processes(ckptscope("inspect", path), tool)
    agree("initializers", len(_shapes(path)), int(re.findall(r"(\d+) Initializer", theirs.output)[0]))
    work = "`inspect`, 400 MB ONNX file"
    yield faster(work, ours.seconds, "`polygraphy inspect model`", theirs.seconds, 3)
    yield memory(work, ours.mib, "polygraphy", theirs.mib, 120)


def _shapes(path: Path) -> dict[str, list[int]]:
    tensors = run_process(ckptscope("inspect", path, "--json")).json()["tensors"]
    return {tensor["name"]: tensor["shape"] for tensor in tensors}


def get_tensor() -> Iterator[Row]:
    command = ckptscope("get-tensor", files.alexnet(), "fc1/W", "--stats")
    ours, theirs = time_processes(command, python(_TENSORFLOW_STATS, files.alexnet()))
    stats = run_process([*command, "--json"]).json()["stats"]
    agree("statistics", [stats[key] for key in ("min", "max", "mean", "std")], theirs.json())
    work = "`get-tensor fc1/W --stats`"
    yield faster(work, ours.seconds, "`tf.train.load_variable` and numpy", theirs.seconds, 8)
    yield memory(work, ours.mib, "TensorFlow", theirs.mib, 100)


def run() -> Iterator[Row]:
    prefix = files.alexnet()
    with tempfile.TemporaryDirectory() as scratch:
        feed, *results = (Path(scratch, name) for name in ("x.npy", "ours.npz", "tf.npy", "ov.npy"))
        np.save(feed, np.random.default_rng(0).random((1, 227, 227, 3), np.float32))
        ours, tensorflow, openvino = time_processes(
            ckptscope(
                "run", prefix, "--fetch", "fc1/Relu", "--feed", f"input={feed}", "-o", results[0], "--force"
            ),
            python(_TENSORFLOW_RUN, prefix, feed, results[1]),
            python(_OPENVINO_RUN, prefix, feed, results[2]),
        )
        for theirs in results[1:]:
            agree("fc1/Relu", np.load(results[0])["fc1/Relu"], np.load(theirs))
    yield faster("`run --fetch fc1/Relu`", ours.seconds, "TensorFlow", tensorflow.seconds, 8)
    yield within("`run --fetch fc1/Relu`", ours.seconds, "OpenVINO", openvino.seconds, 1)
