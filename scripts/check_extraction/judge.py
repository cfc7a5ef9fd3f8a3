"""Runs extracted files in one engine, and compares the values with the recorded ones.

Usage: judge.py ENGINE JOBS.json. It prints a JSON line for each job: null, or what went wrong.
It runs on Python 3.7 too, which TensorFlow 1.15 needs.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np


def in_tensorflow(path: str, fetches: list[str], feeds: dict[str, Any]) -> Any:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph, open(path, "rb") as file:
        tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
    with tf.Session(graph=graph) as session:
        session.run([op for op in graph.get_operations() if op.name == "init_all_tables"])
        return session.run(fetches, feeds)


def in_onnxruntime(path: str, fetches: list[str], feeds: dict[str, Any]) -> Any:
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    texts = {name: np.char.decode(value) for name, value in feeds.items() if value.dtype.kind == "S"}
    return onnxruntime.InferenceSession(path, options).run(fetches, {**feeds, **texts})


def in_ckptscope(path: str, fetches: list[str], feeds: dict[str, Any]) -> Any:
    import ckptscope

    with ckptscope.open(path) as model:
        return ckptscope.Session(model).run(fetches, feeds)


ENGINES = {"tensorflow": in_tensorflow, "onnxruntime": in_onnxruntime, "ckptscope": in_ckptscope}


def judge(engine: str, job: dict[str, Any]) -> None:
    """Raises unless every fetch has its recorded value."""
    with np.load(job["arrays"]) as arrays:
        feeds = {name: arrays[key] for name, key in job["feeds"].items()}
        recorded = {name: arrays[key] for name, key in job["fetches"].items()}
    for name, value in zip(recorded, ENGINES[engine](job["file"], list(recorded), feeds)):  # noqa: B905
        found, wanted = np.asarray(value), recorded[name]
        if found.shape != wanted.shape:
            raise AssertionError(f"{name} has the shape {found.shape}, not {wanted.shape}")
        if wanted.dtype.kind in "fc":
            rtol, atol = job.get("rtol", 1e-4), job.get("atol", 1e-5)
            np.testing.assert_allclose(found.astype(wanted.dtype), wanted, rtol, atol, err_msg=name)
        else:
            found = found.astype(wanted.dtype.kind) if wanted.dtype.kind in "SU" else found
            np.testing.assert_array_equal(found, wanted, err_msg=name)


def main(engine: str, jobs_path: str) -> None:
    with open(jobs_path, encoding="utf-8") as file:
        jobs = json.load(file)
    for job in jobs:
        fault = None
        try:
            judge(engine, job)
        except Exception as error:  # noqa: BLE001  # Each framework has errors of its own.
            fault = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        print(json.dumps(fault), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
