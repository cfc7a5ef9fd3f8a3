"""The mishaps that any file can have, for each format that keeps a model in one file."""

import os
import shutil
from functools import cache

import pytest

import ckptscope
from ckptscope.errors import CkptscopeError
from tests.support import FIXTURES, sha256

FILES = [
    "alexnet-v1/model-330000",
    "frozen-pb/frozen_model.pb",
    "gguf/model.gguf",
    "keras-v3/model.keras",
    "keras-weights/model.weights.h5",
    "npz/weights.npz",
    "onnx-quantized/float.onnx",
    "safetensors/model.safetensors",
    "tflite/model.tflite",
    "torch-legacy/model.pth",
    "torch-state-dict/model.pt",
]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.fixture(params=FILES)
def case(request):
    return request.param


@pytest.fixture
def file(case, tmp_path):
    (tmp_path / "模型 [1]").mkdir()
    path = tmp_path / "模型 [1]" / (FIXTURES / case).name
    shutil.copy(FIXTURES / case, path)
    os.utime(path, (1e9, 1e9))
    return path


@cache
def intact(case):
    return outcome(ckptscope.open(FIXTURES / case))[1]


def outcome(model):
    """All that is said to be wrong, the hashes of what is served, and the tensors that are warned of."""
    said, served = [problem.message for problem in model.problems], {}
    for name, tensor in model.tensors.items():
        try:
            served[name] = sha256(tensor.numpy())
        except CkptscopeError as error:
            said.append(str(error))
    return "\n".join(said), served, {name for problem in model.problems for name in problem.tensors}


def after(file, change):
    file.write_bytes(change(file.read_bytes()))
    try:
        return outcome(ckptscope.open(file))
    except CkptscopeError as error:
        return str(error), {}, set()


def test_its_folder_and_its_archive_open_it(case, file, tmp_path):
    for typed in (file.parent, shutil.make_archive(tmp_path / "packed", "zip", file.parent)):
        assert outcome(ckptscope.open(typed))[:2] == ("", intact(case))


@pytest.mark.parametrize("name", ["download", "model (1).txt"])
def test_its_name_does_not_matter(case, file, name):
    assert outcome(ckptscope.open(file.rename(file.with_name(name))))[:2] == ("", intact(case))


@pytest.mark.parametrize(
    ("content", "says"),
    [(POINTER, "Git LFS pointer"), (b"<!DOCTYPE html><title>404</title>", "web page"), (b"", "empty file")],
    ids=["pointer", "page", "empty"],
)
def test_what_stands_in_for_it_is_named(file, content, says):
    assert says in after(file, lambda data: content)[0]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda data: data[: len(data) * 2 // 3], "cut short"),
        (lambda data: data[: len(data) * 2 // 3].ljust(len(data), b"\0"), "zeros from byte"),
        (lambda data: data.replace(b"\n", b"\r\n"), "text-mode"),
    ],
    ids=["cut", "zero-filled", "text-mode"],
)
def test_a_bad_copy_is_named_and_no_wrong_value_passes_in_silence(case, file, change, says):
    said, served, warned_of = after(file, change)
    assert says in said
    true = set(intact(case).values())  # A format may lose its variables' names with its end.
    assert {name for name, found in served.items() if found not in true} <= warned_of


def test_it_is_still_read_after_it_is_deleted(case, file):
    model = ckptscope.open(file)
    file.unlink()
    assert outcome(model)[:2] == ("", intact(case))


@pytest.mark.parametrize("kept", [100, None], ids=["cut", "overwritten"])
def test_a_change_while_it_is_open_is_named(case, file, kept):
    model = ckptscope.open(file)
    file.write_bytes(file.read_bytes()[::-1][:kept])
    said, served, _ = outcome(model)
    assert "changed on disk" in said
    assert served.items() <= intact(case).items()
