import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import ckptscope
from ckptscope.cli.main import main
from ckptscope.writers import graphs
from scripts.check_extraction.jobs import extracted_runs
from scripts.check_extraction.judge import judge
from tests.support import FIXTURES, cases_with, copy_of, needs_recent_onnx, path_of

HARD_CASES = sorted(f"extraction/{folder.name}" for folder in (FIXTURES / "extraction").iterdir())
FUNCTIONS = path_of("extraction/functions")
X = np.array([[1, -2], [3, 4]], np.float32)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def extract(capsys, *args, status=0):
    assert main(["extract", *map(str, args)]) == status
    return capsys.readouterr()


def onnx_model(text, ir_version=10):
    header = f'<ir_version: {ir_version}, opset_import: ["": 18, "local": 1]>'
    onnx.save(parser.parse_model(header + text), "in.onnx")
    return "in.onnx"


def run_onnx(path, **feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, feeds)


def nodes_of(path):
    with ckptscope.open(path) as model:
        bodies = [model.graph, *(function.body for function in model.graph.functions.values())]
        return [node for body in bodies for node in body.nodes]


@pytest.mark.parametrize("case", [case for case in cases_with("runs") if case != "tf-ops"] + HARD_CASES)
def test_extracted_file_gives_the_recorded_values(case, tmp_path):
    if case == "onnx-dtypes":
        needs_recent_onnx("refuses the file's IR version")
    for job in extracted_runs(FIXTURES / case, tmp_path):
        assert job.get("fault") is None
        judge("onnxruntime" if job["file"].endswith(".onnx") else "ckptscope", job)


def test_onnx_part_has_only_what_lies_between(capsys):
    told = extract(
        capsys, path_of("onnx-extract"), "--input", "22", "--output", "28", "-o", "a.onnx", "--json"
    )
    graph = onnx.load("a.onnx").graph
    assert ([each.name for each in graph.input], [each.name for each in graph.output]) == (["22"], ["28"])
    assert {each.name for each in graph.initializer} <= {name for node in graph.node for name in node.input}
    assert (
        json.loads(told.out)["nodes"] == len(graph.node) < len(onnx.load(path_of("onnx-extract")).graph.node)
    )


def test_one_output_of_a_needed_node_can_be_fed(capsys):
    path = onnx_model("g (float[2,2] x) => (float[1,2] y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }")
    told = extract(capsys, path, "--input", "b", "--output", "y", "-o", "a.onnx")
    assert "also need 'x'" in told.err
    np.testing.assert_array_equal(run_onnx("a.onnx", x=X, b=X[:1] * 3), [X[:1] * -2])


def test_cut_passes_through_a_local_function(capsys):
    path = onnx_model("""g (float[n,2] x) => (float[n,2] y) { [call] y = local.F<slope=0.5>(x) }
        <domain: "local", opset_import: ["": 18]>
        F <slope> (a) => (c) { b = LeakyRelu<alpha: float = @slope>(a) c = Neg(b) }""")
    assert "by a trial run" in extract(capsys, path, "--output", "call/b", "-o", "head.onnx").out
    np.testing.assert_array_equal(run_onnx("head.onnx", x=X), [np.maximum(X, X / 2)])
    extract(capsys, path, "--input", "call/b", "--output", "y", "-o", "tail.onnx")
    np.testing.assert_array_equal(run_onnx("tail.onnx", **{"call/b": X}), [-X])


def test_trial_run_does_not_squeeze_the_batch_away(capsys):
    path = onnx_model("g (float[n,1,m] x) => (float[n,m] y) { a = Squeeze(x) y = Neg(a) }")
    told = extract(capsys, path, "--input", "a", "--output", "y", "-o", "a.onnx", "--json")
    assert json.loads(told.out)["inputs"][0]["shape"] == [None, None]


def test_type_that_nothing_tells_can_be_given(capsys):
    path = onnx_model("g (float[2] x) => (float[2] y) { a = local.Unknown(x) b = Neg(a) y = Abs(b) }")
    args = [path, "--input", "a", "--output", "b", "-o", "a.onnx"]
    assert "--type 'a=" in extract(capsys, *args, status=2).err
    assert "is not a type" in extract(capsys, *args, "--type", "a=float32", status=2).err
    extract(capsys, *args, "--type", "a=float32[batch, ?]")
    np.testing.assert_array_equal(run_onnx("a.onnx", a=X), [-X])


def test_ir_3_lists_its_initializers_as_inputs(capsys):
    text = "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { a = Neg(x) y = Mul(a, w) }"
    extract(capsys, onnx_model(text, ir_version=3), "--input", "a", "--output", "y", "-o", "a.onnx")
    np.testing.assert_array_equal(run_onnx("a.onnx", a=X[0]), [[1, -4]])


def test_weights_of_every_type_are_kept(capsys):
    needs_recent_onnx("lacks the newer types")
    stored = {each.name: each for each in onnx.load(path_of("onnx-dtypes")).graph.initializer}
    extract(capsys, path_of("onnx-dtypes"), *(f"--output={name}" for name in stored), "-o", "a.onnx")
    written = {each.name: numpy_helper.to_array(each) for each in onnx.load("a.onnx").graph.initializer}
    for name, values in ((name, numpy_helper.to_array(each)) for name, each in stored.items()):
        assert (written[name].dtype, written[name].shape) == (values.dtype, values.shape)
        assert repr(written[name].tolist()) == repr(values.tolist())


