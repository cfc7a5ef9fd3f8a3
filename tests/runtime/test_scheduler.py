import gc
import weakref

import numpy as np
import pytest

from ckptscope import Session
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.errors import LimitError, NodeError, RunError, UnknownNameError
from ckptscope.model import Function, FunctionRef, Graph, Tensor, Variable
from ckptscope.model.dtypes import DTYPES
from tests.runtime.graphs import tf_const, tf_model, tf_node


def counting_loop(name, start, limit, *body, result=None):
    """TensorFlow 1's `while i < limit: i += 1`. `body` may make another next value, `result`."""
    return [
        tf_node(f"{name}/enter", "Enter", start, frame_name=name),
        tf_node(f"{name}/limit", "Enter", limit, frame_name=name, is_constant=True),
        tf_node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next", outputs=2),
        tf_node(f"{name}/less", "Less", f"{name}/merge", f"{name}/limit"),
        tf_node(f"{name}/cond", "LoopCond", f"{name}/less"),
        tf_node(f"{name}/switch", "Switch", f"{name}/merge", f"{name}/cond", outputs=2),
        tf_node(f"{name}/i", "Identity", f"{name}/switch:1"),
        tf_const(f"{name}/one", 1, f"^{name}/i"),
        tf_node(f"{name}/add", "Add", f"{name}/i", f"{name}/one"),
        *body,
        tf_node(f"{name}/next", "NextIteration", result or f"{name}/add"),
        tf_node(f"{name}/exit", "Exit", f"{name}/switch"),
    ]


@pytest.fixture
def loop():
    return tf_model(tf_const("zero", 0), tf_node("n", "Placeholder"), *counting_loop("w", "zero", "n"))


@pytest.mark.parametrize("n", [0, 1, 4])
def test_a_value_in_a_loop_is_fetched_once_an_iteration(loop, device, n):
    assert Session(loop, device).run(["w/exit", "w/add"], {"n": n}) == [n, list(range(1, n + 1))]


def test_nested_loops_start_afresh_each_time(device):
    # The inner loop counts from 0 to i + 1, and its result is the outer loop's next i.
    inner = [tf_const("start", 0, "^outer/i"), *counting_loop("inner", "start", "outer/add")]
    outer = counting_loop("outer", "zero", "three", *inner, result="inner/exit")
    session = Session(tf_model(tf_const("zero", 0), tf_const("three", 3), *outer), device)
    assert session.run(["outer/exit", "inner/exit", "inner/add"]) == [3, [1, 2, 3], [1, 1, 2, 1, 2, 3]]


def test_a_loop_stops_at_the_limit_and_not_before(loop):
    assert Session(loop, max_iterations=10).run("w/exit", {"n": 10}) == 10
    with pytest.raises(LimitError, match=r"(?s)loop 'w'.*after 10 iterations.*`max_iterations=`"):
        Session(loop, max_iterations=10).run("w/exit", {"n": 11})


def test_a_tensor_inside_a_loop_cannot_be_fed(loop):
    with pytest.raises(RunError, match="inside a TensorFlow 1 loop cannot be fed"):
        Session(loop).run("w/exit", {"n": 3, "w/add": 1})


def test_deadness_follows_control_inputs_and_a_dead_fetch_says_why():
    model = tf_model(
        tf_node("p", "Placeholder"),
        tf_node("switch", "Switch", "p", "p", outputs=2),
        tf_node("no", "Identity", "switch:0"),
        tf_node("yes", "Identity", "switch:1"),
        tf_const("a", 10, "^no"),
        tf_const("b", 20, "^yes"),
        tf_node("merge", "Merge", "a", "b", outputs=2),
    )
    assert [Session(model).run("merge", {"p": p}) for p in (False, True)] == [10, 20]
    with pytest.raises(RunError, match="'a:0' was not computed: it is in a branch"):
        Session(model).run("a", {"p": True})


def test_a_chain_thousands_deep_needs_no_recursion():
    chain = [tf_node(f"n{i + 1}", "Neg", f"n{i}") for i in range(5001)]
    assert Session(tf_model(*reversed(chain), tf_const("n0", 2.0))).run("n5001") == -2


def test_a_value_is_freed_after_its_last_use():
    chain = [tf_node(f"n{i + 1}", "Neg", f"n{i}") for i in range(6)]
    made, most_alive = [], []

    def count_alive(event):
        made.append(weakref.ref(event.outputs[0]))
        gc.collect(0)
        most_alive.append(sum(ref() is not None for ref in made))

    Session(tf_model(tf_node("n0", "Placeholder"), *chain)).run(
        "n6", {"n0": np.ones(9)}, observer=count_alive
    )
    assert max(most_alive) == 2


