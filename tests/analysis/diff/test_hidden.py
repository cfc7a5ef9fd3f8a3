"""Differences that lie neither in the stored values nor in a node's attributes."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import UsageError
from ckptscope.model import Quantization, Role, Usage
from tests.analysis.diff.edits import model_of
from tests.support import FIXTURES, path_of


def branching(path, weight=1.0, output="y", shape=("n", 2)):
    def vector(name, shape=("n", 2)):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    w = numpy_helper.from_array(np.full(2, weight, np.float32), "w")
    body = helper.make_graph([helper.make_node("Mul", ["x", "w"], ["r"])], "body", [], [vector("r")], [w])
    nodes = [
        helper.make_node("If", ["c"], ["y"], "if", then_branch=body, else_branch=body),
        helper.make_node("Relu", ["y"], ["z"]),
    ]
    inputs = [vector("x", shape), helper.make_tensor_value_info("c", TensorProto.BOOL, [])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "top", inputs, [vector(output)])), path)
    return path


@pytest.mark.parametrize(
    ("change", "declarations"),
    [
        ({"weight": 2.0}, {"if/then_branch/w", "if/else_branch/w"}),
        ({"output": "z"}, {"outputs"}),
        ({"shape": (1, 2)}, {"input x"}),
        ({"shape": ("batch", 2)}, set()),
    ],
)
def test_what_a_graph_declares_is_compared(tmp_path, change, declarations):
    found = ckptscope.diff(branching(tmp_path / "a.onnx"), branching(tmp_path / "b.onnx", **change))
    assert set(found["graph"]["declarations"]) == declarations
    assert found["equal"] == (not declarations)


def test_a_lost_control_dependency_is_a_difference():
    model = ckptscope.open(path_of("linear-regression"))
    waiting = next(node for node in model.graph.nodes if node.control_inputs and "save" not in node.name)
    nodes = tuple(node._replace(control_inputs=()) if node is waiting else node for node in model.graph.nodes)
    found = ckptscope.diff(model, replace(model, graph=replace(model.graph, nodes=nodes)))
    assert not found["equal"] and [change["a"] for change in found["graph"]["changed"]] == [waiting.name]


def test_the_same_integers_with_another_scale_differ():
    def quantized(scale):
        usage = Usage(Role.PARAMETER, quantization=Quantization((scale,), (0,)))
        return replace(model_of({"w": np.arange(4, dtype=np.int8)}), usage={"w": usage})

    assert ckptscope.diff(quantized(0.5), quantized(0.5))["equal"]
    assert [pair["status"] for pair in ckptscope.diff(quantized(0.5), quantized(2))["pairs"]] == ["rescaled"]


def test_a_value_that_became_nan_is_never_at_a_distance_of_zero():
    def max_abs(*values):
        (pair,) = ckptscope.diff(model_of({"w": [1.0, 2.0]}), model_of({"w": values}))["pairs"]
        return pair["max_abs"]

    assert math.isnan(max_abs(1.0, math.nan))
    assert max_abs(4.0, math.nan) == 3


@pytest.mark.parametrize("tolerance", [math.nan, math.inf, -1])
def test_a_tolerance_that_would_hide_everything_is_refused(tolerance):
    with pytest.raises(UsageError, match="tolerance"):
        ckptscope.diff(model_of({"w": [1.0]}), model_of({"w": [2.0]}), atol=tolerance)


def test_weights_in_subgraphs_are_mentioned_by_inspect(tmp_path, capsys):
    assert main(["inspect", str(branching(tmp_path / "a.onnx"))]) == 0
    assert "hold 4 more floats (16 B), in 2 constants" in capsys.readouterr().out


def test_a_renamed_graph_has_not_lost_its_control_dependencies():
    a, b = (FIXTURES / "finetuned-pair" / name for name in ("pretrained", "finetune"))
    changed = ckptscope.diff(a, b, pair="auto")["graph"]["changed"]
    assert [change["a"] for change in changed if change["part"] == "model"] == ["head/bias", "head/kernel"]
