"""`graph --layers` of a 2 GB model, beside onnx's own shape inference."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.files import cached
from benchmarks.measure import Row, agree, ckptscope, duration, memory, python, time_processes

_BLOCKS, _WIDTH, _STEPS = 30, 1440, 512
_ONNX = "import sys, onnx; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))"


@cached("model.onnx")
def residual_blocks(path: Path) -> None:
    """Each is a layer norm and two products, through four times its width."""
    import onnx
    from onnx import helper, numpy_helper

    rng, nodes, weights = np.random.default_rng(0), [], []
    for at in range(_BLOCKS):
        shapes = {"gain": (_WIDTH,), "up": (_WIDTH, 4 * _WIDTH), "down": (4 * _WIDTH, _WIDTH)}
        weights += (numpy_helper.from_array(rng.random(s, np.float32), f"{k}{at}") for k, s in shapes.items())
        steps = ("LayerNormalization x gain", "MatMul a up", "Relu b", "MatMul c down", "Add d x")
        for (op, *inputs), output in zip(map(str.split, steps), "abcdx", strict=True):
            nodes.append(
                helper.make_node(op, [f"{each}{at}" for each in inputs], [f"{output}{at + (output == 'x')}"])
            )
    shape = ["batch", _STEPS, _WIDTH]
    ends = ([helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, shape)] for at in (0, _BLOCKS))
    model = helper.make_model(helper.make_graph(nodes, "blocks", *ends, weights))
    onnx.save(model, path, save_as_external_data=True, location="model.data")


def layers() -> Iterator[Row]:
    path, work = residual_blocks(), "`graph --layers`, 2 GB"
    ours, theirs = time_processes(
        ckptscope("graph", path, "--layers", "--json"), python(_ONNX, path), repeats=3
    )
    agree("MACs", ours.json()["macs"], _BLOCKS * _STEPS * 8 * _WIDTH**2, 0)
    peer, ratio = f"onnx: {duration(theirs.seconds)}", f"{theirs.seconds / ours.seconds:.1f}x faster"
    yield Row(work, duration(ours.seconds), peer, ratio, "under 3 s", ours.seconds < 3)
    yield memory(work, ours.mib, "onnx", theirs.mib, 300)
