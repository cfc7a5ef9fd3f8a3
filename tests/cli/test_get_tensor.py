import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ckptscope.cli.main import main
from tests.support import FIXTURES, copy_of, expected, path_of, sha256

ALEXNET = path_of("alexnet")


def get(capsys, *args, status=0):
    assert main(["get-tensor", *map(str, args)]) == status
    return capsys.readouterr()


@pytest.fixture
def weights(capsys):
    values = np.array(json.loads(get(capsys, ALEXNET, "fc1/W:0", "--json").out)["values"], "f4")
    assert sha256(values) == expected("alexnet")["tensors"]["fc1/W"]["sha256"]
    return values


def test_values_and_slices_print_as_in_numpy(weights, capsys):
    assert str(weights[0, :5]) in get(capsys, ALEXNET, "fc1/W[0, :5]").out
    assert "..." in get(capsys, ALEXNET, "fc1/W").out
    assert "..." not in get(capsys, ALEXNET, "fc1/W", "--all").out


def test_statistics_are_numpys(weights, capsys):
    found = json.loads(get(capsys, ALEXNET, "fc1/W[1:]", "--stats", "--json").out)["stats"]
    part = weights[1:].astype("f8")
    want = [part.size, part.min(), part.max(), part.mean(), part.std(), np.linalg.norm(part)]
    assert [found[key] for key in ("count", "min", "max", "mean", "std", "l2")] == pytest.approx(
        want, rel=1e-12
    )
    assert found["quantiles"]["0.5"] == pytest.approx(np.median(part))
    assert found["histogram"]["counts"] == np.histogram(part, 20)[0].tolist()


@pytest.mark.parametrize("case", ["dtypes", "onnx-dtypes", "safetensors"])
def test_every_type_can_be_shown_and_saved(case, capsys, tmp_path):
    for name, want in expected(case)["tensors"].items():
        result = json.loads(get(capsys, path_of(case), name, "--stats", "--all", "--json").out)
        assert (result["dtype"], result["stats"]["count"]) == (want["dtype"], np.prod(want["shape"]))
        assert (
            name
            in get(capsys, path_of(case), name, "--stats", "--all", "-o", tmp_path / "w.csv", "--force").out
        )


def test_one_word_is_a_name_in_this_folders_model(capsys, monkeypatch):
    monkeypatch.delenv("CKPTSCOPE_MODEL", raising=False)
    monkeypatch.chdir(FIXTURES / "alexnet")
    assert get(capsys, "fc1/W", "--stats").out.startswith("fc1/W  float32  [64, 48]")
    assert "Did you mean 'fc1/W'" in get(capsys, "fc1/w", status=2).err


def test_a_model_alone_is_answered_with_some_names(capsys):
    said = get(capsys, ALEXNET, status=2).err
    assert "name is needed" in said and "conv1/W" in said


def test_saving_replaces_nothing_without_force(weights, capsys, tmp_path):
    get(capsys, ALEXNET, "fc1/W", "-o", path := tmp_path / "w.npy")
    assert "--force" in get(capsys, ALEXNET, "fc1/b", "-o", path, status=2).err
    np.testing.assert_array_equal(np.load(path), weights, strict=True)


def test_the_model_itself_is_never_replaced(capsys, tmp_path):
    save_file({"w": np.ones(2)}, path := tmp_path / "w.npy")
    assert "is an input" in get(capsys, path, "w", "-o", path, "--force", status=2).err
    assert list(load_file(path)) == ["w"]


def test_a_million_values_of_json_must_be_asked_for(capsys, tmp_path):
    save_file({"w": np.zeros(1_000_001, "u1")}, path := tmp_path / "m.safetensors")
    assert "--all" in get(capsys, path, "w", "--json", status=2).err


@pytest.mark.parametrize("options", [[], ["--stats"], ["--all"], ["--json"], ["-o", "w.npy"]])
def test_values_that_fail_their_checksum_are_neither_shown_nor_saved(options, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := copy_of("alexnet", tmp_path))
    (data,) = folder.glob("*.data-*")
    data.write_bytes(bytes(byte ^ 1 for byte in data.read_bytes()))
    out, err = get(capsys, "model-330000", "fc1/W", *options, status=2)
    assert list(json.loads(out)) == ["error"] if "--json" in options else not out
    assert "checksum" in err and not (folder / "w.npy").exists()


def test_a_part_of_a_large_tensor_is_noted_as_unverified(capsys, monkeypatch):
    monkeypatch.setattr("ckptscope.model.tensor.VERIFIED_SLICE_NBYTES", 0)
    for name in ("fc1/W[0]", "fc1/W"):
        assert "unverified" in get(capsys, ALEXNET, name).err
    assert not get(capsys, ALEXNET, "fc1/W[:]", "--stats").err
