"""What ordinarily goes wrong with ONNX files, and what a user is then told."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

from ckptscope.errors import AccessError, CkptscopeError, CorruptFileError, FileChangedError, NotFoundError
from ckptscope.readers import open_model

WEIGHTS = {f"w{n}": np.random.default_rng(n).normal(size=(50, 50)).astype(np.float32) for n in range(5)}
DATA_NBYTES = 50_000


def save(path, **options):
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(5)]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 50])] for name in ("x0", "x5")]
    weights = [from_array(values, name) for name, values in WEIGHTS.items()]
    path.parent.mkdir()
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ends, weights)), path, **options)
    return path


@pytest.fixture
def inline(tmp_path):
    return save(tmp_path / "inline" / "model.onnx")


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "external" / "model.onnx", save_as_external_data=True, location="model.data")


@pytest.fixture
def data(path):
    return path.with_name("model.data")


def change(file, edit):
    file.write_bytes(edit(file.read_bytes()))


def served(model):
    """The tensors that can be read, each of which must be right."""
    names = []
    for name, tensor in model.tensors.items():
        try:
            values = tensor.numpy()
        except CkptscopeError:
            continue
        np.testing.assert_array_equal(values, WEIGHTS[name])
        names.append(name)
    return names


def only_problem(path):
    model = open_model(str(path))
    (problem,) = model.problems
    return model, problem


def test_missing_data_leaves_the_graph_and_shapes(path, data):
    data.unlink()
    model, problem = only_problem(path)
    assert (len(model.graph.nodes), model.tensors["w0"].shape) == (5, (50, 50))
    assert "model.data" in problem.message
    with pytest.raises(NotFoundError, match=r"model\.data.*missing"):
        model.tensors["w0"].numpy()


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_model_still_in_its_archive_opens(path, tmp_path, kind):
    assert served(open_model(shutil.make_archive(tmp_path / "packed", kind, path.parent))) == list(WEIGHTS)


def test_renamed_data_is_pointed_to(path, data):
    data.rename(data.with_name("model (1).data"))
    assert "'model (1).data' has the right size" in only_problem(path)[1].hint


def test_short_data_serves_the_whole_tensors(path, data):
    os.truncate(data, 25_000)
    model, problem = only_problem(path)
    assert "25,000 of 50,000 bytes" in problem.message
    assert (served(model), problem.tensors) == (["w0", "w1"], ("w2", "w3", "w4"))


def test_empty_data(path, data):
    data.write_bytes(b"")
    model, problem = only_problem(path)
    assert "empty file, where 50,000 bytes" in problem.message
    assert served(model) == []


def test_data_is_an_lfs_pointer(path, data):
    data.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 50000\n")
    model, problem = only_problem(path)
    assert "Git LFS pointer" in problem.message
    assert served(model) == []


def test_data_that_ends_in_zeros_is_warned_of(path, data):
    change(data, lambda stored: stored[:35_000].ljust(DATA_NBYTES, b"\0"))
    _, problem = only_problem(path)
    assert "15,000 bytes" in problem.message
    assert (problem.is_warning, problem.tensors) == (True, ("w3", "w4"))


def test_data_after_a_text_mode_transfer(path, data):
    change(data, lambda stored: stored.replace(b"\n", b"\r\n"))
    model, problem = only_problem(path)
    assert "too long" in problem.message
    assert "text-mode" in problem.message
    assert served(model) == []


@pytest.mark.parametrize(
    "edit", [lambda b: bytes([b[0] ^ 1]) + b[1:], lambda b: b[::-1]], ids=["flipped", "reversed"]
)
def test_other_values_of_the_same_size_are_not_called_verified(path, data, edit):
    change(data, edit)
    assert not any(tensor.storage.has_checksum for tensor in open_model(str(path)).tensors.values())


def test_hugging_face_cache_layout(tmp_path, path, data):
    blobs = tmp_path / "blobs"
    blobs.mkdir()
    for file, blob in ((path, "1a2b"), (data, "3c4d")):
        file.rename(blobs / blob)
        file.symlink_to(f"../blobs/{blob}")
    assert served(open_model(str(path))) == list(WEIGHTS)


def test_data_linked_from_another_folder_needs_a_flag(tmp_path, path, data):
    data.symlink_to(data.rename(tmp_path / "elsewhere"))
    model, problem = only_problem(path)
    assert len(model.graph.nodes) == 5
    assert "`follow_links=True`" in problem.hint
    with pytest.raises(AccessError):
        model.tensors["w0"].numpy()
    assert served(open_model(str(path), follow_links=True)) == list(WEIGHTS)


def test_data_with_a_second_hard_link(tmp_path, path, data):
    os.link(data, tmp_path / "backup")
    assert served(open_model(str(path))) == list(WEIGHTS)


def test_a_cut_model_keeps_whole_nodes_and_tensors(inline):
    os.truncate(inline, 25_000)
    model, problem = only_problem(inline)
    assert "25,000 of 50," in problem.message
    assert (len(model.graph.nodes), served(model)) == (5, ["w0", "w1"])


def test_a_model_that_ends_in_zeros_serves_no_zeroed_tensor(inline):
    change(inline, lambda stored: stored[:25_000].ljust(len(stored), b"\0"))
    model, problem = only_problem(inline)
    assert "zeros from byte 25,000" in problem.message
    assert served(model) == ["w0", "w1"]


def test_an_empty_model(inline):
    inline.write_bytes(b"")
    with pytest.raises(CkptscopeError, match="empty file"):
        open_model(str(inline))


def test_a_flipped_bit_in_a_weight_is_not_called_verified(inline):
    change(inline, lambda stored: stored[:25_000] + bytes([stored[25_000] ^ 1]) + stored[25_001:])
    assert not any(tensor.storage.has_checksum for tensor in open_model(str(inline)).tensors.values())


def test_a_model_after_a_text_mode_transfer(inline):
    change(inline, lambda stored: stored.replace(b"\n", b"\r\n"))
    with pytest.raises(CorruptFileError, match="text-mode"):
        open_model(str(inline))


def test_data_deleted_while_open(path, data):
    model = open_model(str(path))
    data.unlink()
    assert served(model) == list(WEIGHTS)


@pytest.mark.parametrize("nbytes", [100, DATA_NBYTES], ids=["cut", "overwritten"])
def test_data_changed_while_open(path, data, nbytes):
    os.utime(data, (0, 0))
    model = open_model(str(path))
    data.write_bytes(b"\1" * nbytes)
    with pytest.raises(FileChangedError, match="changed on disk"):
        model.tensors["w4"].numpy()
