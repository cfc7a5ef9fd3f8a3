"""A quantized model with a part missing, a config that does not fit, or a scheme that is unknown."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.errors import CkptscopeError, UnsupportedError
from tests.support import copy_of, edit_json

LAYER = "model.layers.0.mlp.down_proj"
WEIGHT = f"{LAYER}.weight"


def folder_of(case, tmp_path, without=None, **settings):
    folder = copy_of(f"weights/{case}", tmp_path) / "model"
    edit_json(folder / "config.json", lambda config: config["quantization_config"].update(settings))
    if without:
        with ckptscope.open(folder) as model:
            kept = {name: each.numpy() for name, each in model.tensors.items() if name != LAYER + without}
            metadata = {key: text for key, text in model.metadata.items() if key.endswith(".weight")}
        save_file(kept, folder / "model.safetensors", metadata or None)
    return folder


def assert_only_the_weight_is_lost(folder, *said):
    model, report = ckptscope.open(folder), ckptscope.check(folder)
    assert report["verdict"] == "fail"
    assert [each["tensor"] for each in report["findings"] if each["kind"] == "lost"] == [WEIGHT]
    (problem,) = model.problems
    assert all(each in problem.message for each in (str(folder), WEIGHT, *said))
    with pytest.raises(CkptscopeError):
        model.weights[WEIGHT].numpy()
    assert model.weights["model.layers.0.mlp.up_proj.weight"].numpy().any()


@pytest.mark.parametrize(
    ("case", "part"),
    [
        ("awq", ".scales"),
        ("gptq-4bit-act-order", ".qzeros"),
        ("gptq-4bit-act-order", ".g_idx"),
        ("bnb-int8", ".SCB"),
        ("bnb-nf4-double-quantized", ".weight.nested_absmax"),
        ("compressed-w4a16-asymmetric", ".weight_zero_point"),
        ("compressed-nvfp4", ".weight_global_scale"),
        ("fp8-block-partial", ".weight_scale_inv"),
        ("mlx-mixed-bits", ".biases"),
        ("torchao-int8-safetensors", "._weight_scale"),
    ],
)
def test_a_missing_part_costs_one_weight_and_is_named(case, part, tmp_path):
    assert_only_the_weight_is_lost(folder_of(case, tmp_path, without=part), part)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("awq", {"group_size": 64}),
        ("gptq-4bit-act-order", {"bits": 8}),
        ("gptq-4bit-act-order", {"bits": "four"}),
        ("fp8-block-partial", {"weight_block_size": [128, 128]}),
    ],
)
def test_a_config_that_contradicts_the_shapes_is_a_fault(case, settings, tmp_path):
    folder = folder_of(case, tmp_path, **settings)
    assert any(WEIGHT in each.message for each in ckptscope.open(folder).problems)
    assert ckptscope.check(folder)["verdict"] == "fail"


@pytest.mark.parametrize("case", ["awq", "gptq-4bit-act-order", "fp8-block-partial", "mlx-mixed-bits"])
def test_a_missing_config_is_named_and_the_rest_is_served(case, tmp_path):
    folder = folder_of(case, tmp_path)
    (folder / "config.json").unlink()
    model = ckptscope.open(folder)
    assert any("config.json" in each.message and WEIGHT in each.tensors for each in model.problems)
    assert model.weights["model.norm.weight"].numpy().any()


def test_autogptqs_own_file_serves_as_the_config(tmp_path):
    folder = folder_of("gptq-4bit-act-order", tmp_path)
    want = ckptscope.open(folder).weights[WEIGHT].numpy()
    (folder / "config.json").unlink()
    (folder / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}), "utf-8-sig")
    file = (folder / "model.safetensors").rename(folder / "tiny-4bit-32g.safetensors")
    assert np.array_equal(ckptscope.open(file).weights[WEIGHT].numpy(), want)


def test_gptq_v2_has_no_offset_in_its_zero_points(tmp_path):
    first = ckptscope.open(folder_of("gptq-4bit-act-order", tmp_path / "1"))
    second = ckptscope.open(folder_of("gptq-4bit-act-order", tmp_path / "2", checkpoint_format="gptq_v2"))
    steps = first.tensors[f"{LAYER}.scales"].numpy()[first.tensors[f"{LAYER}.g_idx"].numpy()].T
    np.testing.assert_allclose(second.weights[WEIGHT].numpy() - first.weights[WEIGHT].numpy(), steps, 1e-5)


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"quant_method": "quip"}, "quip"), ({"version": "gemv"}, "gemv"), ({"quant_method": "fp8"}, "fp8")],
)
def test_an_unknown_scheme_is_named_and_never_read_as_numbers(settings, named, tmp_path):
    folder = folder_of("awq", tmp_path, **settings)
    with pytest.raises(UnsupportedError, match=named):
        ckptscope.open(folder).weights[WEIGHT].numpy()
    for report in (ckptscope.check(folder), ckptscope.diff(folder, folder)):
        assert report["verdict"] == "unknown"
        assert WEIGHT in [each["name"] for each in report["not_checked"]]


def test_codes_with_a_scale_and_no_config_are_not_checked(tmp_path):
    codes = {"fc.W_q": np.ones((4, 8), "u1"), "fc.scale": np.ones((1, 8), "f2"), "fc.bias": np.ones(4, "f2")}
    save_file(codes, tmp_path / "hqq.safetensors")
    assert [each["name"] for each in ckptscope.check(tmp_path)["not_checked"]] == ["fc.weight"]


def test_plain_integers_and_a_plain_cast_stay_as_they_are(tmp_path):
    table, cast = np.ones((4, 8), "i1"), np.ones((4, 8), ml_dtypes.float8_e4m3fn)
    save_file({"lookup.table": table, "fc.weight": cast}, tmp_path / "m.safetensors")
    assert not ckptscope.open(tmp_path).quantized


def test_a_nan_in_a_scale_is_found_in_its_weight(tmp_path):
    model = ckptscope.open(folder_of("awq", tmp_path))
    scales = model.tensors[f"{LAYER}.scales"].numpy()
    scales[1, 2] = np.nan
    (finding,) = ckptscope.check(model.with_tensor(f"{LAYER}.scales", scales))["findings"]
    assert (finding["tensor"], finding["count"], finding["first"]) == (WEIGHT, 32, [2, 32])
