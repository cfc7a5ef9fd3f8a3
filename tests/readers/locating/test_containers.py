"""A container opens whole or is refused by name, and no piece of it passes for the model."""

import shutil
import zipfile

import numpy as np
import pytest

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import UnsupportedError
from ckptscope.readers import AmbiguousModelError
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, path_of

CONTAINERS = FIXTURES / "containers"
STATE_DICT = path_of("torch-state-dict")
PIECES = {
    "bundle.pt": ("torch.package", ["", "/bundle/model/model.pkl", "/bundle/.data/0.storage"]),
    "model.ort": ("ORT", [""]),
}


@pytest.fixture
def root():
    return CONTAINERS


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


@pytest.mark.parametrize("name", PIECES)
def test_the_content_tells_a_renamed_file(root, tmp_path, name):
    shutil.copy(root / name, tmp_path / "download")
    for path in (tmp_path, tmp_path / "download"):
        assert_refused(path, PIECES[name][0])


@pytest.mark.parametrize("name", PIECES)
def test_check_and_diff_cannot_tell_and_say_why(root, capsys, name):
    for command in (["check", str(root / name)], ["diff", str(root / name), str(root / name)]):
        assert main(command) == 2
        assert "which ckptscope cannot read yet" in " ".join(capsys.readouterr().err.split())


def test_a_server_is_not_asked_about_the_folders_above_a_model(tmp_path):
    (tmp_path / "data/weights").mkdir(parents=True)
    shutil.copy(STATE_DICT, tmp_path / "data/weights/best.pkl")
    with serving(tmp_path) as server:
        assert ckptscope.open(f"{server.url}/data/weights/best.pkl").format == "pytorch"
        assert set(server.requests) == {"/data/weights/best.pkl"}


def test_whole_tensors_from_the_distributed_writer_open():
    model = ckptscope.open(CONTAINERS / "whole")
    assert {name: t.shape for name, t in model.tensors.items()} == {"weight": (2, 3), "bias": (2,)}


@pytest.mark.parametrize("folder", ["ranks/distcp", "jax/run/9"])
def test_a_model_that_was_put_into_a_container_opens_by_its_name(tmp_path, folder):
    copy = shutil.copytree(FIXTURES / folder, tmp_path / "copy")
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
