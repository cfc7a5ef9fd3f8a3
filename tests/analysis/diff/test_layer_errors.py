"""Which layers of a quantized model are matched with its source's, and which is blamed."""

import numpy as np
import pytest

import ckptscope
from tests.analysis.diff.edits import normal, onnx_model


def rounded(values, step=2**-7):
    return np.rint(values / step) * np.float32(step)


def attention(path, *, scales_queries, **changed):
    """The factor is on the queries or on the scores, as exporters differ. A dense layer follows."""
    product = [("Mul", "qs", "qt s"), ("MatMul", "scores", "qs kt")]
    nodes = [
        *(("MatMul", each, f"x w{each}") for each in "qkv"),
        ("Transpose", "qt", "q", {"perm": [0, 1, 2]}),
        ("Transpose", "kt", "k", {"perm": [0, 2, 1]}),
        *(product if scales_queries else [("MatMul", "raw", "qt kt"), ("Mul", "scores", "raw s")]),
        ("Softmax", "p", "scores"),
        ("MatMul", "context", "p v"),
        ("MatMul", "y", "context wo"),
    ]
    names = {name: name + "_b" * scales_queries for node in nodes for name in [node[1]] if name != "y"}
    nodes = [
        (op, names.get(out, out), " ".join(names.get(each, each) for each in read.split()), *rest)
        for op, out, read, *rest in nodes
    ]
    return onnx_model(path, nodes, [2, 16, 16], **{**WEIGHTS, **changed})


RNG = np.random.default_rng(0)
WEIGHTS = {f"w{each}": RNG.normal(0, 0.25, (16, 16)).astype("f4") for each in "qkvo"} | {
    "s": np.float32(0.25)
}


@pytest.mark.parametrize("layer", "qkv")
def test_a_coarse_projection_is_blamed_and_a_moved_factor_is_not(tmp_path, layer):
    source = attention(tmp_path / "a.onnx", scales_queries=False)
    coarse = {f"w{layer}": rounded(WEIGHTS[f"w{layer}"], 0.25)}
    converted = attention(tmp_path / "b.onnx", scales_queries=True, **coarse)
    result = ckptscope.diff_run(source, converted, {"x": normal(2, 16, 16)}, layers=True)
    assert result["worst_layer"]["a"] == layer
    assert [each["a"] for each in result["layers"] if float(each["own_sqnr"]) < 100] == [layer]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_residual_stream_is_not_matched_a_step_early(tmp_path, form):
    """Each sum is nearly its input, and each product nearly itself with its bias."""
    from onnxruntime import quantization

    nodes, weights = [], {}
    for at in range(3):
        x = f"sum{at - 1}" if at else "x"
        nodes += [
            ("MatMul", f"product{at}", f"{x} w{at}"),
            ("Add", f"biased{at}", f"product{at} b{at}"),
            ("Add", f"sum{at}", f"{x} biased{at}"),
        ]
        weights |= {f"w{at}": normal(16, 16) / 50, f"b{at}": normal(16) / 50}
    source, samples = onnx_model(tmp_path / "a.onnx", nodes, [8, 16], **weights), normal(8, 16)

    class Reader(quantization.CalibrationDataReader):
        rest = iter([{"x": samples}])

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(source.path, tmp_path / "b.onnx", Reader(), quantization.QuantFormat[form])
    result = ckptscope.diff_run(source, tmp_path / "b.onnx", {"x": samples}, layers=True)
    assert [each["a"] for each in result["layers"]] == [node[1] for node in nodes if "product" not in node[1]]
    assert all(each["b"].startswith(each["a"]) for each in result["layers"])
