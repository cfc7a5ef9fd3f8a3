"""`diff --run` of a quantized ResNet-50, and of graphs whose activations cannot be told apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import networks
from benchmarks.files import cached
from benchmarks.measure import REPEATS, Row, ckptscope, duration, memory, python, time_processes, within

_PLAIN = """
import sys, ckptscope, numpy as np
for path in sys.argv[2:]:
    session = ckptscope.Session(path)
    for sample in np.load(sys.argv[1])["input"]:
        session.run(None, {"input": sample[None]})
"""


def quantize(source: Path, target: Path, samples: Iterable[dict[str, np.ndarray]]) -> None:
    """As onnxruntime does by default, but with a scale for each channel of a weight."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self) -> Any:
            return next(self.rest, None)

    quantization.quantize_static(source, target, Reader(), per_channel=True)


@cached("samples.npz")
def pictures(path: Path) -> None:
    np.savez(path, **networks.resnet_feeds(np.random.default_rng(0), 8))


@cached("model.onnx")
def resnet_int8(path: Path) -> None:
    quantize(networks.resnet_onnx(), path, ({"input": each[None]} for each in np.load(pictures())["input"]))


@cached("model.onnx")
def alike_nodes(path: Path, count: int, op: str) -> None:
    """After the first, `Relu` changes nothing, and `Acosh` soon gives only NaN."""
    import onnx
    from onnx import helper

    nodes = [helper.make_node(op, [f"x{at}"], [f"x{at + 1}"]) for at in range(count)]
    ends = ([helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, [4, 256])] for at in (0, count))
    onnx.save(helper.make_model(helper.make_graph(nodes, "alike", *ends)), path)


def accuracy() -> Iterator[Row]:
    models, work = (
        (networks.resnet_onnx(), resnet_int8()),
        "`diff --run --layers`, ResNet-50 and int8, 8 samples",
    )
    ours, plain = time_processes(
        ckptscope("diff", *models, "--run", "--layers", "--data", pictures(), "--json"),
        python(_PLAIN, pictures(), *models),
        repeats=min(REPEATS, 3),
        statuses=(0, 1, 2),
    )
    if len(ours.json()["layers"]) < 54:
        raise SystemExit("not every layer was matched")
    yield within(work, ours.seconds, "a plain run of both", plain.seconds, 6)
    yield memory(work, ours.mib, "a plain run", plain.mib, 1024)
    for op, what in (("Relu", "equal"), ("Acosh", "NaN")):
        paths = (alike_nodes(count, op) for count in (3000, 6000))
        commands = (ckptscope("diff", path, path, "--run") for path in paths)
        small, large = time_processes(*commands, repeats=1, statuses=(0, 2))
        texts = (f"{duration(each.seconds)}, {each.mib:.0f} MiB" for each in (large, small))
        ratio = large.seconds / small.seconds
        yield Row(
            f"`diff --run`, 6,000 {what} activations",
            next(texts),
            f"3,000: {next(texts)}",
            f"{ratio:.1f}x",
            "about 2x",
            ratio < 2.5,
        )
