import numpy as np
import onnx
import pytest

from ckptscope import CkptscopeError
from ckptscope.runtime import onnx_backend
from tests.runtime.ops.onnx.oracle import assert_model_agrees, assert_node_agrees, run_node

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
DOUBLING = """(int64 i, bool go, float[2] v) => (bool on, float[2] twice, float[2] seen) {
    twice = Add(v, v)  seen = Identity(v)  three = Constant<value = int64 {3}>()  on = Less(i, three)
}"""
SUMMING = "(float[?] s, float[?] x) => (float[?] t, float[?] y) { t = Add(s, x)  y = Mul(t, x) }"


def model(text, opset=16):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> main {text}')


def graph(text):
    return onnx.parser.parse_graph(f"body {text}")


@pytest.mark.parametrize(
    ("trips", "condition"), [(2, True), (9, True), (0, True), (5, False), (None, True), (9, None)]
)
def test_loop_ends_as_in_onnxruntime(trips, condition, device):
    inputs = trips, condition, np.float32([1, 2])
    assert_node_agrees("Loop", *inputs, outputs=2, body=graph(DOUBLING), device=device)


NESTED = model("""(int64 n, float[2] x) => (float[n, 2] rows) {
    rows = Loop(n, "") <body = step (int64 i, bool go) => (bool on, float[2] row) {
        on = Identity(go)  one = Constant<value = int64 {1}>()  late = Greater(i, one)
        [pick] row = If(late) <
            then_branch = a () => (float[2] r) { f = Cast<to = 1>(i)  r = Mul(x, f) },
            else_branch = b () => (float[2] r) { r = Neg(x) }>
    }>
}""")
NESTED.graph.node[0].name = "loop"


def test_bodies_read_values_from_every_enclosing_graph(device):
    assert_model_agrees(NESTED, {"n": np.array(4), "x": np.float32([1, 2])}, device=device)


def test_value_in_a_branch_in_a_loop_comes_once_for_each_time_it_is_taken(device):
    session = onnx_backend.prepare(NESTED, device).session
    assert session.run("loop/body/pick/then_branch/f", {"n": 4, "x": [1, 2]}) == [2, 3]


def test_loop_past_the_limit_is_stopped():
    with pytest.raises(CkptscopeError, match="has not ended after 10 iterations"):
        onnx_backend.run_model(NESTED, {"n": 2**62, "x": [1, 2]}, max_iterations=10)


@pytest.mark.parametrize("seed", range(8))
def test_scan_axes_and_directions(seed, device):
    rng = np.random.default_rng(seed)
    x, axis = X[0], int(rng.integers(-2, 2))
    options = {
        "scan_input_axes": [axis],
        "scan_input_directions": [seed % 2],
        "scan_output_axes": [int(rng.integers(-2, 2))],
        "scan_output_directions": [seed // 2 % 2],
    }
    state = np.ones(x.shape[1 - axis % 2], np.float32)
    assert_node_agrees(
        "Scan", state, x, outputs=2, body=graph(SUMMING), num_scan_inputs=1, device=device, **options
    )


@pytest.mark.parametrize("lengths", [None, np.array([3, 2])])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_opset_8_has_batches_and_lengths(lengths, direction, device):
    options = {"body": graph(SUMMING.replace("?", "4")), "num_scan_inputs": 1, "directions": [direction]}
    assert_node_agrees("Scan", lengths, X[:, 0], X, opset=8, outputs=2, device=device, **options)


def test_scan_of_nothing_has_the_declared_shape():
    body = graph(SUMMING.replace("?", "4"))
    state, rows = run_node("Scan", X[0, 0], X[0, :0], outputs=2, body=body, num_scan_inputs=1)
    assert (state.tolist(), rows.shape, rows.dtype) == ([0, 1, 2, 3], (0, 4), np.float32)


@pytest.mark.parametrize("position", [None, -2, -1, 0, 1])
def test_sequence_positions(position, device):
    assert_node_agrees("SequenceInsert", list(X), X[0, 0], position, device=device)
    assert_node_agrees("SequenceErase", list(X), position, device=device)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 0), (None, 1), (3, 1), (np.array([1, 0, 3]), 0)])
def test_split_to_sequence(split, keepdims, device):
    assert_node_agrees("SplitToSequence", X, split, axis=-1, keepdims=keepdims, device=device)


@pytest.mark.parametrize("new_axis", [0, 1])
def test_concat_from_sequence(new_axis, device):
    assert_node_agrees("ConcatFromSequence", list(X), axis=-1, new_axis=new_axis, device=device)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("SequenceAt", (list(X), -3), "outside a sequence of 2"),
        ("SequenceErase", (list(X), 2), "outside a sequence of 2"),
        ("SequenceInsert", (list(X), np.array([1])), "holds float32, not int64"),
        ("SplitToSequence", (X, np.array([1, 2])), "do not make up an axis of 2"),
    ],
)
def test_bad_sequence_inputs_are_errors(op, inputs, message):
    with pytest.raises(CkptscopeError, match=message):
        run_node(op, *inputs)