def test_everything_in_the_way_is_reported_at_once():
    model = tf_model(
        tf_node("x", "Placeholder"),
        tf_node("queue", "FIFOQueueV2"),
        tf_node("batch", "QueueDequeueV2", "queue", outputs=2),
        tf_node("custom", "Mystery", "x"),
        tf_node("sum", "Add", "custom", "batch:1", flavour="odd"),
    )
    with pytest.raises(RunError) as refusal:
        Session(model).run("sum")
    message = str(refusal.value)
    assert "4 reasons" in message
    assert "'x:0' must be fed" in message
    assert "'batch:1' must be fed" in message
    assert "Mystery at 'custom': this op is not supported\n" in message
    assert "the attribute 'flavour' is not supported; feed 'sum:0' instead" in message


def test_nothing_before_a_fed_tensor_runs():
    model = tf_model(tf_node("custom", "Mystery"), tf_node("y", "Neg", "custom"))
    assert Session(model).run("y", {"custom": 3.0}) == -3


def test_a_failing_node_is_named_with_its_inputs_shapes():
    model = tf_model(tf_const("a", np.ones(2)), tf_const("b", np.ones(3)), tf_node("sum", "Add", "a", "b"))
    with pytest.raises(NodeError, match=r"node 'sum' \(Add\): .*float64\[2\], float64\[3\]"):
        Session(model).run("sum")


def test_a_cycle_is_refused():
    with pytest.raises(RunError, match="cycle"):
        Session(tf_model(tf_node("a", "Neg", "b"), tf_node("b", "Neg", "a"))).run("a")


def test_an_unknown_fetch_gets_the_nearest_name():
    with pytest.raises(UnknownNameError, match="Did you mean 'logits:0'"):
        Session(tf_model(tf_const("logits", 1))).run("logit")


def test_a_result_shares_no_memory_with_a_weight_or_a_feed():
    session = Session(tf_model(tf_const("w", np.ones(3)), tf_node("x", "Placeholder")))
    x = np.ones(3)
    for result in session.run(["w", "x"], {"x": x}):
        result += 1
    assert session.run("w").tolist() == x.tolist() == [1, 1, 1]


def function(name, *nodes, outputs):
    return Function(name, Graph(TENSORFLOW, nodes, inputs=("x:0",), outputs=outputs))


def test_a_call_computes_only_the_outputs_that_are_needed():
    both = function(
        "both", tf_node("neg", "Neg", "x"), tf_node("odd", "Mystery", "x"), outputs=("neg:0", "odd:0")
    )
    call = tf_node("call", "PartitionedCall", "two", outputs=2, f=FunctionRef("both"))
    session = Session(tf_model(tf_const("two", 2), call, functions=[both]))
    assert session.run(["call:0", "call/neg", "neg"]) == [-2, -2, -2]
    assert session.run("call:1", {"call/odd": 7}) == 7
    with pytest.raises(RunError, match="feed 'call/odd:0' instead"):
        session.run("call:1")


def test_a_function_that_calls_itself_is_refused():
    endless = function("endless", tf_node("again", "endless", "x"), outputs=("again:0",))
    with pytest.raises(LimitError, match="nesting"):
        Session(tf_model(tf_const("two", 2), tf_node("call", "endless", "two"), functions=[endless])).run(
            "call"
        )


def variable_model(stored):
    tensor = None if stored is None else Tensor.from_array("v", stored)
    return tf_model(
        tf_node("v", "VariableV2"),
        tf_node("read", "Identity", "v"),
        tf_const("five", 5.0),
        tf_node("set", "Assign", "v", "five"),
        tf_node("unordered", "Neg", "read"),
        tf_node("after", "Neg", "read", "^set"),
        variables=(Variable("v:0", DTYPES["float64"], (), key="v", tensor=tensor, initializer="set"),),
    )


def test_only_a_read_that_is_ordered_after_a_write_sees_it(device):
    session = Session(variable_model(1.0), device)
    assert session.run(["set", "unordered", "after"]) == [None, -1, -5]
    assert session.variables["v"] == session.variables["v:0"] == 5


def test_a_variable_that_the_checkpoint_lacks_needs_init():
    with pytest.raises(RunError, match=r"(?s)no value for the variable 'v'.*`init=True`"):
        Session(variable_model(None)).run("unordered")
    assert Session(variable_model(None), init=True).run("unordered") == -5
    assert Session(variable_model(1.0), init=True).run("unordered") == -1
