"""Compare every intermediate tensor of real models with onnxruntime's, graph optimizations off.

Run it as `python -m benchmarks.check_real_models [DEVICE]`. It exits with 1 if any tensor differs.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import ckptscope
from benchmarks import networks

FLOAT_TOLERANCE = 1e-4
"""Of a tensor's largest magnitude."""


def every_tensor(path: Path, feeds: networks.Feeds) -> dict[str, np.ndarray]:
    model = onnx.load(path)
    declared = {output.name for output in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, feeds), strict=True))


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference, as a share of the largest value that is not a mask."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        return 0.0 if np.array_equal(got, want) else np.inf
    masked = want < -1e30
    if not np.array_equal(got[masked], want[masked]):
        return np.inf
    return float(np.abs(got - want)[~masked].max(initial=0) / (np.abs(want[~masked]).max(initial=0) or 1))


def check_float(title: str, path: Path, feeds: networks.Feeds, device: str) -> bool:
    want = every_tensor(path, feeds)
    got = ckptscope.Session(ckptscope.open(path), device).run(list(want), feeds)
    worst, name = max(
        (error_of(ours, theirs), name) for ours, (name, theirs) in zip(got, want.items(), strict=True)
    )
    print(f"{title}: {len(want)} tensors, worst error {worst:.1e} of the largest value, at {name}")
    return worst <= FLOAT_TOLERANCE


def check_quantized(title: str, path: Path, feeds: networks.Feeds, device: str) -> bool:
    """One rounding that falls the other way spreads through the network, so it is judged in two ways.

    Fed onnxruntime's inputs, each node must agree as closely as in a float model, or by one step of an 8-bit
    type. Run whole, the output must be nearer to onnxruntime's than that is to the float model's.
    """
    want, model = every_tensor(path, feeds), ckptscope.open(path)
    session, worst = ckptscope.Session(model, device), 0.0
    for node in model.graph.nodes:
        fed = {name: (want | feeds)[name] for name in node.inputs if name in want or name in feeds}
        for name, got in zip(node.outputs, session.run(node.outputs, fed), strict=True):
            is_one_step = got.dtype == np.uint8 and np.abs(got.astype(int) - want[name]).max() <= 1
            worst = max(worst, 0.0 if is_one_step else error_of(got, want[name]))
    (output,) = model.graph.outputs
    ours = np.linalg.norm(session.run(output, feeds) - want[output])
    noise = np.linalg.norm(every_tensor(networks.minilm_onnx(), feeds)[output] - want[output])
    print(f"{title}: {len(want)} tensors, worst node {worst:.1e}; whole, {ours / noise:.2f} of the noise")
    return worst <= FLOAT_TOLERANCE and ours <= noise


def main(device: str = "cpu") -> int:
    rng = np.random.default_rng(0)
    text = networks.minilm_feeds(rng, 4)
    results = [
        check_float("ResNet-50", networks.resnet_onnx(), networks.resnet_feeds(rng, 2), device),
        check_float("all-MiniLM-L6-v2", networks.minilm_onnx(), text, device),
        check_quantized(
            "all-MiniLM-L6-v2, quantized", networks.minilm_onnx("model_quantized.onnx"), text, device
        ),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
