import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptscope.cli.main import main
from tests.support import FIXTURES, expected, path_of

PAIR = FIXTURES / "converted-pair"


@pytest.fixture
def diff(capsys):
    def invoke(*args, status):
        got = main(["diff", *map(str, args)])
        out, err = capsys.readouterr()
        assert got == status, err
        return json.loads(out) if "--json" in args else out + err

    return invoke


def test_what_never_trained_is_identical(diff):
    steps = [FIXTURES / "frozen-layer-run" / f"model.ckpt-{step}" for step in (0, 100)]
    said = diff(*steps, status=1)
    assert said.startswith("The models differ: 13 of 15 tensors changed")
    assert "identical, 2 tensors" in next(line for line in said.splitlines() if line.startswith("fc2/"))
    assert diff(*steps, "--match", "fc2", status=0).startswith(
        "The weights match: all 2 tensors are identical."
    )


def test_nan_leads_the_conclusion(diff):
    steps = [FIXTURES / "diverged-run" / f"model.ckpt-{step}" for step in (0, 400)]
    assert diff(*steps, "--atol", 1e9, status=1).startswith("The models differ: 8 tensors became NaN or Inf.")


def test_json_has_the_figures(diff, tmp_path):
    files = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file({"w": np.array([3.0, 4.0]), "gone": np.zeros(1)}, files[0])
    save_file({"w": np.array([4.0, 3.0])}, files[1])
    result = diff(*files, "--json", status=1)
    (pair,) = result["pairs"]
    assert (result["equal"], result["only_a"], result["only_b"]) == (False, ["gone"], [])
    assert (pair["a"], pair["b"], pair["equal"], pair["permutation"]) == ("w", "w", False, [0])
    assert [pair["max_abs"], pair["rel_l2"], pair["cosine"]] == pytest.approx([1, 2**0.5 / 5, 0.96])
    assert "within tolerance" in diff(*files, "--match", "w", "--atol", 1, status=0)


def test_names_that_fail_point_to_pair_auto(diff):
    assert "--pair auto" in diff(PAIR, PAIR / "good.onnx", status=1)
    assert "optimizer state (12)" in diff(PAIR, PAIR / "good.onnx", "--pair", "auto", status=0)
    said = diff(PAIR, PAIR / "bad-weight.onnx", "--pair", "auto", status=1)
    assert "matches transposed, but fc2/MatMul expects it untransposed" in said


def test_a_changed_attribute_is_a_difference(diff):
    files = PAIR / "good.onnx", PAIR / "bad-padding.onnx"
    assert diff(*files, status=1).startswith("The models differ: the node conv2/BiasAdd has changed pads")
    (change,) = diff(*files, "--json", status=1)["graph"]["changed"]
    assert change["attributes"] == {"pads": [[0, 0, 1, 1], [1, 1, 0, 0]]}


def test_run_shows_both_nodes_and_the_frameworks_error(diff, tmp_path):
    fault = expected("converted-pair")["truth"]["bad"]["bad-padding.onnx"]
    with np.load(PAIR / "runs.npz") as stored:
        np.save(tmp_path / "x.npy", stored["in0"])
    args = PAIR, PAIR / "bad-padding.onnx", "--run", "--feed", f"images={tmp_path / 'x.npy'}"
    said, result = diff(*args, status=1), diff(*args, "--json", status=1)
    assert said.startswith("The models first differ at conv2/BiasAdd:0")
    assert '"SAME"' in said
    assert "[1, 1, 0, 0]" in said
    assert result["first_divergence"]["b"] == fault["tensor"]
    assert result["pairs"][0]["max_abs"] == pytest.approx(fault["max_abs_output_error"], rel=1e-4)


def test_run_with_no_feeds_makes_them_up(diff):
    assert diff(PAIR, PAIR / "good.onnx", "--run", "--json", status=0)["first_divergence"] is None
    assert "[3, 16, 16, 3]" in diff(PAIR, PAIR / "good.onnx", "--run", "--dim", "batch=3", status=0)


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([PAIR, PAIR, "--random-inputs"], "Add --run"),
        ([PAIR, PAIR, "--match", "nothing"], "no tensor of either model matches"),
        ([PAIR, PAIR, "--rtol", "inf"], "finite"),
        ([PAIR, PAIR, "--run", "--feed", "image=1"], "Did you mean 'images"),
        ([PAIR, PAIR, "--run", "--fetch", "nothing"], "neither model has"),
        ([PAIR, path_of("safetensors"), "--run"], "no graph"),
        ([PAIR, path_of("onnx-lstm"), "--run"], "no input of one model fits"),
        ([path_of("cut-shard"), path_of("cut-shard")], "The comparison is incomplete"),
    ],
)
def test_what_cannot_be_done_is_an_error(diff, args, says):
    assert says in diff(*args, status=2)
