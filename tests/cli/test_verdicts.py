"""pass, fail and unknown: only what was read and understood passes."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptscope.cli.main import main
from tests.support import copy_of, path_of


@pytest.fixture
def judge(capsys):
    def run(*words):
        status = main(list(map(str, words)))
        text = " ".join(capsys.readouterr().out.split())
        assert main([*map(str, words), "--json"]) == status
        found = json.loads(capsys.readouterr().out)
        assert found["verdict"] == ["pass", "fail", "unknown"][status]
        assert found.get("ok", found.get("equal")) is (status == 0)
        return status, [each["name"] for each in found["not_checked"]], text

    return run


def with_unknown_type(path, value):
    entries = {"w": ("F32", 0, 4), "new": ("F5_E2M2", 4, 8)}
    header = json.dumps(
        {k: {"dtype": t, "shape": [1], "data_offsets": at} for k, (t, *at) in entries.items()}
    )
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + struct.pack("<f", value) + b"abcd")
    return path


def test_an_unknown_type_is_unknown_unless_there_is_a_fault(judge, tmp_path):
    sound, broken = (
        with_unknown_type(tmp_path / "a.safetensors", 1),
        with_unknown_type(tmp_path / "b.safetensors", np.nan),
    )
    status, names, text = judge("check", sound)
    assert (status, names) == (2, ["new"])
    assert "Could not tell" in text
    assert "No fault" not in text and "No value is NaN" not in text
    assert judge("check", broken)[:2] == (1, ["new"])
    assert judge("diff", sound, sound)[:2] == (2, ["new"])
    assert judge("diff", sound, broken)[:2] == (1, ["new"])


def test_a_missing_shard_is_neither_a_match_nor_a_difference(judge, tmp_path):
    folder = copy_of("safetensors-sharded", tmp_path)
    min(folder.glob("*-of-*.safetensors")).unlink()
    for other in (folder, path_of("safetensors-sharded")):
        status, names, text = judge("diff", other, folder)
        assert (status, bool(names)) == (2, True)
        assert "incomplete" in text


def test_outputs_that_are_nan_on_both_sides_show_nothing(judge, tmp_path):
    model = path_of("onnx-nan")
    np.savez(tmp_path / "x.npz", x=np.full((1, 6), np.nan, np.float32))
    status, names, text = judge("diff", model, model, "--run", "--feeds", tmp_path / "x.npz")
    assert (status, bool(names)) == (2, True)
    assert "Could not tell" in text


def test_a_lost_constant_inside_the_graph_is_not_checked(judge, tmp_path):
    folder = copy_of("onnx-external-data", tmp_path)
    (folder / "model.onnx.data").unlink()
    status, names, _ = judge("diff", path_of("onnx-external-data"), folder)
    assert (status, "projection" in names) == (2, True)


def test_what_was_read_in_full_passes(judge, tmp_path):
    save_file({"w": np.ones(3, np.float32)}, tmp_path / "a.safetensors")
    assert judge("check", tmp_path / "a.safetensors")[:2] == (0, [])
    assert judge("diff", path_of("tf2-object"), path_of("tf2-object"))[:2] == (0, [])


def test_a_command_that_cannot_do_its_job_prints_the_error_as_json(capsys):
    assert main(["check", "nowhere.onnx", "--json"]) == 2
    assert "nowhere.onnx" in json.loads(capsys.readouterr().out)["error"]["message"]
