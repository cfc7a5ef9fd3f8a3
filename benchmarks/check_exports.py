"""Compare every tensor of full-size Keras, TFLite and `torch.export` models with their frameworks'.

Run it as `python -m benchmarks.check_exports [DEVICE]`. It exits with 1 if any tensor differs.
"""

import sys
from pathlib import Path

import numpy as np

import ckptscope
from benchmarks import exports, networks
from benchmarks.check_real_models import FLOAT_TOLERANCE, error_of

Answers = tuple[networks.Feeds, dict[str, np.ndarray]]


def from_keras(path: Path) -> Answers:
    import keras

    model, x = keras.saving.load_model(path), exports.image()
    values = keras.Model(model.input, {layer.name: layer.output for layer in model.layers[1:]})(x)
    return {model.input.name: x}, {name: np.asarray(value) for name, value in values.items()}


def from_tflite(path: Path) -> Answers:
    import tensorflow as tf

    kind = tf.lite.experimental.OpResolverType.BUILTIN_REF
    lite = tf.lite.Interpreter(
        str(path), experimental_op_resolver_type=kind, experimental_preserve_all_tensors=True
    )
    lite.allocate_tensors()
    lite.set_tensor(first := lite.get_input_details()[0]["index"], exports.image())
    lite.invoke()
    made = (number for op in lite._get_ops_details() for number in op["outputs"])
    return {f"#{first}": exports.image()}, {f"#{number}": lite.get_tensor(number) for number in made}


def from_pytorch(path: Path, inputs: list[np.ndarray]) -> Answers:
    import torch

    program, values = torch.export.load(path), {}

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> object:
            value = super().run_node(node)
            if node.op == "call_function" and isinstance(value, torch.Tensor):
                values[node.name] = value.detach().numpy().copy()
            return value

    Recorder(program.module(check_guards=False)).run(*map(torch.tensor, inputs))
    return dict(zip(program.graph_signature.user_inputs, inputs, strict=True)), values


def agrees(path: Path, answers: Answers, device: str) -> bool:
    """Integers must be the same."""
    feeds, want = answers
    got = ckptscope.Session(path, device).run(list(want), feeds)
    worst, name = max((error_of(ours, want[name]), name) for ours, name in zip(got, want, strict=True))
    print(f"{path.parent.name}: {len(want)} tensors, worst error {worst:.1e} of the largest value, at {name}")
    return worst <= FLOAT_TOLERANCE


def main(device: str = "cpu") -> int:
    results = []
    for name in exports.APPLICATIONS:
        results.append(agrees(path := exports.keras_file(name), from_keras(path), device))
        for precision in ("float", "int8"):
            results.append(agrees(path := exports.tflite_file(name, precision), from_tflite(path), device))
    for name in ("ResNet-50", "MiniLM"):
        path, inputs = exports.program_file(name), exports.program_inputs(name)
        results.append(agrees(path, from_pytorch(path, inputs), device))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
