"""One inner activation from a Keras, a TFLite and a `torch.export` file, as whole processes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import exports
from benchmarks.measure import Row, agree, ckptscope, faster, python, time_processes
from ckptscope import open as open_model

_KERAS = """
import sys, keras, numpy as np
model = keras.saving.load_model(sys.argv[1])
np.save(sys.argv[4], keras.Model(model.input, model.get_layer(sys.argv[2]).output)(np.load(sys.argv[3])))
"""
_TFLITE = """
import sys, numpy as np, tensorflow as tf
lite = tf.lite.Interpreter(sys.argv[1], experimental_preserve_all_tensors=True)
lite.allocate_tensors()
lite.set_tensor(lite.get_input_details()[0]["index"], np.load(sys.argv[3]))
lite.invoke()
numbers = {each["name"]: each["index"] for each in lite.get_tensor_details()}
np.save(sys.argv[4], lite.get_tensor(numbers[sys.argv[2]]))
"""
_PYTORCH = """
import sys, numpy as np, torch
class Until(torch.fx.Interpreter):
    def run_node(self, node):
        value = super().run_node(node)
        if node.name == sys.argv[2]:
            sys.exit(np.save(sys.argv[4], value.detach().numpy()))
        return value
Until(torch.export.load(sys.argv[1]).module()).run(torch.tensor(np.load(sys.argv[3])))
"""


def activations() -> Iterator[Row]:
    """That of the node half way through each graph."""
    program, (pixels,) = exports.program_file("ResNet-50"), exports.program_inputs("ResNet-50")
    for title, path, values, peer, script in (
        ("MobileNetV2, `.keras`", exports.keras_file("MobileNetV2"), exports.image(), "Keras", _KERAS),
        (
            "MobileNetV2, `.tflite`",
            exports.tflite_file("MobileNetV2", "float"),
            exports.image(),
            "TensorFlow",
            _TFLITE,
        ),
        ("ResNet-50, `.pt2`", program, pixels, "PyTorch", _PYTORCH),
    ):
        with open_model(path) as model, tempfile.TemporaryDirectory() as scratch:
            graph = model.require_graph()
            name = graph.nodes[len(graph.nodes) // 2].outputs[0]
            feed, got, want = (Path(scratch, each) for each in ("x.npy", "ours.npz", "theirs.npy"))
            np.save(feed, values)
            words = ("--fetch", name, "--feed", f"{graph.inputs[0]}={feed}", "-o", got, "--force")
            ours, theirs = time_processes(
                ckptscope("run", path, *words), python(script, path, name, feed, want)
            )
            agree("activations", np.load(got)[name], np.load(want))
        yield faster(f"`run --fetch`, {title}", ours.seconds, peer, theirs.seconds, 5)
