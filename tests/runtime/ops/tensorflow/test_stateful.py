"""What a comparison with TensorFlow cannot show: messages, limits, seeds, and which files are read."""

import numpy as np
import pytest

from ckptscope import Session
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.errors import LimitError, RunError
from ckptscope.model import Function, FunctionRef, Graph, Model
from ckptscope.model.dtypes import DTYPES
from tests.runtime.graphs import run_tf_op, tf_const, tf_model, tf_node


def function(name, *nodes, result):
    return Function(name, Graph(TENSORFLOW, nodes, inputs=("x:0",), outputs=(result,)))


def test_a_loop_that_never_ends_stops_at_the_limit():
    loop = tf_node("loop", "While", "start", cond=FunctionRef("same"), body=FunctionRef("same"))
    model = tf_model(tf_const("start", np.array(True)), loop, functions=[function("same", result="x:0")])
    with pytest.raises(LimitError, match="has not ended after 50 iterations"):
        Session(model, max_iterations=50).run("loop")


@pytest.mark.parametrize(("index", "want"), [(0, -3), (1, 9), (-1, 9), (7, 9)])
def test_case_takes_the_last_branch_for_an_index_out_of_range(index, want, device):
    branches = [function(op.lower(), tf_node("y", op, "x"), result="y:0") for op in ("Neg", "Square")]
    case = tf_node("case", "Case", "index", "three", branches=tuple(FunctionRef(f.name) for f in branches))
    model = tf_model(
        tf_const("index", np.array(index)), tf_const("three", np.array(3)), case, functions=branches
    )
    assert Session(model, device).run("case") == want


def test_a_failed_assertion_shows_its_data():
    with pytest.raises(RunError, match=r"assertion failed: \[too long\] \[0 1 2\.\.\.\]"):
        run_tf_op("Assert", False, "too long", np.arange(5))


def test_print_passes_its_input_on_and_writes_nothing(capfd):
    assert run_tf_op("Print", 1.5, "secret", message="hello") == [1.5]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seeds", [{}, {"seed": 3, "seed2": 4}])
def test_draws_follow_the_sessions_seed_and_change_with_each_run(seeds):
    draw = tf_node("u", "RandomUniform", "shape", dtype=DTYPES["float32"], **seeds)
    model = tf_model(tf_const("shape", np.array([4000])), draw)
    session = Session(model, seed=1)
    first = session.run("u")
    assert np.array_equal(first, Session(model, seed=1).run("u"))
    assert not np.array_equal(first, Session(model, seed=2).run("u"))
    assert not np.array_equal(first, session.run("u"))
    assert np.array_equal(first * 2**23, np.floor(first * 2**23))
    assert abs(first.mean() - 0.5) < 0.02


def test_other_distributions_have_their_means(device):
    assert abs(run_tf_op("RandomGamma", [4000], 3.0, device=device)[0].mean() - 3) < 0.15
    assert abs(run_tf_op("RandomPoissonV2", [4000], 2.0, device=device)[0].mean() - 2) < 0.15
    assert abs(run_tf_op("Multinomial", np.log([[0.25, 0.75]]), 4000, device=device)[0].mean() - 0.75) < 0.03
    (shuffled,) = run_tf_op("RandomShuffle", np.arange(50), device=device)
    assert shuffled.tolist() != sorted(shuffled) == list(range(50))


def look_up(folder, vocabulary, setup_ops=("fill",)):
    nodes = (
        tf_node("table", "HashTableV2", key_dtype=DTYPES["string"], value_dtype=DTYPES["int64"]),
        tf_const("path", np.array(str(vocabulary))),
        tf_node(
            "fill", "InitializeTableFromTextFileV2", "table", "path", key_index=-2, value_index=-1, outputs=0
        ),
        tf_const("words", np.array(["b", "z"])),
        tf_const("default", np.array(-1, np.int64)),
        tf_node("ids", "LookupTableFindV2", "table", "words", "default"),
    )
    model = Model(str(folder / "graph.pb"), "tf-graph", graph=tf_model(*nodes).graph, setup_ops=setup_ops)
    return Session(model).run("ids").tolist()


def test_a_vocabulary_is_found_beside_the_model_by_its_name(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"a\r\nb\r\n")
    assert look_up(tmp_path, "/where/it/was/trained/words.txt") == [1, -1]


def test_a_vocabulary_outside_the_models_folder_is_not_read(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    (tmp_path / "model").mkdir()
    with pytest.raises(RunError, match="is not among the model's files"):
        look_up(tmp_path / "model", tmp_path / "words.txt")


def test_a_table_that_nothing_fills_is_an_error_and_not_all_defaults(tmp_path):
    with pytest.raises(RunError, match="its table is empty"):
        look_up(tmp_path, "words.txt", setup_ops=())


def test_beams_are_traced_back_through_their_parents_and_end_at_the_end_token():
    tokens, parents = [[[1, 2]], [[9, 4]], [[5, 6]]], [[[0, 0]], [[1, 0]], [[1, 0]]]
    (traced,) = run_tf_op("GatherTree", tokens, parents, [3], 9)
    assert traced[:, 0].T.tolist() == [[1, 4, 5], [2, 9, 9]]
