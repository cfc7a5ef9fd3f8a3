"""Write `fixtures/containers/`: models in formats whose pieces look like models of their own.

Needs torch, safetensors and onnxruntime:  python scripts/make_container_fixtures.py
"""

import os
import shutil
from pathlib import Path

import onnxruntime
import torch
import torch.distributed.checkpoint as dcp
from torch.package import PackageExporter

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def main() -> None:
    folder = FIXTURES / "containers"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)  # The files record the paths that they were given.
    torch.manual_seed(0)
    net = torch.nn.Linear(3, 2)

    program = torch.export.export(net, (torch.ones(1, 3),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, "model.pt2")

    with PackageExporter("bundle.pt") as package:
        package.extern("**")
        package.save_pickle("model", "model.pkl", net)

    dcp.save(net.state_dict(), storage_writer=dcp.HuggingFaceStorageWriter("whole"))

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.InferenceSession(next((FIXTURES / "onnx-helper").glob("*.onnx")), options)


if __name__ == "__main__":
    main()
