import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import ckptscope
from ckptscope.analysis.diff.run.compare import diff_run
from ckptscope.analysis.diff.run.count_sketch import count_sketch
from ckptscope.analysis.run.request import Inputs
from ckptscope.model import Tensor
from tests.analysis.diff.edits import PAIR, TRUTH, Edited, folded_pair, normal, onnx_model
from tests.support import FIXTURES, path_of

RANDOM = Inputs(random=True)
NORM = "bn1/FusedBatchNormV3:0"


def where(diff):
    return diff.divergence and (diff.divergence.at.a.name, diff.divergence.at.b.name)


@pytest.fixture(scope="module")
def checkpoint():
    return ckptscope.open(PAIR)


def test_a_faithful_conversion_agrees_at_every_layer(checkpoint):
    diff = diff_run(checkpoint, ckptscope.open(PAIR / "good.onnx"), RANDOM)
    found = {each.b.name: list(each.permutation) for each in diff.agreeing}
    assert diff.equal
    assert all(found[to["onnx"]] == to["permutation"] for to in TRUTH["activations"].values())


@pytest.mark.parametrize(
    "case", ["savedmodel-tf2", "lstm-while", "onnx-control-flow", "onnx-nan", "bert-tiny"]
)
def test_a_model_agrees_with_itself(case):
    diff = diff_run(ckptscope.open(path_of(case)), ckptscope.open(path_of(case)), RANDOM)
    assert diff.equal
    assert diff.outputs


@pytest.mark.parametrize("file", TRUTH["bad"])
def test_the_planted_faults_are_found_at_their_nodes_from_either_side(checkpoint, file):
    fault, converted = TRUTH["bad"][file], ckptscope.open(PAIR / file)
    found, back = diff_run(checkpoint, converted, RANDOM), diff_run(converted, checkpoint, RANDOM)
    assert found.divergence.at.b.name == back.divergence.at.a.name == fault["tensor"]
    assert found.divergence.node_a.node.name == back.divergence.node_b.node.name == fault["tf_node"]


@pytest.mark.parametrize(
    ("case", "variable", "tensor"),
    [
        ("savedmodel-tf2", "features/kernel:0", "small_cnn/features/MatMul:0"),
        ("lstm-while", "cell_0/basic_lstm_cell/kernel:0", "cell_0/basic_lstm_cell/MatMul:0"),
    ],
)
def test_a_fault_is_followed_into_calls_and_loops(case, variable, tensor):
    model = ckptscope.open(path_of(case))
    variables = tuple(
        replace(each, tensor=Tensor.from_array(each.key, each.tensor.numpy() * 1.01))
        if each.name.endswith(variable)
        else each
        for each in model.variables
    )
    assert where(diff_run(model, replace(model, variables=variables), RANDOM))[1].endswith(tensor)


def one_value_off(weights):
    return weights + 0.01 * (np.arange(weights.size) == 77).reshape(weights.shape).astype(np.float32)


@pytest.mark.parametrize(
    ("output", "plant"),
    [
        (NORM, lambda edited, at: edited.set(at, epsilon=1e-5)),
        (NORM, lambda edited, at: edited.set(at, epsilon=1.1e-3)),
        ("pool1/MaxPool:0", lambda edited, at: edited.set(at, "AveragePool")),
        ("conv1/Relu:0", lambda edited, at: edited.set(at, "LeakyRelu")),
        ("conv2/Relu:0", lambda edited, at: edited.set(at, "Identity")),
        ("fc1/Relu:0", lambda edited, at: edited.set(at, "Sigmoid")),
        ("conv1/BiasAdd:0", lambda edited, at: edited.weight(at, 1, one_value_off)),
        ("conv2/BiasAdd:0", lambda edited, at: edited.weight(at, 1, lambda w: w.swapaxes(2, 3))),
        ("logits/MatMul:0", lambda edited, at: edited.weight(at, 1, lambda w: w * 2)),
        ("fc2/BiasAdd:0", lambda edited, at: edited.weight(at, 1, lambda w: w * np.nan)),
        ("conv2/BiasAdd__20:0", lambda edited, at: edited.set(at, perm=[0, 1, 2, 3])),
        ("probs:0", lambda edited, at: edited.set(at, axis=0)),
    ],
)
def test_a_fault_is_blamed_on_its_node_with_every_name_lost(checkpoint, tmp_path, output, plant):
    edited = Edited()
    plant(edited, output)
    diff = diff_run(checkpoint, edited.open(tmp_path), RANDOM)
    assert diff.divergence.at.b.name == edited.names[output]
    assert diff.divergence.at.a.name.partition("/")[0] == output.partition("/")[0]


