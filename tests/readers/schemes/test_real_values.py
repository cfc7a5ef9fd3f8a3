"""Quantized weights against the values that their own libraries give."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckptscope
from ckptscope.cli.main import main
from tests.support import FIXTURES, assert_true_values, expected, path_of, run_json

CASES = sorted(f"weights/{each.name}" for each in (FIXTURES / "weights").iterdir())
WITH_VALUES = [case for case in CASES if "weights" in expected(case)]


def true_values(case):
    entry = expected(case)["weights"]
    with np.load(FIXTURES / case / entry["arrays"]) as arrays:
        return {name: arrays[slot] for name, slot in entry["values"].items()}, entry


@pytest.mark.parametrize("case", WITH_VALUES)
def test_a_weight_has_its_librarys_values(case):
    weights, (values, entry) = ckptscope.open(path_of(case)).weights, true_values(case)
    for name, want in values.items():
        np.testing.assert_allclose(weights[name].numpy(), want, entry["rtol"], entry["atol"])


@pytest.mark.parametrize("case", WITH_VALUES)
def test_blocks_slices_and_pickled_copies_agree_with_the_whole(case):
    model = ckptscope.open(path_of(case))
    for name in true_values(case)[0]:
        weight = pickle.loads(pickle.dumps(model.weights[name]))
        whole = weight.numpy()
        assert np.array_equal(np.concatenate([each.copy() for each in weight.blocks(37)]), whole.reshape(-1))
        for index in (np.s_[1], np.s_[..., 1:40:3], np.s_[::-2]):
            assert np.array_equal(weight[index], whole[index])


@pytest.mark.parametrize("case", [case for case in CASES if "parameters" in expected(case)])
def test_real_parameters_are_counted_and_a_sound_model_passes(case, capsys):
    assert run_json(capsys, "inspect", path_of(case))["parameters"] == expected(case)["parameters"]
    carries_code = case.endswith("-fx")
    assert ckptscope.check(path_of(case))["verdict"] == ("unknown" if carries_code else "pass")


@pytest.mark.parametrize("case", [case for case in CASES if "tensors" in expected(case)])
def test_tensors_have_the_names_of_their_framework(case):
    model = ckptscope.open(path_of(case))
    assert set(model.tensors) == set(expected(case)["tensors"])
    assert_true_values(model, case)


@pytest.mark.parametrize(("case", "count"), [("torch-static-conv", 197), ("torch-dynamic-lstm", 288)])
def test_a_whole_quantized_module_is_its_state_dict(case, count, capsys):
    folder = FIXTURES / "weights" / case
    assert ckptscope.diff(folder / "whole.pt", folder / "state.pt")["equal"]
    assert run_json(capsys, "inspect", folder / "whole.pt")["parameters"] == count


def test_a_packed_layer_answers_to_its_plain_names():
    assert ckptscope.open(path_of("weights/torch-static-conv")).weights["4.weight"].shape == (5, 16)


def test_inspect_shows_the_scheme_and_lists_what_is_stored(capsys):
    path, name = path_of("weights/awq"), "model.layers.0.mlp.down_proj"
    listing = run_json(capsys, "inspect", path, "--match", f"{name}.qweight", "--stats")
    (weight,) = listing["weights"]
    assert (weight["name"], weight["shape"], weight["bits"]) == (f"{name}.weight", [64, 128], 4)
    assert weight["stored"] == [each["name"] for each in listing["tensors"]]
    want = true_values("weights/awq")[0][f"{name}.weight"]
    assert weight["stats"]["max"] == pytest.approx(want.max(), rel=2e-3)
    main(["inspect", path])
    assert f"{name}.weight AWQ [64, 128] 8.19K 4.62 KiB 4 bits, groups of 32" in " ".join(
        capsys.readouterr().out.split()
    )


def test_get_tensor_gives_codes_for_a_stored_name_unless_asked(capsys):
    path, name = path_of("weights/bnb-int8"), "model.layers.0.mlp.down_proj.weight"
    assert run_json(capsys, "get-tensor", path, name)["dtype"] == "int8"
    row = run_json(capsys, "get-tensor", path, f"{name}[3]", "--dequantize")["values"]
    np.testing.assert_allclose(row, true_values("weights/bnb-int8")[0][name][3], 0.01, 1e-4)


QUANTIZERS = FIXTURES / "onnx-quantizers"


@pytest.mark.parametrize("file", sorted({each.name for each in QUANTIZERS.iterdir()} - {"float.onnx"}))
def test_each_weight_that_onnxruntime_quantized_is_near_an_original(file):
    originals = [
        numpy_helper.to_array(each) for each in onnx.load(QUANTIZERS / "float.onnx").graph.initializer
    ]
    model = ckptscope.open(QUANTIZERS / file)
    assert model.schemes
    for name, weight in model.schemes.items():
        got = model.weights[name].numpy()
        alike = [
            each for one in originals for each in (one, np.atleast_2d(one).mT) if each.shape == got.shape
        ]
        error = min(np.linalg.norm(got - each) / np.linalg.norm(each) for each in alike)
        assert error < (0.15 if weight.bits <= 4 else 0.02), name


def test_a_numbered_onnx_weight_is_listed_in_the_scope_of_its_node(tmp_path, capsys):
    weight = numpy_helper.from_array(np.ones((2, 2), "f4"), "onnx::MatMul_7")
    node = helper.make_node("MatMul", ["x", weight.name], ["y"], "/encoder/encoder.0/query/MatMul")
    ends = ([helper.make_tensor_value_info(name, 1, [2, 2])] for name in "xy")
    onnx.save(helper.make_model(helper.make_graph([node], "g", *ends, [weight])), tmp_path / "m.onnx")
    listed = run_json(capsys, "inspect", tmp_path / "m.onnx", "--match", "encoder.0.query")["tensors"]
    assert [each["name"] for each in listed] == [weight.name]
