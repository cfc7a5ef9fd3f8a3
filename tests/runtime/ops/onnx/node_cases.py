"""ONNX's own node tests. Making them takes many seconds, so they are kept in pytest's cache."""

import os
import pickle
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper


class NodeCase(NamedTuple):
    model: bytes
    data_sets: list
    """Pairs of inputs and expected outputs."""
    rtol: float
    atol: float


@cache
def node_cases(folder):
    """Each case by its name. `folder` is where to keep them, or None."""
    if folder is None:
        return _generate()
    path = folder / f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps({name: tuple(case) for name, case in _generate().items()}))
        partial.replace(path)
    return {name: NodeCase(*case) for name, case in pickle.loads(path.read_bytes()).items()}


def _generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {
        case.name.removeprefix("test_"): NodeCase(
            case.model.SerializeToString(), _plain(case.data_sets), case.rtol, case.atol
        )
        for case in cases
    }


def _plain(value):
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)