def test_a_pytorch_port_takes_its_input_with_channels_first_and_may_flatten_so(checkpoint):
    good, bad = (ckptscope.open(FIXTURES / "torch-port" / name) for name in ("good.onnx", "bad-flatten.onnx"))
    diff = diff_run(checkpoint, good, Inputs(values={"images": normal(2, 16, 16, 3)}))
    assert diff.equal
    assert diff.inputs[0].permutation == (0, 3, 1, 2)
    assert where(diff_run(checkpoint, bad, RANDOM)) == ("flatten:0", "/7/Flatten_output_0")


def test_a_layout_that_the_shapes_leave_open_is_found_by_trying(tmp_path):
    conv, w = ("Conv", "y", "t w"), normal(4, 3, 2, 2)
    a = onnx_model(
        tmp_path / "a.onnx", [("Transpose", "t", "x", {"perm": [0, 3, 1, 2]}), conv], [1, 3, 3, 3], w=w
    )
    b = onnx_model(tmp_path / "b.onnx", [("Identity", "t", "x"), conv], [1, 3, 3, 3], w=w)
    diff = diff_run(a, b, RANDOM)
    assert diff.equal
    assert diff.inputs[0].permutation == (0, 3, 1, 2)


@pytest.mark.parametrize(("epsilon", "found"), [(1e-3, None), (1e-5, ("n", "folded"))])
def test_a_folded_batch_normalization_is_compared_with_the_normalization(tmp_path, epsilon, found):
    assert where(diff_run(*folded_pair(tmp_path, epsilon), RANDOM)) == found


def test_rounding_goes_by_the_type_unless_a_tolerance_is_given(tmp_path):
    nodes, w = [("MatMul", "h", "x w"), ("Tanh", "y", "h")], normal(32, 32) / 6
    a = onnx_model(tmp_path / "a.onnx", nodes, [4, 32], w=w)
    half = onnx_model(tmp_path / "half.onnx", nodes, [4, 32], np.float16, w=w)
    off = onnx_model(tmp_path / "off.onnx", nodes, [4, 32], w=w * 1.0001)
    assert diff_run(a, half, RANDOM).equal
    assert not diff_run(a, half, RANDOM, rtol=1e-6).equal
    assert where(diff_run(a, off, RANDOM)) == ("h", "h")
    assert diff_run(a, off, RANDOM, rtol=1e-3).equal


def test_rounding_that_the_model_itself_magnifies_is_no_fault(tmp_path):
    scale_first = [("Div", "h", "x s"), ("Add", "high", "h k"), ("Sub", "y", "high k")]
    shift_first = [("Add", "h", "x sk"), ("Div", "high", "h s"), ("Sub", "y", "high k")]
    a = onnx_model(tmp_path / "a.onnx", scale_first, [4096], s=3, k=300)
    b = onnx_model(tmp_path / "b.onnx", shift_first, [4096], s=3, k=300, sk=900)
    diff = diff_run(a, b, Inputs(values={"x": normal(4096) * 3}))
    assert diff.outputs[0].distance.rel_l2 > 5e-6
    assert diff.equal


def test_a_fault_is_found_behind_an_output_that_hides_it(tmp_path):
    nodes, w = [("MatMul", "h", "x w"), ("ArgMax", "y", "h", {"axis": 1})], normal(8, 5)
    a, b = (onnx_model(tmp_path / f"{s}.onnx", nodes, [2, 8], w=w * s) for s in (1, 1.01))
    assert where(diff_run(a, b, RANDOM)) == ("h", "h")


def test_a_missing_last_step_is_a_difference(tmp_path):
    nodes = [("Exp", "h", "x"), ("Softmax", "y", "h")]
    a, b = (onnx_model(tmp_path / f"{n}.onnx", nodes[:n], [2, 8]) for n in (2, 1))
    assert where(diff_run(a, b, RANDOM)) == ("y", "h")
    assert where(diff_run(b, a, RANDOM)) == ("h", "y")
    assert diff_run(a, b, RANDOM, fetches=["h"]).equal


def test_activations_are_not_kept(tmp_path):
    count = 1 << 18
    nodes = [("Sin", f"h{at}", f"h{at - 1}" if at else "x") for at in range(60)]
    model = onnx_model(tmp_path / "a.onnx", nodes, [count])
    diff_run(model, model, RANDOM, fetches=["h0"])  # What is imported on first use does not count.
    tracemalloc.start()
    try:
        assert diff_run(model, model, RANDOM).equal
        assert tracemalloc.get_traced_memory()[1] < 24 * 4 * count
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(200_000,), (2, 30, 30, 17), (3, 70_000)])
def test_a_sketch_measures_an_error_in_one_value_and_is_transposed_with_its_array(shape):
    values = normal(*shape)
    off = values.copy()
    off.reshape(-1)[12_345] += 1
    ours, theirs = count_sketch(values), count_sketch(off)
    assert 0.3 < np.linalg.norm(ours.by_axis - theirs.by_axis) < 3
    assert 0.3 < np.linalg.norm(ours.in_order - theirs.in_order) < 3
    np.testing.assert_allclose(count_sketch(values.T).by_axis, ours.by_axis.T, atol=1e-9)
