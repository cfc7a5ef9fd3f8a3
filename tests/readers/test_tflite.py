from collections import Counter

import pytest

import ckptscope
from ckptscope.model import Role
from tests.support import expected, path_of


@pytest.mark.parametrize("case", ["tflite", "tflite-int8"])
def test_graph_has_the_interpreters_ops(case):
    graph = ckptscope.open(path_of(case)).graph
    assert Counter(node.op for node in graph.nodes) == expected(case)["graph"]["ops"]
    assert not graph.captures


def test_quantization_is_the_interpreters():
    model = ckptscope.open(path_of("tflite-int8"))
    for name, want in expected("tflite-int8")["truth"]["quantization"].items():
        found = model.usage[name].quantization
        assert {
            "scales": list(found.scales),
            "zero_points": list(found.zero_points),
            "axis": found.axis,
        } == want
        assert model.role(name) is Role.PARAMETER


def test_loops_call_functions_whose_constants_are_listed():
    model, truth = ckptscope.open(path_of("tflite-loop")), expected("tflite-loop")["truth"]
    assert [node.op for node in model.graph.nodes] == truth["ops"]
    loop = next(node for node in model.graph.nodes if node.op == "WHILE")
    body = model.graph.functions["", loop.attributes["body"].name, ""].body
    dense = next(node for node in body.nodes if node.op == "FULLY_CONNECTED")
    assert dense.attributes["fused_activation_function"] == "RELU"
    assert model.tensors[dense.inputs[1]].numpy().T.tolist() == truth["weights"]
    assert [b"cat", b"", b"zebra"] in [tensor.numpy().tolist() for tensor in model.tensors.values()]
