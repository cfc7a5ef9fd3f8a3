"""A container that is one model is refused by its format's name, and no piece of it passes for the model."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import UnsupportedError
from ckptscope.readers import AmbiguousModelError
from ckptscope.readers.locating.locate import locate
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, path_of

CONTAINERS = FIXTURES / "containers"
STATE_DICT = path_of("torch-state-dict")
DISTRIBUTED, EXPORT, PACKAGE, ORT, ORBAX = "distributed check", r"\.pt2\)", "torch.package", "ORT", "Orbax"
RANK_0, RANK_1 = (f"shard-0000{rank}-model-00001-of-00001.safetensors" for rank in (1, 2))
PIECES = {
    "distcp": (DISTRIBUTED, ["", "/", "/__0_0.distcp", "/.metadata"]),
    "ranks": (DISTRIBUTED, ["", f"/{RANK_0}", f"/{RANK_1}"]),
    "bundle.pt": (PACKAGE, ["", "/bundle/model/model.pkl", "/bundle/.data/0.storage"]),
    "model.ort": (ORT, [""]),
    "run": (ORBAX, ["", "/50", "/50/default", "/50/default/_METADATA", "/50/default/params.w/0.0"]),
}


def save_second_rank(file):
    offsets = json.dumps({"weight": {"saved_offsets": [2, 0]}})
    save_file({"weight": np.ones((2, 3), "f4")}, file, {"DCP_SHARDING_INFO": offsets})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = shutil.copytree(CONTAINERS, tmp_path_factory.mktemp("all") / "containers")
    save_second_rank(root / "ranks" / RANK_1)
    for step in (50, 100):  # A CheckpointManager's folder.
        for name in ("_CHECKPOINT_METADATA", "default/_METADATA", "default/params.w/0.0"):
            file = root / f"run/{step}/{name}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("{}")
    return root


def assert_refused(path, format):
    with pytest.raises(UnsupportedError, match=f"is an? .*{format}.*cannot read yet"):
        ckptscope.open(path)


@pytest.mark.parametrize(
    ("path", "format"), [(name + piece, said) for name, (said, pieces) in PIECES.items() for piece in pieces]
)
def test_a_container_and_each_of_its_pieces_is_refused_by_name(root, path, format):
    assert_refused(f"{root}/{path}", format)


@pytest.mark.parametrize("name", PIECES)
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_a_search_from_above_stops_at_the_container(root, tmp_path, name, archive):
    inner = tmp_path / "top" / "saves"
    inner.mkdir(parents=True)
    (shutil.copytree if (root / name).is_dir() else shutil.copy)(root / name, inner / name)
    np.save(tmp_path / "top" / "input.npy", np.ones(2))
    top = shutil.make_archive(tmp_path / "top", archive, tmp_path / "top") if archive else tmp_path / "top"
    assert_refused(top, PIECES[name][0])


@pytest.mark.parametrize("name", ["bundle.pt", "model.ort", f"ranks/{RANK_1}"])
def test_the_content_tells_a_renamed_file(root, tmp_path, name):
    shutil.copy(root / name, tmp_path / "download")
    for path in (tmp_path, tmp_path / "download"):
        assert_refused(path, PIECES[name.partition("/")[0]][0])


@pytest.mark.parametrize("name", ["distcp", "ranks"])
def test_check_and_diff_cannot_tell_and_say_why(root, capsys, name):
    for command in (["check", str(root / name)], ["diff", str(root / name), str(root / name)]):
        assert main(command) == 2
        assert "which ckptscope cannot read yet" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize(
    "path",
    [
        "distcp/__0_0.distcp",
        f"ranks/{RANK_0}",
    ],
)
def test_a_piece_on_a_server_is_refused(root, path, lists):
    with serving(root, lists=lists) as server:
        assert_refused(f"{server.url}/{path}", PIECES[path.partition("/")[0]][0])


def test_a_server_is_not_asked_about_the_folders_above_a_model(tmp_path):
    (tmp_path / "data/weights").mkdir(parents=True)
    shutil.copy(STATE_DICT, tmp_path / "data/weights/best.pkl")
    with serving(tmp_path) as server:
        assert ckptscope.open(f"{server.url}/data/weights/best.pkl").format == "pytorch"
        assert set(server.requests) == {"/data/weights/best.pkl"}


def test_a_claim_has_the_files_of_all_ranks(root):
    claim = locate(root / "ranks" / RANK_1)
    assert (claim.path, [file.name for file in claim.files]) == (str(root / "ranks"), [RANK_0, RANK_1])


def test_ranks_without_their_hidden_metadata_are_still_one_checkpoint(tmp_path):
    for rank in (8, 9):
        shutil.copy(CONTAINERS / "distcp/__0_0.distcp", tmp_path / f"__{rank}_0.distcp")
    shutil.copy(STATE_DICT, tmp_path / "common.pt")
    assert_refused(tmp_path, DISTRIBUTED)


def test_a_trainers_state_is_not_taken_for_its_distributed_model(tmp_path):
    for name in ("pytorch_model_fsdp_0", "optimizer_0"):
        shutil.copytree(CONTAINERS / "distcp", tmp_path / name)
    for name in ("scheduler.bin", "random_states_0.pkl"):
        shutil.copy(STATE_DICT, tmp_path / name)
    assert_refused(tmp_path, DISTRIBUTED)


def test_a_timeline_does_not_call_a_refused_save_damaged(root):
    with pytest.raises(ckptscope.CkptscopeError, match=r"^left out 50: .*Orbax"):
        ckptscope.timeline(root / "run")


def test_whole_tensors_from_the_distributed_writer_open():
    model = ckptscope.open(CONTAINERS / "whole")
    assert {name: t.shape for name, t in model.tensors.items()} == {"weight": (2, 3), "bias": (2,)}


@pytest.mark.parametrize("folder", ["distcp", "run/50"])
def test_a_model_that_was_put_into_a_container_opens_by_its_name(root, tmp_path, folder):
    copy = shutil.copytree(root / folder, tmp_path / "copy")
    assert_true_values(ckptscope.open(shutil.copy(STATE_DICT, copy / "joined.pt")), "torch-state-dict")


def test_an_ort_file_gives_way_to_its_onnx_file(tmp_path):
    shutil.copy(CONTAINERS / "model.ort", tmp_path)
    shutil.copy(path_of("onnx-helper"), tmp_path / "model.onnx")
    assert ckptscope.open(tmp_path).format == "onnx"


def test_a_container_beside_another_model_is_one_of_two(tmp_path):
    shutil.copy(CONTAINERS / "model.pt2", tmp_path)
    shutil.copy(STATE_DICT, tmp_path / "inputs.pt")
    with pytest.raises(AmbiguousModelError, match="holds 2 models"):
        ckptscope.open(tmp_path)


def test_a_zip_that_merely_holds_a_model_opens(tmp_path):
    with zipfile.ZipFile(tmp_path / "zoo.zip", "w") as zoo:
        zoo.write(STATE_DICT, "net/data/weights/model.pt")
        zoo.writestr("net/.metadata", "version: 1")
    for path in ("zoo.zip", "zoo.zip/net/data/weights/model.pt"):
        assert_true_values(ckptscope.open(tmp_path / path), "torch-state-dict")
