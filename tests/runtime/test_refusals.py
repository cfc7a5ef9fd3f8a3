"""Ops that cannot run stop only the runs that need them."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ckptscope
from ckptscope import Session
from ckptscope.errors import LimitError, RunError
from ckptscope.runtime import onnx_backend
from scripts.strict_arrays import strict_backend
from tests.runtime.graphs import tf_const, tf_model, tf_node
from tests.runtime.ops.onnx.oracle import make_model, node_model
from tests.runtime.test_scheduler import counting_loop


def test_of_several_in_a_row_only_the_last_is_to_be_fed():
    model = tf_model(
        tf_node("sound", "ReadSound", outputs=2),
        tf_node("spectrum", "Spectrum", "sound"),
        tf_node("features", "Cepstrum", "spectrum", "sound:1"),
        tf_node("y", "Neg", "features"),
    )
    with pytest.raises(RunError, match=r"(?s)ReadSound.*Spectrum.*Cepstrum") as refusal:
        Session(model).run("y")
    assert str(refusal.value).count("instead") == 1
    assert "feed 'features:0' instead" in str(refusal.value)


def test_one_in_a_tensorflow_1_branch_stops_only_a_run_that_takes_it():
    model = tf_model(
        tf_const("x", 2.0),
        tf_node("flag", "Placeholder"),
        tf_node("switch", "Switch", "x", "flag", outputs=2),
        tf_node("plain", "Neg", "switch:0"),
        tf_node("odd", "Mystery", "switch:1"),
        tf_node("y", "Merge", "plain", "odd", outputs=2),
        tf_node("later", "Mystery", "y"),
    )
    assert Session(model).run("y", {"flag": False}) == -2
    with pytest.raises(RunError, match="Mystery at 'odd': this op is not supported; feed 'odd:0' instead"):
        Session(model).run("y", {"flag": True})
    seen = []
    with pytest.raises(RunError, match="'later'"):
        Session(model).run("later", {"flag": False}, observer=seen.append)
    assert not seen


def test_one_in_a_tensorflow_1_loop_is_refused_before_computing():
    loop = counting_loop("loop", "zero", "three", tf_node("odd", "Mystery", "loop/add"), result="odd")
    seen = []
    with pytest.raises(RunError, match="Mystery at 'odd'"):
        Session(tf_model(tf_const("zero", 0), tf_const("three", 3), *loop)).run(
            "loop/exit", observer=seen.append
        )
    assert not seen


def subgraph(nodes, inputs, outputs):
    inputs, outputs = (
        [helper.make_value_info(n, helper.TypeProto()) for n in side] for side in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", inputs, outputs)


def run(node, outputs, **feeds):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    return onnx_backend.prepare(make_model([node], feeds, outputs), "CPU").run(list(feeds.values()))


def mystery(source, result):
    return helper.make_node("Mystery", [source], [result], domain="custom")


def test_one_in_an_onnx_branch_stops_only_a_run_that_takes_it():
    odd, plain = (
        subgraph([mystery("x", "a")], [], ["a"]),
        subgraph([helper.make_node("Neg", ["x"], ["b"])], [], ["b"]),
    )
    node = helper.make_node("If", ["flag"], ["y"], then_branch=odd, else_branch=plain)
    assert run(node, ["y"], flag=False, x=2.0)[0] == -2
    with pytest.raises(RunError, match=r"Mystery at .*not supported"):
        run(node, ["y"], flag=True, x=2.0)


def test_a_loop_computes_only_the_results_that_are_needed_now_or_later():
    nodes = [
        helper.make_node("Identity", ["on"], ["goes_on"]),
        helper.make_node("Add", ["a", "b"], ["next_a"]),
        helper.make_node("Add", ["b", "b"], ["next_b"]),
        mystery("c", "next_c"),
        mystery("a", "row"),
    ]
    body = subgraph(nodes, ["i", "on", "a", "b", "c"], ["goes_on", "next_a", "next_b", "next_c", "row"])
    node = helper.make_node("Loop", ["trips", "", "x", "x", "x"], ["sum", "power", "odd", "rows"], body=body)
    assert run(node, ["sum"], trips=3, x=1.0)[0] == 1 + 1 + 2 + 4
    with pytest.raises(RunError, match="Mystery"):
        run(node, ["rows"], trips=3, x=1.0)


@pytest.mark.parametrize("fault", [{"direction": "sideways"}, {"activations": ["Swish"]}, {"layout": 2}])
def test_a_recurrent_layers_attributes_are_refused_before_computing(fault):
    model, feeds = node_model("RNN", *[np.ones((1, 1, 1), np.float32)] * 3, hidden_size=1, **fault)
    with pytest.raises(RunError, match=r"RNN at .* is not supported; feed"):
        onnx_backend.prepare(model, "CPU").run(list(feeds.values()))


def test_a_feed_that_does_not_fit_on_the_device_is_a_clear_error():
    def full(array):
        raise MemoryError

    backend = strict_backend()
    backend.xp.asarray = full
    with pytest.raises(LimitError, match="stand-in ran out of memory") as error:
        Session(tf_model(tf_node("x", "Placeholder")), backend).run("x", {"x": np.ones((2, 2))})
    assert "`device_memory=`" in error.value.hint


@pytest.mark.parametrize(("fed", "fetch"), [("odd", "mean"), ("call/rectified", "result")])
def test_whole_numbers_fed_where_no_type_is_stated_take_their_readers_type(fed, fetch, tmp_path):
    body = [
        helper.make_node("Relu", ["a"], ["rectified"]),
        helper.make_node("ReduceMean", ["rectified"], ["b"]),
    ]
    function = helper.make_function("custom", "Average", ["a"], ["b"], body, [helper.make_opsetid("", 21)])
    nodes = [
        mystery("x", "odd"),
        helper.make_node("ReduceMean", ["odd"], ["mean"]),
        helper.make_node("Average", ["x"], ["result"], "call", domain="custom"),
    ]
    feeds = {"x": np.zeros(2, np.float32)}
    model = make_model(nodes, feeds, [], domain="custom", functions=[function])
    model.graph.output.append(helper.make_tensor_value_info(fetch, TensorProto.FLOAT, None))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    result = Session(ckptscope.open(tmp_path / "model.onnx")).run(fetch, {**feeds, fed: [1, 2]})
    assert (result.dtype, result.tolist()) == (np.float32, [1.5])
