import json

import onnx
import pytest
from onnx import helper

from ckptscope.cli.main import main
from tests.support import expected, path_of


@pytest.fixture
def graph(capsys):
    def run(path, *options):
        assert main(["graph", str(path), *options]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("case", ["alexnet", "frozen-pbtxt", "onnx-control-flow", "savedmodel-tf2"])
def test_json_has_the_frameworks_counts(graph, case):
    result = json.loads(graph(path_of(case), "--json"))
    assert {key: result[key] for key in ("nodes", "ops")} == expected(case)["graph"]
    assert all({"name", "dtype", "shape"} <= set(port) for port in result["inputs"] + result["outputs"])


def test_json_has_the_signatures(graph):
    found = json.loads(graph(path_of("savedmodel-tf1"), "--json"))["signatures"]
    for name, sides in expected("savedmodel-tf1")["signatures"].items():
        for side, tensors in sides.items():
            assert {key: port["name"] for key, port in found[name][side].items()} == tensors


def test_the_overview_leads_with_the_prediction(graph):
    assert "Likely outputs\n  prob:0" in graph(path_of("alexnet"))


def test_a_node_with_its_attributes_and_neighbours(graph):
    node = json.loads(graph(path_of("cnn-train"), "--node", "pool1/MaxPool:0", "--depth", "2", "--json"))[
        "node"
    ]
    assert (node["op"], node["attributes"]["ksize"]) == ("MaxPool", [1, 2, 2, 1])
    assert {other["distance"] for other in node["before"]} == {1, 2}
    assert "[1, 2, 2, 1]" in graph(path_of("cnn-train"), "--node", "pool1/MaxPool")


@pytest.mark.parametrize(
    ("form", "label", "arrow"),
    [
        ("dot", r'n0 [label="a\"] <b>&amp;\\x1b\nRelu"];', "n1 -> n0;"),
        ("mermaid", 'n0["a#34;#93; #60;b#62;#38;#92;x1b<br/>Relu"]', "n1 --> n0"),
    ],
)
def test_names_in_diagrams_stay_text(graph, tmp_path, form, label, arrow):
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])] for name in "xy"]
    node = helper.make_node("Relu", ["x"], ["y"], 'a"] <b>&\x1b')
    onnx.save(helper.make_model(helper.make_graph([node], "g", *ends)), tmp_path / "m.onnx")
    source = graph(tmp_path / "m.onnx", "--format", form)
    assert label in source
    assert arrow in source


@pytest.mark.parametrize(
    ("case", "options", "says"),
    [
        ("safetensors", [], "no graph"),
        ("alexnet", ["--node", "fc1/Rleu"], "fc1/Relu"),
        ("alexnet", ["--depth", "2"], "--node"),
        ("alexnet", ["--format", "dot", "--json"], "do not go together"),
    ],
)
def test_what_cannot_be_shown_is_an_error(capsys, case, options, says):
    assert main(["graph", path_of(case), *options]) == 2
    assert says in capsys.readouterr().err
