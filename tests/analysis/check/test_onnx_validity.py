"""A graph is at fault exactly when onnxruntime will not load it."""

import os
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ckptscope
from tests.support import FIXTURES

SEEDS = [
    *(
        f"onnx-{name}/model.onnx"
        for name in ("control-flow", "functions", "lstm", "resnet-tiny", "transformer-tiny")
    ),
    *(f"onnx-quantizers/{name}.onnx" for name in ("fused", "qoperator", "nbits-4")),
]
COUNT = int(os.environ.get("CKPTSCOPE_TEST_MUTATIONS", "25"))


def change(model, rng):
    graph = model.graph
    node, weight = rng.choice(graph.node), rng.choice(graph.initializer)
    match rng.randrange(11):
        case 0:
            nodes = rng.sample(list(graph.node), len(graph.node))
            graph.ClearField("node")
            graph.node.extend(nodes)
        case 1:
            graph.node.remove(node)
        case 2:
            values = numpy_helper.to_array(weight).astype(rng.choice(["f2", "i4"]))
            weight.CopyFrom(numpy_helper.from_array(values, weight.name))
        case 3:
            node.op_type = "Rectify" if not node.domain else node.op_type
        case 4:
            rng.choice(graph.output).type.tensor_type.ClearField("shape")
        case 5:
            rng.choice([*graph.output, *graph.input]).type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
        case 6 if not node.domain:
            node.attribute.append(helper.make_attribute("unheard_of", 1))
        case 7:
            node.name = rng.choice(graph.node).name
        case 8 if node.input:
            node.input[0] = rng.choice(graph.output).name
        case 9:
            graph.ClearField("name")
        case 10:
            graph.value_info.append(
                helper.make_tensor_value_info(node.output[-1], onnx.TensorProto.INT16, None)
            )


def loads(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:  # noqa: BLE001
        return False, str(error)
    return True, ""


@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdict_on_a_changed_graph_is_onnxruntimes(seed):
    wrong = []
    for number in range(COUNT):
        model = onnx.load(FIXTURES / seed)
        change(model, Random(number))
        (is_loaded, why), report = loads(model), ckptscope.check(ckptscope.open(model))
        # onnxruntime looks at a packed weight's parts only when it runs.
        is_sound = is_loaded and not any(each["kind"] == "bad-weight" for each in report["findings"])
        if report["verdict"] != ("pass" if is_sound else "fail"):
            wrong.append((number, why[-200:], [each["message"] for each in report["findings"]]))
    assert not wrong


def one_node(node, opset=17):
    ends = ([helper.make_tensor_value_info(name, 1, [1, 4])] for name in "xy")
    graph = helper.make_graph([node], "g", *ends, [numpy_helper.from_array(np.ones(4, "f4"), "gain")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


@pytest.mark.parametrize(
    "model",
    [
        one_node(helper.make_node("SimplifiedLayerNormalization", ["x", "gain"], ["y"])),
        one_node(helper.make_node("LayerNormalization", ["x", "gain"], ["y"]), opset=12),
        one_node(helper.make_node("FastGelu", ["x"], ["y"], domain="com.microsoft")),
    ],
)
def test_onnxruntimes_own_ops_are_only_a_warning(model):
    report = ckptscope.check(ckptscope.open(model))
    assert loads(model)[0] and report["ok"]
    assert [each["kind"] for each in report["findings"]] == ["nonstandard-graph"]


def test_an_op_of_another_library_cannot_be_judged():
    report = ckptscope.check(
        ckptscope.open(one_node(helper.make_node("Mine", ["x"], ["y"], domain="org.me")))
    )
    assert report["verdict"] == "unknown" and "org.me.Mine" in report["not_checked"][0]["reason"]
