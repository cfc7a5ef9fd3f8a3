"""One state dict that four ranks saved in each of PyTorch's ways."""

import pickle
import shutil
import zipfile

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import CkptscopeError, NotFoundError
from tests.servers import serving
from tests.support import FIXTURES, copy_of, path_of

RANKS = FIXTURES / "ranks"
WHOLE = dict(np.load(RANKS / "whole.npz"))
A_FILE = {
    "distcp": "__1_0.distcp",
    "distcp-safetensors": "__1_0.distcp",
    "uncoordinated": "__1_0.distcp",
    "safetensors": "shard-00002-model-00001-of-00001.safetensors",
    "dtensors": "model_rank_1.pt",
}


def assert_whole(path):
    model = ckptscope.open(path)
    assert not model.problems
    for name, want in WHOLE.items():
        assert np.array_equal(model.tensors[name].numpy(), want)
        assert np.array_equal(pickle.loads(pickle.dumps(model.tensors[name]))[-1], want[-1])


@pytest.mark.parametrize("way", A_FILE)
def test_the_folder_any_rank_and_an_archive_open_the_whole(way, tmp_path):
    for path in (
        RANKS / way,
        RANKS / way / A_FILE[way],
        shutil.make_archive(tmp_path / "a", "zip", RANKS, way),
    ):
        assert_whole(path)


@pytest.mark.parametrize("way", ["distcp", "dtensors"])
@pytest.mark.parametrize("lists", [True, False])
def test_a_rank_on_a_server_opens_the_whole(way, lists):
    with serving(RANKS, lists=lists) as server:
        assert_whole(f"{server.url}/{way}/{A_FILE[way]}")


@pytest.mark.parametrize("way", ["distcp", "dtensors"])
def test_the_step_and_the_owners_of_slots_are_known(way):
    model = ckptscope.open(RANKS / way)
    assert (model.step, model.usage["optim.state.grid.exp_avg"].owner) == (7, "model.grid")


@pytest.mark.parametrize("way", A_FILE)
def test_a_missing_rank_is_a_fault_and_no_wrong_value_is_served(way, tmp_path):
    folder = copy_of("ranks", tmp_path) / way
    (folder / A_FILE[way]).unlink()
    model = ckptscope.open(folder)
    assert any("model.grid" in each.tensors for each in model.problems)
    assert ckptscope.check(model)["verdict"] == "fail"
    with pytest.raises(CkptscopeError):
        model.tensors["model.grid"].numpy()
    served = [name for name in WHOLE if name in model.tensors and not model.tensors[name].storage.fault]
    assert served and all(np.array_equal(model.tensors[name].numpy(), WHOLE[name]) for name in served)


def test_a_cut_file_and_a_flipped_bit_are_found(tmp_path):
    folder = copy_of("ranks", tmp_path) / "distcp"
    first, second = folder / "__0_0.distcp", folder / "__1_0.distcp"
    value = WHOLE["model.grid"][0, 0].tobytes()
    first.write_bytes(first.read_bytes().replace(value, value[::-1]))
    second.write_bytes(second.read_bytes()[:-100])
    findings = ckptscope.check(folder)["findings"]
    assert ("checksum", "model.grid") in [(each["kind"], each["tensor"]) for each in findings]
    assert any("__1_0.distcp: is cut short" in each["message"] for each in findings)


def test_a_ranks_copy_that_differs_is_checked_too(tmp_path):
    file = copy_of("ranks", tmp_path) / "dtensors/model_rank_2.pt"
    with zipfile.ZipFile(file) as saved:
        members = {name: saved.read(name) for name in saved.namelist()}
    with zipfile.ZipFile(file, "w") as changed:
        for name, data in members.items():
            changed.writestr(
                name, data.replace(WHOLE["model.plain"][0, 0].tobytes(), np.float32("nan").tobytes())
            )
    findings = ckptscope.check(file.parent)["findings"]
    assert [each["tensor"] for each in findings if each["kind"] == "nan"] == ["model.plain@rank2"]


def test_lost_metadata_is_named_and_no_other_file_passes_for_the_model(tmp_path):
    folder = copy_of("ranks", tmp_path) / "distcp"
    (folder / ".metadata").unlink()
    shutil.copy(path_of("torch-state-dict"), folder / "common.pt")
    with pytest.raises(NotFoundError, match=r"\.metadata is missing"):
        ckptscope.open(folder)


def test_a_renamed_rank_is_not_taken_for_the_model(tmp_path):
    shutil.copy(RANKS / "safetensors" / A_FILE["safetensors"], tmp_path / "download")
    with pytest.raises(NotFoundError, match="one rank's part"):
        ckptscope.open(tmp_path / "download")


def test_a_trainers_state_is_not_taken_for_its_distributed_model(tmp_path):
    for name in ("pytorch_model_fsdp_0", "optimizer_0"):
        shutil.copytree(RANKS / "distcp", tmp_path / name)
    for name in ("scheduler.bin", "random_states_0.pkl"):
        shutil.copy(path_of("torch-state-dict"), tmp_path / name)
    assert ckptscope.open(tmp_path).path == str(tmp_path / "pytorch_model_fsdp_0")
