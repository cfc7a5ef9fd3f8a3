"""An ONNX model under the wrong name, and things that are none under the right one."""

import shutil

import pytest

import ckptscope
from ckptscope.errors import CkptscopeError
from tests.support import FIXTURES, copy_of, expected, sha256

CASE = "onnx-external-data"


@pytest.mark.parametrize(
    ("folder_name", "file_name", "typed"),
    [
        ("model", "model.onnx", "."),
        ("model", "model.onnx", "model.onnx.data"),
        ("模型 [1]", "model.onnx", "model.onnx"),
        ("model", "MODEL.ONNX", "MODEL.ONNX"),
        ("model", "model.onnx.txt", "model.onnx.txt"),
        ("model", "model.onnx.txt", "."),
    ],
)
def test_the_model_is_found(tmp_path, folder_name, file_name, typed):
    folder = copy_of(CASE, tmp_path).rename(tmp_path / folder_name)
    (folder / "model.onnx").rename(folder / file_name)
    model = ckptscope.open(folder / typed)
    found = {name: sha256(tensor.numpy()) for name, tensor in model.tensors.items()}
    assert found == {name: entry["sha256"] for name, entry in expected(CASE)["tensors"].items()}
    assert any(file_name in note for note in model.notes) == (typed != file_name)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        pytest.param("version https://git-lfs.github.com/spec/v1\nsize 1234\n", "LFS.*1,234", id="pointer"),
        pytest.param("\n<!doctype html><title>Q &amp; A</title>", "web page titled 'Q & A'", id="web-page"),
    ],
)
def test_what_stands_in_for_the_model_is_named(tmp_path, content, says):
    (tmp_path / "model.onnx").write_text(content)
    with pytest.raises(CkptscopeError, match=says):
        ckptscope.open(tmp_path / "model.onnx")


def test_a_meta_graph_under_an_onnx_name_is_known_by_its_content(tmp_path):
    meta = FIXTURES / "saver-v1v2/model.ckpt.meta"
    model = ckptscope.open(shutil.copy(meta, tmp_path / "model.onnx"))
    assert model.format == "tf-graph"
    assert {variable.node for variable in model.variables} == set(expected("saver-v1v2")["tensors"])
