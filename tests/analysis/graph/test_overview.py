import pytest

from ckptscope.analysis.graph.diagram import MAX_BOXES, diagram
from ckptscope.analysis.graph.nodes import describe_node, find_node, nodes_of_op
from ckptscope.analysis.graph.ports import likely_outputs, model_inputs
from ckptscope.analysis.graph.summary import overview
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.errors import UnknownNameError
from ckptscope.model import Graph, Model, Node, NodeRole
from ckptscope.model.names import resolve
from ckptscope.readers import open_model
from tests.support import path_of

PREDICTIONS = {
    "alexnet": "prob:0",
    "alexnet-v1": "prob:0",
    "batchnorm-cond": "logits:0",
    "bert-tiny": "log_probs:0",
    "catsdogs-run": "softmax_linear/softmax_linear_1:0",
    "cnn-train": "fc/BiasAdd:0",
    "frozen-pb": "output:0",
    "linear-regression": "add:0",
    "lstm-while": "logits:0",
    "mlp-adam-train": "logits/BiasAdd:0",
    "resource-variables": "model/output/BiasAdd:0",
    "savedmodel-tf2": "StatefulPartitionedCall:0",
    "softmax-tf012": "Softmax:0",
}


def graph_of(case):
    return open_model(path_of(case)).graph


def tf_model(*rows):
    nodes = [
        Node(name, op, tuple(f"{read}:0" for read in reads), (f"{name}:0",)) for name, op, *reads in rows
    ]
    inputs = tuple(node.outputs[0] for node in nodes if node.op == "Placeholder")
    return Model("graph.pb", "tf-graph", graph=Graph(TENSORFLOW, tuple(nodes), inputs=inputs))


@pytest.mark.parametrize(("case", "prediction"), PREDICTIONS.items())
def test_the_prediction_comes_first(case, prediction):
    assert likely_outputs(open_model(path_of(case)))[0].name == prediction


def test_a_moving_average_of_the_loss_is_no_layer():
    model = tf_model(
        *[("a", "Placeholder"), ("b", "Placeholder"), ("c", "VariableV2"), ("d", "VariableV2")],
        *[("e", "MatMul", "a", "c"), ("f", "Softmax", "e"), ("g", "Log", "f"), ("h", "Mul", "b", "g")],
        *[("i", "Mean", "h"), ("j", "Sub", "d", "i"), ("k", "AssignSub", "d", "j")],
    )
    assert likely_outputs(model)[0].name == "f:0"


def test_the_inputs_of_a_graph_fed_by_a_queue_are_its_batches():
    assert [port.name for port in model_inputs(graph_of("catsdogs-run"))] == ["batch:0", "batch:1"]


def test_the_savers_file_name_is_no_input():
    assert [port.name for port in model_inputs(graph_of("cnn-train"))] == ["x:0", "y:0"]


def test_initializers_that_old_onnx_lists_as_inputs_are_left_out():
    graph = graph_of("onnx-old-opset")
    assert (
        len(model_inputs(graph)) == len(graph.inputs) == len(graph.declared_inputs) - len(graph.initializers)
    )


def test_parts_agree_with_the_scopes_that_tensorflow_gave():
    parts = graph_of("mlp-adam-train").roles
    for scope, part in [
        ("save/", NodeRole.SAVER),
        ("gradients/", NodeRole.GRADIENT),
        ("hidden1/Relu", NodeRole.MODEL),
    ]:
        assert {found for name, found in parts.items() if name.startswith(scope)} == {part}
    assert (parts["init"], parts["beta1_power"]) == (NodeRole.INITIALIZER, NodeRole.OPTIMIZER)


def test_a_deep_chain_needs_no_recursion():
    model = tf_model(("n0", "Placeholder"), *((f"n{n + 1}", "Relu", f"n{n}") for n in range(5000)))
    assert [port.name for port in overview(model).outputs] == ["n5000:0"]
    assert len(describe_node(model.graph, find_node(model.graph, "n0"), 9999).after) == 5000


def test_a_cycle_and_a_dangling_input_are_survived():
    model = tf_model(
        ("x", "Placeholder"), ("a", "Add", "x", "b"), ("b", "Add", "a", "gone"), ("c", "Cast", "b")
    )
    assert "c:0" in [port.name for port in likely_outputs(model)]


@pytest.mark.parametrize("case", ["onnx-control-flow", "onnx-functions", "savedmodel-tf2-loop"])
def test_inner_names_that_are_shown_can_be_fetched(case):
    model = open_model(path_of(case))
    names = [name for body in overview(model).bodies for name in body.outputs]
    assert names
    assert [resolve(model.graph, name).name for name in names] == names


def test_ops_are_found_inside_functions_and_a_misspelt_one_gets_a_hint():
    graph = graph_of("savedmodel-tf2")
    assert all(placed.name.startswith("StatefulPartitionedCall/") for placed in nodes_of_op(graph, "softmax"))
    with pytest.raises(UnknownNameError, match="Softmax"):
        nodes_of_op(graph, "Softmx")


def test_a_large_diagram_is_folded_and_loses_no_node():
    graph = graph_of("bert-tiny")
    boxes = diagram(graph).boxes
    assert len(boxes) <= MAX_BOXES
    assert sum(box.nodes for box in boxes) == len(graph.nodes)
