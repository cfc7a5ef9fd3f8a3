"""Two published networks, as ONNX files and in PyTorch. Their weights come from huggingface.co."""

from __future__ import annotations

from collections.abc import Callable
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


def untrained_mobilenet(classes: int, batch: Callable[[], Any]) -> Any:
    """With the statistics of a batch. Its padding is in its convolutions, as torchvision's is."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    config = MobileNetV2Config(num_labels=classes, tf_padding=False, return_dict=False)
    model = MobileNetV2ForImageClassification(config)
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
        torch.nn.init.uniform_(norm.weight, 0.3, 0.6)
        torch.nn.init.uniform_(norm.bias, 0.5, 1.5)
    with torch.no_grad():
        model.train()(batch())
    return model


@cached("model.onnx")
def mobilenet_onnx(path: Path) -> None:
    import torch

    model = untrained_mobilenet(1000, lambda: torch.randn(8, 3, 224, 224))
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), path, input_names=["input"], dynamo=False)


def _in_four_bits(model: Any, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), False)


@cached("model.onnx")
def four_bit_layers(path: Path) -> None:
    """Four products of 2048 x 2048."""
    from onnx import TensorProto, helper, numpy_helper

    rng, names = np.random.default_rng(0), ["x", "a", "b", "c", "y"]
    weights = [rng.standard_normal((2048, 2048), np.float32) / 45 for _ in names[1:]]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [names[at], f"w{at}"], [names[at + 1]], f"m{at}") for at in range(4)],
        "layers",
        *([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 16, 2048])] for name in "xy"),
        [numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(weights)],
    )
    _in_four_bits(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def four_bit_feeds(rng: np.random.Generator, batch: int) -> Feeds:
    return {"x": rng.standard_normal((batch, 16, 2048), np.float32)}


@cached("model.onnx")
def smollm_onnx(path: Path) -> None:
    """For 16 tokens, with every product in 4 bits."""
    import onnx
    import torch
    from transformers import AutoModelForCausalLM

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = AutoModelForCausalLM.from_pretrained(
                "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32"
            )
            self.inner.lm_head.weight = torch.nn.Parameter(self.inner.lm_head.weight.clone())

        def forward(self, ids: Any) -> Any:
            return self.inner(ids, use_cache=False).logits

    whole = path.with_name("float.onnx")
    torch.onnx.export(
        Logits().eval(), (torch.arange(16)[None],), whole, input_names=["ids"], external_data=False
    )
    _in_four_bits(onnx.load(whole), path)
    whole.unlink()


def smollm_feeds(rng: np.random.Generator, batch: int) -> Feeds:
    return {"ids": rng.integers(100, 40000, (batch, 16))}
