import json

import numpy as np
import pytest

from ckptscope.cli.main import main
from tests.support import FIXTURES, expected, path_of


@pytest.fixture
def run(capsys):
    def invoke(case, *args, status=0):
        got = main(["run", path_of(case), *map(str, args)])
        out, err = capsys.readouterr()
        assert got == status, err
        return json.loads(out) if "--json" in args else out + err

    return invoke


def save_run(case, folder, number=0):
    """The feeds and the framework's results of one of a case's runs, as two files."""
    entry = expected(case)["runs"][number]
    with np.load(FIXTURES / case / entry["arrays"]) as stored:
        for part in ("feeds", "fetches"):
            np.savez(folder / part, **{name: stored[key] for name, key in entry[part].items()})
    return folder / "feeds.npz", folder / "fetches.npz"


def test_random_inputs_are_printed(run):
    said = run("alexnet", "--fetch", "fc1/Relu", "--random-inputs")
    assert "fc1/Relu  float32  [1, 48]" in said
    assert "random input input:0  float32  [1, 99, 99, 3]" in said


@pytest.mark.parametrize("case", ["alexnet", "onnx-control-flow", "savedmodel-tf2"])
def test_the_frameworks_results_are_as_expected(run, case, tmp_path):
    feeds, results = save_run(case, tmp_path)
    assert "Every output is as expected" in run(case, "--feeds", feeds, "--expect", results)


@pytest.mark.parametrize("option", ["--trace", "--first-nan"])
def test_top_is_shown_beside_other_reports_only_if_asked_for(run, option):
    assert run("alexnet", "--random-inputs", option, "--top", 2).count("  class ") == 2
    assert "  class " not in run("alexnet", "--random-inputs", option)


def test_one_wrong_value_is_a_finding_with_its_index(run, tmp_path):
    feeds, results = save_run("alexnet", tmp_path)
    logits = np.load(results)["logits:0"]
    logits[1, 2] += 0.01
    np.savez(results, logits=logits)
    (comparison,) = run("alexnet", "--feeds", feeds, "--expect", results, "--json", status=1)["expect"]
    assert (comparison["differing"], comparison["first"]) == (1, [1, 2])
    assert comparison["max_abs"] == pytest.approx(0.01, rel=1e-2)
    run("alexnet", "--feeds", feeds, "--expect", results, "--atol", 0.02)


def test_an_expected_file_that_names_no_fetch_is_an_error(run, tmp_path):
    np.savez(tmp_path / "e.npz", np.zeros(3))
    said = run("alexnet", "--random-inputs", "--fetch", "pool2", "--expect", tmp_path / "e.npz", status=2)
    assert "no expected array is named after a fetched tensor: 'arr_0'" in said


def test_saved_outputs_load_without_pickle_and_replace_nothing(run, tmp_path):
    feeds, results = save_run("alexnet", tmp_path)
    args = ("--feeds", feeds, "--fetch", "logits:0", "--fetch", "logits[0, :2]", "-o", tmp_path / "out.npz")
    run("alexnet", *args)
    saved, want = np.load(tmp_path / "out.npz"), np.load(results)["logits:0"]
    np.testing.assert_allclose(saved["logits:0"], want, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(saved["logits[0, :2]"], saved["logits:0"][0, :2])
    assert "--force" in run("alexnet", *args, status=2)
    assert "inputs are never replaced" in run("alexnet", "--feeds", feeds, "-o", feeds, "--force", status=2)


def test_first_nan_names_the_planted_nodes(run, tmp_path):
    truth = expected("onnx-nan")["truth"]
    clean, _ = save_run("onnx-nan", tmp_path, truth["clean_run"])
    got = run("onnx-nan", "--feeds", clean, "--first-nan", "--json")
    assert (got["first_inf"], got["first_nan"]) == (None, None)
    feeds, _ = save_run("onnx-nan", tmp_path, truth["run"])
    got = run("onnx-nan", "--feeds", feeds, "--first-nan", "--json", status=1)
    for key, planted in (("first_inf", truth["first_nonfinite"]), ("first_nan", truth["first_nan"])):
        assert (got[key]["node"], got[key]["tensor"]) == (planted["node"], planted["tensor"])
    assert "The first Inf is made by softmax/exp" in run(
        "onnx-nan", "--feeds", feeds, "--first-nan", status=1
    )


def test_a_trace_has_one_row_a_node_however_often_it_runs(run):
    args = ("--random-inputs", "--feed", "trips=3", "--fetch", "final", "--trace")
    trace = run("onnx-control-flow", *args, "--json")["trace"]
    assert len({row["node"] for row in trace}) == len(trace)
    assert max(row["calls"] for row in trace) == 3
    assert "3 runs" in run("onnx-control-flow", *args)


def test_training_shows_how_the_variables_moved(run):
    feeds = ("--feed", "Placeholder=[1, 2, 3, 4]", "--feed", "Placeholder_1=[0, -1., -2, -3]")
    got = run("linear-regression", *feeds, "--target", "GradientDescent", "--steps", 1000, "--json")
    moved = {each["name"]: [*each["before"], *each["after"]] for each in got["variables"]}
    assert moved == {
        "Variable": pytest.approx([0.3, -1], abs=1e-4),
        "Variable_1": pytest.approx([-0.3, 1], abs=1e-4),
    }
    assert "2 steps changed 2 variables" in run(
        "linear-regression", *feeds, "--target", "GradientDescent", "--steps", 2
    )


@pytest.mark.parametrize(
    ("text", "want"),
    [("2", 2), (" +.5 ", 0.5), ("\ufeff1E1\r\n", 10), ("-inf", "-Infinity"), ("[True]", [1])],
)
def test_feeds_are_read_as_people_type_them(run, text, want):
    got = run("linear-regression", "--feed", f"Placeholder={text}", "--fetch", "Placeholder", "--json")
    assert got["outputs"][0]["values"] == want


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["--fetch", "logits"], "'keep_prob:0' must be fed"),
        (
            ["--fetch", "pool2", "--feed", "input=[1, 2]"],
            "has the shape [2], but must be float32[?, 99, 99, 3]",
        ),
        (["--feed", "keep_prob=0,5"], "decimals with a point"),
        (["--feed", "keep_prob"], "NAME=VALUE"),
        (["--feed", "input=absent.npy"], "absent.npy: no such file"),
        (["--feeds", __file__], "is not an .npz file"),
        (["--fetch", "fc1/relu"], "Did you mean 'fc1/Relu:0'"),
        (["--signature", "serve"], "no signature named 'serve'"),
        (["--random-inputs", "--dim", "batch=-1"], "whole number"),
        (["--random-inputs", "-o", "out.npy"], "saved as .npz"),
        (["--device-memory", "lots"], "is not a size"),
    ],
)
def test_bad_input_is_named(run, args, says):
    assert says in run("alexnet", *args, status=2)


def test_a_checkpoint_with_no_graph_says_how_to_give_one(run):
    assert "--graph" in run("dtypes", "--fetch", "x", status=2)
