"""Real models on a picture and a text, against PyTorch and onnxruntime.

python -m benchmarks.check_inputs [PICTURE]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import exports, networks
from benchmarks.measure import agree, ckptscope, run_process

_TEXT = "The quick brown fox jumps over the lazy dog."


def check_resnet(picture: Path) -> None:
    import torch
    from PIL import Image

    pixels = (
        np.asarray(Image.open(picture).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)) / 255
    )
    batch = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None]
    with torch.no_grad():
        values, classes = networks.resnet_torch()(torch.tensor(batch).float())[0].topk(5)
    for path in (networks.resnet_onnx(), exports.program_file("ResNet-50")):
        report = run_process(
            ckptscope("run", path, "--feed", picture, "--preprocess", "imagenet", "--json")
        ).json()
        (top,) = report["outputs"][0]["top"]
        agree("classes", [each["index"] for each in top], classes.numpy(), 0)
        agree("scores", [each["value"] for each in top], values.numpy())
        macs = run_process(ckptscope("graph", path, "--layers", "--json")).json()["macs"]
        agree("MACs", macs, 4.1e9, 0.01)
        print(f"{path.name}: the top five are PyTorch's, {classes.tolist()}; {macs:,} MACs")


def check_minilm(scratch: Path) -> None:
    import onnxruntime
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    path, saved = networks.minilm_onnx(), scratch / "out.npz"
    (want,) = onnxruntime.InferenceSession(str(path)).run(None, {**tokenizer(_TEXT, return_tensors="np")})
    run_process(ckptscope("run", path, "--text", _TEXT, "-o", saved))
    agree("embedding", got := np.load(saved)["last_hidden_state"], want)
    print(f"MiniLM: within {np.abs(got - want).max():.1e} of onnxruntime")


def main() -> None:
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        picture = Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "set.jpg")
        if not sys.argv[1:]:
            Image.effect_mandelbrot((640, 480), (-2, -1.2, 1, 1.2), 60).save(picture)
        check_resnet(picture)
        check_minilm(Path(folder))


if __name__ == "__main__":
    main()
