"""A warm session on fresh inputs, against onnxruntime on the CPU and PyTorch on a GPU."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import ckptscope
from benchmarks import exports, networks
from benchmarks.measure import Row, agree, faster, time_calls, within

Runner = Callable[[networks.Feeds], np.ndarray]
NETWORKS = (
    ("ResNet-50", networks.resnet_onnx, networks.resnet_torch, networks.resnet_feeds, 1),
    ("all-MiniLM-L6-v2, 128 tokens", networks.minilm_onnx, networks.minilm_torch, networks.minilm_feeds, 4),
)


_RACES = (
    ("ResNet-50, batch 1", networks.resnet_onnx, networks.resnet_feeds, 1, 1.6),
    ("all-MiniLM-L6-v2, 128 tokens, batch 4", networks.minilm_onnx, networks.minilm_feeds, 4, 1.7),
    ("MobileNetV2, batch 1", networks.mobilenet_onnx, networks.resnet_feeds, 1, 4),
    ("`MatMulNBits` layers, 16 tokens", networks.four_bit_layers, networks.four_bit_feeds, 1, 3),
    ("SmolLM2 in 4 bits, 16 tokens", networks.smollm_onnx, networks.smollm_feeds, 1, 3),
)


def cpu() -> Iterator[Row]:
    import onnxruntime

    for title, onnx_file, make_feeds, batch, most in _RACES:
        for threads in sorted({1, os.cpu_count() or 1}):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            peer = onnxruntime.InferenceSession(onnx_file(), options, ["CPUExecutionProvider"])
            with threadpool_limits(threads), patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
                runners = _ours(onnx_file(), "cpu"), lambda feeds, peer=peer: peer.run(None, feeds)[0]
                ours, theirs = _race(title, runners, make_feeds, batch)
            yield within(f"{title}, {threads} thread{'s' * (threads > 1)}", ours, "onnxruntime", theirs, most)


def integers() -> Iterator[Row]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    path = exports.tflite_file("MobileNetV2", "int8")
    peer = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    peer.allocate_tensors()
    (given,), (result,) = peer.get_input_details(), peer.get_output_details()

    def reference(feeds: networks.Feeds) -> np.ndarray:
        peer.set_tensor(given["index"], feeds[given["name"]])
        peer.invoke()
        return peer.get_tensor(result["index"])

    def make_feeds(rng: np.random.Generator, batch: int) -> networks.Feeds:
        return {given["name"]: rng.uniform(-1, 1, given["shape"]).astype(np.float32)}

    ours, theirs = _race("int8", (_ours(path, "cpu"), reference), make_feeds, 1)
    yield within("MobileNetV2, int8 TFLite", ours, "TFLite's reference kernels", theirs, 1)


def gpu() -> Iterator[Row]:
    """Both sides take their inputs from the host and bring their output back to it."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for title, onnx_file, torch_model, make_feeds, _ in NETWORKS:
        runners = _ours(onnx_file(), "cuda"), _eager(torch_model().cuda(), "cuda"), _ours(onnx_file(), "cpu")
        ours, theirs, on_cpu = _race(title, runners, make_feeds, 32)
        work = f"{title}, batch 32, {torch.cuda.get_device_name()}"
        yield within(work, ours, "PyTorch eager", theirs, 2)
        yield faster(work, ours, "--device cpu", on_cpu, 10)


def _ours(path: Path, device: str) -> Runner:
    session = ckptscope.Session(ckptscope.open(path), device)
    return lambda feeds: session.run(session.model.graph.outputs[0], feeds)


def _eager(model: Any, device: str) -> Runner:
    import torch

    def run(feeds: networks.Feeds) -> np.ndarray:
        with torch.inference_mode():
            result = model(**{name: torch.from_numpy(value).to(device) for name, value in feeds.items()})
        return (result[0] if isinstance(result, tuple) else result).cpu().numpy()

    return run


def _race(
    title: str, runners: tuple[Runner, ...], make_feeds: Callable[..., networks.Feeds], batch: int
) -> list[float]:
    rng = np.random.default_rng(0)
    inputs = [make_feeds(rng, batch) for _ in range(7)]
    for runner in runners[1:]:
        agree(title, runners[0](inputs[0]), runner(inputs[0]))
    fresh = itertools.cycle(inputs)
    return time_calls(*(lambda runner=runner: runner(next(fresh)) for runner in runners), burst=5)
