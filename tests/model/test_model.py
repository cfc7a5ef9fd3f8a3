"""Weights, names, and copies with other values."""

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import UsageError
from ckptscope.model import Model, Quantization, QuantizedWeight, Role, Tensor, TensorMap, Usage
from tests.support import FIXTURES, path_of

CODES = np.array([[1, 2], [3, 4]], np.int8)


def quantized(axis, scales=(0.5, 2.0), zero_points=(0, 1)):
    usage = {"w": Usage(Role.PARAMETER, quantization=Quantization(scales, zero_points, axis))}
    return Model("model.pt", "pytorch", TensorMap([Tensor.from_array("w", CODES)]), usage)


def test_weights_are_real_values_and_tensors_stay_as_stored():
    assert quantized(0).weights["w"].numpy().tolist() == [[0.5, 1], [4, 6]]
    assert quantized(1).weights["w"].numpy().tolist() == [[0.5, 2], [1.5, 6]]
    assert (quantized(0).weights["w"].dtype.name, quantized(0).tensors["w"].dtype.name) == ("float32", "int8")


def test_scales_are_rounded_as_pytorch_rounds_them():
    """The values are those of torch's dequantize()."""
    by_channel, by_tensor = quantized(0, (0.1, 0.03), (-8, -2)), quantized(None, (0.1,), (-8,))
    want = [[0.8999999761581421, 1.0], [0.15000000596046448, 0.18000000715255737]]
    assert by_channel.weights["w"].numpy().tolist() == want
    want = [[0.9000000357627869, 1.0], [1.100000023841858, 1.2000000476837158]]
    assert by_tensor.weights["w"].numpy().tolist() == want


def test_the_same_integers_along_another_axis_differ():
    found = ckptscope.diff(quantized(0), quantized(1))
    assert (found["verdict"], found["pairs"][0]["status"]) == ("fail", "rescaled")


def test_a_nan_scale_is_a_fault():
    assert [f["kind"] for f in ckptscope.check(quantized(0, (1.0, np.nan)))["findings"]] == ["nan"]


def test_ggufs_blocks_are_float32_weights():
    model = ckptscope.open(path_of("gguf"))
    readable = [name for name in model.quantized if model.tensors[name].dtype.kind == "float"]
    assert readable
    for name in readable:
        assert model.weights[name].dtype.name == "float32"
        np.testing.assert_array_equal(model.weights[name].numpy(), model.tensors[name].numpy())


def test_a_variable_is_found_by_its_own_name():
    model = ckptscope.open(FIXTURES / "saver-renamed/model.ckpt")
    key = next(variable.key for variable in model.variables if variable.node == "bias")
    assert key != "bias"
    assert model.tensors["bias"].name == model.tensors["bias:0"].name == model.weights["bias"].name == key


@pytest.mark.parametrize(
    "case", ["alexnet", "frozen-pb", "onnx-resnet-tiny", "savedmodel-tf2", "saver-renamed"]
)
def test_every_analysis_and_run_sees_new_values(case, tmp_path):
    model = ckptscope.open(path_of(case))
    old = max(
        (t for t in model.tensors.values() if model.role(t.name) is Role.PARAMETER), key=lambda t: t.size
    )
    changed = model.with_tensor(old.name, np.full(old.shape, np.nan))
    before, after = (
        {(f["kind"], f["tensor"]) for f in ckptscope.check(m)["findings"]} for m in (model, changed)
    )
    assert after - before == {("nan", old.name)}
    assert [pair["a"] for pair in ckptscope.diff(model, changed)["pairs"] if not pair["equal"]] == [old.name]
    assert np.isnan(ckptscope.Session(changed).run(model.graph_values[old.name][0])).all()
    ckptscope.export(changed, tmp_path / "w.npz", match=old.name)
    assert np.isnan(np.load(tmp_path / "w.npz")[old.name]).all()
    assert model.tensors[old.name] is old


def test_the_parts_of_a_variable_follow_their_whole():
    model = ckptscope.open(path_of("partitioned"))
    part = next(variable for variable in model.variables if variable.offsets and any(variable.offsets))
    values = np.arange(np.prod(part.full_shape), dtype=np.float32).reshape(part.full_shape)
    box = tuple(slice(at, at + size) for at, size in zip(part.offsets, part.shape, strict=True))
    session = ckptscope.Session(model.with_tensor(part.key, values))
    np.testing.assert_array_equal(session.run(part.name), values[box])


def test_tied_names_change_together():
    tensors = TensorMap(Tensor.from_array(name, CODES) for name in ("embedding", "head", "other"))
    model = Model("model.pt", "pytorch", tensors, {"head": Usage(Role.PARAMETER, tied_to="embedding")})
    changed = model.with_tensor("head", -CODES)
    assert {name: t.numpy()[0, 0] for name, t in changed.tensors.items()} == {
        "embedding": -1,
        "head": -1,
        "other": 1,
    }


def test_a_quantized_weight_takes_codes_or_real_values():
    assert quantized(0).with_tensor("w", [[2, 2], [2, 2]]).weights["w"].numpy().tolist() == [[1, 1], [2, 2]]
    assert (
        quantized(0).with_tensor("w", np.full((2, 2), 0.25)).weights["w"].numpy().tolist() == [[0.25] * 2] * 2
    )


def test_real_values_replace_a_schemes_tensors_but_for_those_that_are_shared():
    def decode(codes, scales):
        return codes.dequantized(scales, None, (2, 2))

    stored = {"a.codes": CODES, "b.codes": CODES, "scale": [0.5]}
    schemes = {name: QuantizedWeight("int8", 8, (f"{name}.codes", "scale"), decode) for name in "ab"}
    model = Model("m", "m", TensorMap(map(Tensor.from_array, stored, stored.values())), schemes=schemes)
    changed = model.with_tensor("a", [[7, 7], [7, 7]])
    assert {name: each.numpy()[0, 0] for name, each in changed.weights.items()} == {"a": 7, "b": 0.5}
    assert list(changed.with_tensor("b", np.ones((2, 2))).tensors) == ["a", "b"]


def test_a_problem_goes_once_all_that_it_cost_is_replaced():
    model = ckptscope.open(path_of("cut-shard")).with_tensor("c", np.ones((8, 8)))
    assert [problem.tensors for problem in model.problems] == [("d",)]
    assert ckptscope.check(model)["verdict"] == "fail"
    model = model.with_tensor("d", np.ones((8, 8)))
    assert ckptscope.check(model)["verdict"] == ckptscope.diff(model, model)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2], "has the shape"),
        (CODES.astype(int) * 100, "cannot hold"),
        ([[1], [2, 3]], "expected an array"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, message):
    with pytest.raises(UsageError, match=message):
        quantized(0).with_tensor("w", values)
