"""Ordinary mishaps with safetensors files: each gives the right values, or names its cause."""

import os
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.errors import CkptscopeError, FileChangedError
from tests.support import copy_of, expected

TRUE = {name: np.random.default_rng(n).normal(size=(40, 50)).astype("f4") for n, name in enumerate("abcde")}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a model [1]").mkdir()
    path = tmp_path / "a model [1]" / "model.safetensors"
    save_file(TRUE, path)
    os.utime(path, (1e9, 1e9))
    return path


def readable(model):
    """The names of the tensors that read. Each must have its true values."""
    names = "".join(name for name, tensor in model.tensors.items() if tensor.storage.fault is None)
    for name in names:
        np.testing.assert_array_equal(model.tensors[name].numpy(), TRUE[name])
    return names


def test_a_folder_opens_its_sole_model(file):
    model = ckptscope.open(file.parent)
    assert readable(model) == "abcde"
    assert model.notes == (f"opened {file}",)


def test_a_link_to_a_blob_opens(file, tmp_path):
    file.symlink_to(file.rename(tmp_path / "0a1b2c"))
    assert readable(ckptscope.open(file)) == "abcde"


def test_a_model_still_in_its_archive_opens(file, tmp_path):
    assert readable(ckptscope.open(shutil.make_archive(tmp_path / "packed", "zip", file.parent))) == "abcde"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        pytest.param(POINTER, "Git LFS pointer", id="pointer"),
        pytest.param(b"<!DOCTYPE html><title>404</title>", "web page titled '404'", id="web-page"),
        pytest.param(b"", "empty file", id="empty"),
    ],
)
def test_what_stands_in_for_the_model_is_named(file, content, says):
    file.write_bytes(content)
    for path in (file, file.parent):
        with pytest.raises(CkptscopeError, match=says):
            ckptscope.open(path)


def test_a_cut_file_serves_its_whole_tensors(file):
    size = file.stat().st_size
    os.truncate(file, 30000)
    model = ckptscope.open(file)
    assert readable(model) == "abc"
    assert f"30,000 of {size:,} bytes; 2 of 5 tensors lost" in model.problems[0].message
    with pytest.raises(CkptscopeError, match=r"cut short.*'d'"):
        model.tensors["d"].numpy()


def test_a_text_mode_transfer_is_named(file):
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    model = ckptscope.open(file)
    assert readable(model) == ""
    assert "text-mode transfer" in model.problems[0].message


def test_a_zero_filled_tail_gets_a_warning(file):
    data = file.read_bytes()
    file.write_bytes(data[:30000].ljust(len(data), b"\0"))
    (problem,) = ckptscope.open(file).problems
    assert (problem.tensors, problem.is_warning) == (("d", "e"), True)
    assert "zeros from byte 30,000" in problem.message


def test_a_last_tensor_of_zeros_gets_no_warning(file):
    save_file({**TRUE, "z": np.zeros(4096, "f4")}, file)
    assert ckptscope.open(file).problems == ()


def test_no_checksum_is_claimed(file):
    assert not any(tensor.storage.has_checksum for tensor in ckptscope.open(file).tensors.values())


def test_a_file_deleted_while_open_is_still_read(file):
    model = ckptscope.open(file)
    file.unlink()
    assert readable(model) == "abcde"


@pytest.mark.parametrize("kept", [100, None])
def test_a_file_that_changes_while_open_says_so(file, kept):
    model = ckptscope.open(file)
    file.write_bytes(file.read_bytes()[::-1][:kept])
    with pytest.raises(FileChangedError, match="changed on disk"):
        model.tensors["a"].numpy()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", None])
@pytest.mark.parametrize("typed", [".", "model-00002-of-00003.safetensors"])
def test_shards_open_as_one_model_however_the_index_was_saved(tmp_path, encoding, typed):
    folder = copy_of("safetensors-sharded", tmp_path)
    index = folder / "model.safetensors.index.json"
    if encoding is None:
        index.unlink()
    else:
        index.write_bytes(index.read_text().replace("\n", "\r\n").encode(encoding))
    assert set(ckptscope.open(folder / typed).tensors) == set(expected("safetensors-sharded")["tensors"])


@pytest.mark.parametrize(("name", "says"), [("gone", "gone.*no such file"), ("../model", "outside")])
def test_a_shard_that_cannot_be_read_costs_only_its_tensors(tmp_path, name, says):
    index = copy_of("safetensors-sharded", tmp_path) / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-00002", f"{name}-00002"))
    model = ckptscope.open(index)
    (problem,) = model.problems
    assert re.search(says, problem.message)
    assert {*model.tensors, *problem.tensors} == set(expected("safetensors-sharded")["tensors"])
