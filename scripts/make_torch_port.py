"""Write fixtures/torch-port: the network of fixtures/converted-pair, ported to PyTorch.

It needs PyTorch, TensorFlow and onnx. Run it from the repository's root.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from torch import nn

SOURCE, TARGET = Path("fixtures/converted-pair"), Path("fixtures/torch-port")


def port() -> nn.Sequential:
    reader = tf.train.load_checkpoint(str(SOURCE / "model.ckpt-10"))
    network = nn.Sequential(
        *(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(6, eps=1e-3)),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(6, 10, 3, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(160, 20), nn.ReLU(), nn.Linear(20, 20), nn.ReLU(), nn.Linear(20, 5)),
        nn.Softmax(1),
    )
    state = {}
    for at, layer in {0: "conv1", 5: "conv2", 8: "fc1", 10: "fc2", 12: "logits"}.items():
        kernel = reader.get_tensor(f"{layer}/kernel")
        state[f"{at}.weight"] = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        state[f"{at}.bias"] = reader.get_tensor(f"{layer}/bias")
    names = {
        "weight": "gamma",
        "bias": "beta",
        "running_mean": "moving_mean",
        "running_var": "moving_variance",
    }
    state |= {f"2.{ours}": reader.get_tensor(f"bn1/{theirs}") for ours, theirs in names.items()}
    network.load_state_dict({name: torch.tensor(values) for name, values in state.items()}, strict=False)
    return network.eval()


def main() -> None:
    with np.load(SOURCE / "runs.npz") as run:
        images = torch.tensor(run["in0"]).permute(0, 3, 1, 2)
    network = port()
    torch.save(network.state_dict(), TARGET / "model.pt")
    torch.onnx.export(network, (images,), TARGET / "bad-flatten.onnx", dynamo=False)
    # TensorFlow flattens with the channels last, and PyTorch with them first.
    dense = network[8]
    dense.weight.data = dense.weight.data.reshape(20, 4, 4, 10).permute(0, 3, 1, 2).reshape(20, 160)
    torch.onnx.export(network, (images,), TARGET / "good.onnx", dynamo=False)


if __name__ == "__main__":
    main()
