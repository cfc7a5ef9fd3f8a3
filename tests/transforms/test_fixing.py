"""Parts with a fixed flag, and types that contradict the graph."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ckptscope
from ckptscope.errors import UsageError
from tests.analysis.diff.edits import normal, onnx_model


def test_nested_branches_whose_values_share_names(tmp_path):
    def branch(*nodes):
        return helper.make_graph(nodes, "b", [], [helper.make_tensor_value_info("r", TensorProto.FLOAT, [2])])

    def choice(output, flag, *branches):
        return helper.make_node("If", [flag], [output], then_branch=branches[0], else_branch=branches[1])

    def plain(op, source="x"):
        return branch(helper.make_node(op, [source], ["r"]))

    inner = branch(
        helper.make_node("Not", ["flag"], ["no"]),
        choice("i", "no", plain("Abs"), plain("Neg")),
        helper.make_node("Exp", ["i"], ["r"]),
    )
    nodes = [
        choice("h", "flag", inner, plain("Sin")),
        choice("y", "flag", plain("Sqrt", "h"), plain("Cos", "h")),
    ]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy"]
    graph = helper.make_graph(
        nodes, "g", [ends[0], helper.make_tensor_value_info("flag", TensorProto.BOOL, [])], ends[1:]
    )
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    ckptscope.extract(tmp_path / "m.onnx", part := tmp_path / "p.onnx", output="y", feed={"flag": True})
    onnx.checker.check_model(part, full_check=True)
    assert {node.op_type for node in onnx.load(part).graph.node} == {"Neg", "Exp", "Sqrt", "Identity"}
    np.testing.assert_allclose(ckptscope.Session(part).run("y", {"x": [1, 2]}), np.exp([-0.5, -1]), 1e-6)


def test_a_type_that_contradicts_a_built_in_size(tmp_path):
    nodes = [("Constant", "s", "", {"value_ints": [8, 4]}), ("Reshape", "r", "x s"), ("MatMul", "y", "r w")]
    model = onnx_model(tmp_path / "m.onnx", nodes, [8, 4], w=normal(4, 3))
    with pytest.raises(UsageError, match=r"cannot run with 'x' as float32\[1, 4\]"):
        ckptscope.extract(model, tmp_path / "p.onnx", output="y", type={"x": "float32[1,4]"})
    (warning,) = ckptscope.extract(model, tmp_path / "p.onnx", output="y", type={"x": "float32[n,4]"})[
        "warnings"
    ]
    assert "built in" in warning
