"""Two published networks, as ONNX files and in PyTorch. Their weights come from huggingface.co."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.files import cached

Feeds = dict[str, np.ndarray]


def minilm_onnx(name: str = "model.onnx") -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}"))


def minilm_torch() -> Any:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    model.config.return_dict = False
    return model


def minilm_feeds(rng: np.random.Generator, batch: int, length: int = 128) -> Feeds:
    lengths = rng.integers(length // 2, length + 1, (batch, 1))
    return {
        "input_ids": rng.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def resnet_torch() -> Any:
    """ResNet-50 v1.5 with the weights of timm/resnet50.a1_in1k, spelt out so that it needs no torchvision."""
    from safetensors.torch import load_file
    from torch import nn

    class Bottleneck(nn.Module):
        def __init__(self, inputs: int, width: int, stride: int) -> None:
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
            self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
            self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
            projection = [nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)]
            self.downsample = nn.Sequential(*projection * (inputs != 4 * width))

        def forward(self, input: Any) -> Any:
            y = self.bn2(self.conv2(self.bn1(self.conv1(input)).relu_())).relu_()
            return (self.bn3(self.conv3(y)) + self.downsample(input)).relu_()

    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    layers |= {"act1": nn.ReLU(inplace=True), "maxpool": nn.MaxPool2d(3, 2, 1)}
    for stage, (inputs, width, count) in enumerate(
        [(64, 64, 3), (256, 128, 4), (512, 256, 6), (1024, 512, 3)], 1
    ):
        rest = (Bottleneck(4 * width, width, 1) for _ in range(count - 1))
        layers[f"layer{stage}"] = nn.Sequential(Bottleneck(inputs, width, min(stage, 2)), *rest)
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(2048, 1000)}
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    return model.eval()


@cached("model.onnx")
def resnet_onnx(path: Path) -> None:
    import torch

    torch.onnx.export(
        resnet_torch(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["input"],
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def resnet_feeds(rng: np.random.Generator, batch: int) -> Feeds:
    return {"input": rng.standard_normal((batch, 3, 224, 224), np.float32)}
