import json
import math
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptscope.cli.main import main
from tests.support import expected, path_of


def inspect(capsys, *args, status=0):
    assert main(["inspect", *map(str, args)]) == status
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in args else out


@pytest.fixture
def on_terminal(capsys, monkeypatch):
    def pretend():
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        for name, value in {"COLUMNS": "80", "LINES": "24", "NO_COLOR": "1"}.items():
            monkeypatch.setenv(name, value)

    return pretend


@pytest.mark.parametrize(
    "case", ["alexnet", "dtypes", "tf2-object", "onnx-dtypes", "safetensors", "frozen-pb"]
)
def test_every_stored_tensor_is_listed(case, capsys):
    want = {name: (each["dtype"], each["shape"]) for name, each in expected(case)["tensors"].items()}
    listed = inspect(capsys, path_of(case), "--json")["tensors"]
    assert {each["name"]: (each["dtype"], each["shape"]) for each in listed} == want
    text = inspect(capsys, path_of(case), "--stats")
    assert all(name in text for name in want)


def test_parameters_leave_optimizer_state_out(capsys):
    answers = expected("alexnet")
    trainable = answers["collections"]["trainable_variables"]
    count = sum(math.prod(answers["tensors"][name.removesuffix(":0")]["shape"]) for name in trainable)
    result = inspect(capsys, path_of("alexnet"), "--json")
    assert (result["parameters"], result["step"]) == (count, 330000)
    assert result["collections"]["trainable_variables"] == len(trainable)
    assert f"{count:,}" in inspect(capsys, path_of("alexnet"))


def test_match_depth_and_sort_narrow_the_list(capsys):
    listed = inspect(capsys, path_of("alexnet"), "--match", "fc?/W", "--sort", "size", "--json")["tensors"]
    assert [each["name"] for each in listed if each["role"] == "parameter"] == ["fc1/W", "fc2/W", "fc3/W"]
    text = inspect(capsys, path_of("alexnet"), "--depth", "1")
    assert "fc1/" in text and "fc1/W" not in text


def test_a_damaged_model_is_listed_and_only_reading_it_fails(capsys):
    text = inspect(capsys, path_of("cut-shard"))
    assert text.count("damaged") == 2 and "problem:" in text
    result = inspect(capsys, path_of("cut-shard"), "--stats", "--json", status=2)
    readable = [each["name"] for each in result["tensors"] if each["stats"]]
    assert readable == expected("cut-shard")["broken"]["readable"] and result["problems"][0]["message"]


@pytest.mark.parametrize(
    "pattern", ["layers.{0}.attention.{1}", "flat_{0}_{1}", "{0}/" + "long_name/" * 15 + "{1}"]
)
def test_a_long_list_folds_to_the_screen_but_not_in_a_pipe(pattern, capsys, on_terminal, tmp_path):
    names = [pattern.format(layer, part) for layer in range(300) for part in "qk"]
    save_file({name: np.zeros(1) for name in names}, path := tmp_path / "m.safetensors")
    assert set(names) <= set(inspect(capsys, path).split())
    on_terminal()
    lines = inspect(capsys, path).splitlines()[1:]
    assert sum(len(line) // 81 + 1 for line in lines) < 24 and "--all" in lines[-1]
    assert len(inspect(capsys, path, "--all").splitlines()) > 600


@pytest.mark.parametrize("case", ["bert-tiny", "savedmodel-keras3", "onnx-resnet-tiny"])
def test_a_report_fits_80_columns(case, capsys, on_terminal):
    on_terminal()
    assert max(map(len, inspect(capsys, path_of(case)).splitlines()[1:])) <= 80


def test_names_and_metadata_are_printed_as_text(capsys, tmp_path):
    save_file({"[red]a[/b]\x1b[2J": np.zeros(1)}, path := tmp_path / "m.safetensors", {"k": "\x1b]0;x\x07"})
    text = inspect(capsys, path)
    assert r"[red]a[/b]\x1b[2J" in text and "\x1b" not in text