def test_above_the_size_limit_onnx_gets_external_data_and_tensorflow_is_refused(capsys, monkeypatch):
    path = path_of("onnx-resnet-tiny")
    monkeypatch.setattr(graphs, "MAX_MESSAGE_NBYTES", os.path.getsize(path) * 3 // 4)
    whole = onnxruntime.InferenceSession(path)
    (given,), output = whole.get_inputs(), whole.get_outputs()[0].name
    extract(capsys, path, "--output", output, "-o", "a.onnx")
    feeds = {given.name: np.ones([dim if isinstance(dim, int) else 1 for dim in given.shape], "f4")}
    np.testing.assert_array_equal(run_onnx("a.onnx", **feeds), whole.run([output], feeds))
    monkeypatch.setattr(graphs, "MAX_MESSAGE_NBYTES", 1000)
    assert "2 GiB" in extract(capsys, path_of("alexnet"), "--output", "fc1/W", "-o", "a.pb", status=2).err
    assert sorted(os.listdir()) == ["a.onnx", "a.onnx.data"]


@pytest.mark.parametrize("case", ["functions", "reference-loops", "resource-loops"])
def test_frozen_graph_has_no_trace_of_variables_or_devices(case, capsys):
    extract(capsys, path_of(f"extraction/{case}"), "--output", "y", "-o", "a.pb")
    for node in nodes_of("a.pb"):
        assert not node.op.startswith(("Var", "Ref", "Resource", "ReadVariable"))
        assert not node.device
        assert "_class" not in node.attributes
        assert "name='resource'" not in repr(node.attributes)


def test_cut_in_a_tensorflow_function_leaves_the_rest_of_it_behind(capsys):
    told = extract(capsys, FUNCTIONS, "--input", "hidden", "--output", "y", "-o", "a.pb", "--json")
    result = json.loads(told.out)
    hidden, count = (each["name"] for each in result["inputs"])
    with ckptscope.open("a.pb") as model:
        found = ckptscope.Session(model).run(result["outputs"][0]["name"], {hidden: X, count: 0})
    np.testing.assert_array_equal(found, X * np.array([[1, 2], [3, 4]]) / 4)


def test_table_is_filled_with_no_vocabulary_file(capsys):
    told = extract(capsys, FUNCTIONS, "--signature", "look_up", "--output", "y", "-o", "a.pb")
    assert "init_all_tables" in told.err
    assert not any("File" in node.op for node in nodes_of("a.pb"))


def test_updated_variable_is_announced(capsys):
    told = extract(capsys, path_of("extraction/resource-updates"), "--output", "y", "-o", "a.pb")
    assert "does more than read 'total'," in told.err


@pytest.mark.parametrize(
    ("model", "args", "words"),
    [
        ("alexnet/model-330000", ["--output", "fc1/Rulu", "-o", "a.pb"], "Did you mean"),
        ("alexnet/model-330000", ["--output", "fc1/W", "-o", "a.onnx"], "Name it a.pb"),
        ("alexnet/model-330000", ["--output", "save/restore_all", "-o", "a.pb"], "no output"),
        ("extraction/resource-loops", ["--output", "while/matmul", "-o", "a.pb"], "inside a loop"),
        ("extraction/functions", ["--output", "while/cond", "-o", "a.pb"], "is inside the While"),
        (
            "extraction/resource-updates",
            ["--input", "total", "--output", "y", "-o", "a.pb"],
            "updates 'total'",
        ),
        ("extraction/resource-loops", ["--output", "y", "--type", "x=int32[2]", "-o", "a.pb"], "not int32"),
        ("safetensors", ["--output", "w", "-o", "a.pb"], "no graph"),
    ],
)
def test_what_cannot_be_cut_is_refused(model, args, words, capsys):
    assert words in extract(capsys, FIXTURES / model, *args, status=2).err
    assert not os.listdir()


def test_variable_with_no_value_is_an_error_unless_it_is_fed(tmp_path, capsys):
    (copy_of("extraction/resource-loops", tmp_path) / "model.index").unlink()
    args = ["extraction/resource-loops/model.meta", "--output", "right", "-o", "a.pb"]
    assert "no stored values for 'w'" in extract(capsys, *args, status=2).err
    extract(capsys, *args, "--input", "w")
    with ckptscope.open("a.pb") as model:
        np.testing.assert_array_equal(ckptscope.Session(model).run("right", {"x": X, "w": X}), X[:, 1:] * X)


def test_input_is_never_replaced(tmp_path, capsys):
    path = copy_of("onnx-extract", tmp_path) / "whole_model.onnx"
    assert "is an input" in extract(capsys, path, "--output", "28", "-o", path, "--force", status=2).err


BRANCHES = """g (float[2, 2] x, bool c, bool d) => (float[2, 2] y) {
    [outer] y = If(c) <
        then_branch = t () => (float[2, 2] r) {
            n = Neg(x)
            [inner] r = If(d) <
                then_branch = tt () => (float[2, 2] p) { a = Abs(n)  p = Add(a, n) },
                else_branch = te () => (float[2, 2] q) { q = Mul(n, n) }>
        },
        else_branch = e () => (float[2, 2] s) { s = Relu(x) }>
}"""


@pytest.mark.parametrize(("output", "truth"), [("n", -X), ("a", abs(X)), ("q", X * X), ("s", X.clip(0))])
def test_a_cut_inside_a_branch(capsys, output, truth):
    told = extract(capsys, onnx_model(BRANCHES), "--output", output, "-o", "a.onnx")
    np.testing.assert_array_equal(run_onnx("a.onnx", x=X), [truth])
    assert "always takes the" in told.err


def test_a_cut_has_both_ends_in_a_branch_but_not_in_two(capsys):
    extract(capsys, onnx_model(BRANCHES), "--input", "n", "--output", "p", "-o", "a.onnx")
    np.testing.assert_array_equal(run_onnx("a.onnx", n=X), [abs(X) + X])
    told = extract(capsys, "in.onnx", "--output", "n", "--output", "s", "-o", "b.onnx", status=2)
    assert "different branches" in told.err
