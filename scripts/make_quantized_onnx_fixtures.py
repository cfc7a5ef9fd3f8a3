"""Write small models in each form that onnxruntime's quantizers give, with the floats that they came from.

Needs onnxruntime:  python -m scripts.make_quantized_onnx_fixtures
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/onnx-quantizers"
SHAPES = {
    "conv.weight": (10, 2, 3, 3),
    "conv.bias": (10,),
    "fc.weight": (40, 16),
    "fc.bias": (1, 16),
    "table.weight": (5, 16),
    "lstm.input": (1, 16, 16),
    "lstm.hidden": (1, 16, 4),
    "gemm.weight": (3, 4),
    "gemm.bias": (3,),
}


def network():
    node, rng = helper.make_node, np.random.default_rng(0)
    weights = {name: rng.normal(0.2, 1, shape).astype("f4") / 4 for name, shape in SHAPES.items()}
    nodes = [
        node("Conv", ["x", "conv.weight", "conv.bias"], ["a"], "conv"),
        node("Sigmoid", ["a"], ["b"], "sigmoid"),
        node("Flatten", ["b"], ["c"], "flatten"),
        node("MatMul", ["c", "fc.weight"], ["d"], "fc"),
        node("Add", ["d", "fc.bias"], ["e"], "bias"),
        node("Gather", ["table.weight", "ids"], ["f"], "table"),
        node("Add", ["e", "f"], ["g"], "sum"),
        node("LSTM", ["g", "lstm.input", "lstm.hidden"], ["", "h"], "lstm", hidden_size=4),
        node("Flatten", ["h"], ["i"], "last"),
        node("Gemm", ["i", "gemm.weight", "gemm.bias"], ["y"], "gemm", transB=1),
    ]
    info, tensors = helper.make_tensor_value_info, [numpy_helper.from_array(v, n) for n, v in weights.items()]
    inputs, outputs = [info("x", 1, [1, 2, 4, 4]), info("ids", 7, [1, 1])], [info("y", 1, [1, 3])]
    graph = helper.make_graph(nodes, "net", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        images = np.random.default_rng(0).normal(size=(5, 1, 2, 4, 4)).astype("f4")
        self.feeds = ({"x": x, "ids": np.array([[at]])} for at, x in enumerate(images))

    def get_next(self):
        return next(self.feeds, None)


def in_blocks(name, bits, **settings):
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=16, bits=bits, **settings)
    job = nbits.MatMulNBitsQuantizer(network(), algo_config=config)
    job.process()
    onnx.save(job.model.model, FOLDER / f"{name}.onnx")


def main():
    FOLDER.mkdir(exist_ok=True)
    onnx.save(network(), FOLDER / "float.onnx")
    forms, kinds = quantization.QuantFormat, quantization.QuantType
    for name, form in (("qdq", forms.QDQ), ("qoperator", forms.QOperator)):
        settings = {"quant_format": form, "per_channel": True, "activation_type": kinds.QUInt8}
        quantization.quantize_static(network(), FOLDER / f"{name}.onnx", Samples(), **settings)
    quantization.quantize_dynamic(network(), FOLDER / "dynamic.onnx", weight_type=kinds.QUInt8)
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"per_channel": True, "op_types_to_quantize": ["MatMul", "LSTM"]}
        quantization.quantize_dynamic(network(), f"{scratch}/model.onnx", **settings)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(FOLDER / "fused.onnx")
        ort.InferenceSession(f"{scratch}/model.onnx", options)
    in_blocks("nbits-4", 4, is_symmetric=False, op_types_to_quantize=("MatMul", "Gather"))
    in_blocks("nbits-8", 8, is_symmetric=True)
    in_blocks("qdq-blocks", 4, is_symmetric=False, quant_format=forms.QDQ)
    for name, kind in (("fp4", MatMulBnb4Quantizer.FP4), ("nf4", MatMulBnb4Quantizer.NF4)):
        job = MatMulBnb4Quantizer(network(), kind, 16)
        job.process()
        onnx.save(job.model.model, FOLDER / f"{name}.onnx")


if __name__ == "__main__":
    main()
