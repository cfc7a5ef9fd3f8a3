"""Exporting quantized models, and folders of shards."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import UsageError
from tests.support import FIXTURES, copy_of, expected, path_of

FP8, PLAIN = path_of("weights/fp8-block-partial"), FIXTURES / "weights/lora-dora/base"
WEIGHT = "model.layers.0.mlp.down_proj.weight"


def files_in(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_shards_keep_to_their_size_and_the_index_finds_each_tensor(tmp_path):
    ckptscope.export(PLAIN, tmp_path / "out", shard_size="6KB")
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    shards = {file: load_file(tmp_path / "out" / file) for file in index["weight_map"].values()}
    assert len(shards) > 2 and all(sum(v.nbytes for v in each.values()) <= 6000 for each in shards.values())
    for name, want in load_file(PLAIN / "model.safetensors").items():
        assert np.array_equal(shards[index["weight_map"][name]][name], want)


@pytest.mark.parametrize("case", ["awq", "mlx-mixed-bits", "torchao-int8-safetensors"])
def test_a_dequantized_folder_is_a_plain_model(case, tmp_path):
    ckptscope.export(
        path_of(f"weights/{case}"), tmp_path / "out", dequantize=True, dtype="bfloat16", shard_size="1GB"
    )
    out = ckptscope.open(tmp_path / "out")
    assert sorted(out.tensors) == expected(f"weights/{case}")["truth"]["names"]
    assert "quant" not in str(out.metadata) and out.metadata.get("dtype", "bfloat16") == "bfloat16"


@pytest.mark.parametrize("output", [["-o", "out.safetensors"], ["-o", "out", "--shard-size", "9KB"]])
def test_a_cast_leaves_codes_and_scales_as_they_are_and_says_so(output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", FP8, "--dtype", "bfloat16", *output]) == 0
    assert "are not cast; --dequantize" in " ".join(capsys.readouterr().err.split())
    assert np.array_equal(*(ckptscope.open(each).weights[WEIGHT].numpy() for each in (FP8, output[1])))


def test_codes_without_their_scales_get_a_warning(tmp_path, capsys):
    main(["export", FP8, "--exclude", "*_scale_inv", "-o", str(tmp_path / "out.safetensors")])
    assert "without their scales" in " ".join(capsys.readouterr().err.split())


def test_a_name_that_only_a_weight_has_gives_real_values(tmp_path):
    ckptscope.export(path_of("weights/awq"), tmp_path / "out.npz", match=WEIGHT)
    want = np.load(FIXTURES / "weights/awq/real.npz")[expected("weights/awq")["weights"]["values"][WEIGHT]]
    assert [*np.load(tmp_path / "out.npz")] == [WEIGHT]
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")[WEIGHT], want, 2e-3, 1e-4)


def test_a_forced_export_replaces_the_earlier_save_and_nothing_else(tmp_path):
    ckptscope.export(PLAIN, tmp_path, shard_size="6KB")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        ckptscope.export(PLAIN, tmp_path, shard_size="1GB")
    written = ckptscope.export(PLAIN, tmp_path, shard_size="1GB", force=True)["files"]
    assert set(os.listdir(tmp_path)) == {"notes.txt", *map(os.path.basename, written)}


def test_the_models_own_folder_is_never_written(tmp_path):
    folder = copy_of("weights/lora-dora", tmp_path) / "base"
    before = files_in(folder)
    with pytest.raises(UsageError, match="is an input"):
        ckptscope.export(folder, folder, shard_size="6KB", force=True)
    assert files_in(folder) == before


def test_a_failed_export_leaves_no_folder(tmp_path):
    model = ckptscope.open(PLAIN).with_tensor("model.norm.weight", np.full(16, 1e9))
    with pytest.raises(UsageError, match="overflows"):
        ckptscope.export(model, tmp_path / "out", shard_size="1KB", dtype="float16")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("size", ["", "five", "0GB", "5GBs"])
def test_a_size_that_is_none_is_refused(size, tmp_path):
    with pytest.raises(UsageError, match="5GB"):
        ckptscope.export(PLAIN, tmp_path / "out", shard_size=size)
