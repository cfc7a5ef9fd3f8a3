"""`diff --run` on each conversion: no alarm, and a disturbed weight placed at its layer."""

import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np

import ckptscope
from ckptscope.model.walk import breadth_first
from scripts.check_conversions.planting import disturbed, has_few_bits

_FUSED = 4
"""A layer may be reported at its bias, norm, activation or sum."""


def kernels_of(graph):
    return {value: each for value, each in graph.initializers.items() if each.ndim > 1 and each.size > 999}


def layer_of(graph, value):
    """The nodes that read a kernel, and the next few that have no other."""
    kernels = kernels_of(graph)

    def after(name):
        readers = graph.successors(graph.by_name[name])
        return [each.name for each in readers if kernels.keys().isdisjoint(each.inputs)]

    steps = breadth_first((each.name for each in graph.consumers[value]), after)
    return {name for name, distance in steps.items() if distance <= _FUSED}


def judge(source, converted):
    """A quantized model may be `unknown`, as no bounds are given. Its planted fault must be the noisiest."""
    if refusal := onnxruntime_refusal(converted):
        print(f"{converted.name} is not run, as onnxruntime refuses it: {refusal[-70:]}")
        return None
    is_quantized = has_few_bits(converted)
    with tempfile.TemporaryDirectory() as folder, ckptscope.open(source) as model:
        options = {"data": calibration(model, Path(folder))} if "int8" in converted.name else {}
        started = time.perf_counter()
        verdict = ckptscope.diff_run(model, converted, **options)["verdict"]
        seconds, graph = time.perf_counter() - started, model.graph
        read = [each for each in kernels_of(graph).items() if each[0] in graph.consumers]
        value, kernel = Random(0).choice(read)
        wrong = disturbed(
            model, kernel.name, 1.0 if is_quantized else 0.3 if "float16" in converted.name else 0.03
        )
        result = ckptscope.diff_run(wrong, converted, layers=is_quantized, **options)
        if is_quantized:
            found = graph.producers.get(min(result["layers"], key=lambda each: float(each["own_sqnr"]))["a"])
            place = found and found.name
        else:
            place = result["first_divergence"] and result["first_divergence"]["node_a"]["name"]
        is_placed = place in layer_of(graph, value)
    missed = "none" if is_placed else f"{kernel.name}, put at {place}"
    print(f"{converted.name + ' --run':42} {verdict:8} {seconds:5.1f} s  missed: {missed}", flush=True)
    return is_placed and verdict in ("pass", *["unknown"] * is_quantized)


def onnxruntime_refusal(path):
    """tf2onnx copies an op that it cannot convert, such as the Erfc of an exact GELU."""
    import onnxruntime

    try:
        if path.suffix == ".onnx":
            onnxruntime.InferenceSession(path)
    except Exception as error:  # noqa: BLE001 (its errors have no base class of their own)
        return str(error)
    return ""


def calibration(model, folder):
    """Pictures of the kind that the int8 models were calibrated on."""
    (name,) = model.graph.inputs
    shape = (4, *model.graph.type_of(name).shape[1:])
    np.savez(folder / "data.npz", **{name: np.random.default_rng(9).uniform(-1, 1, shape).astype("f4")})
    return folder / "data.npz"
