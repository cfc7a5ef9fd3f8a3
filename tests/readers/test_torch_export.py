"""The weights of a `.pt2`, in each layout, and by any of its pieces."""

import shutil
import zipfile

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import ChecksumError, CorruptFileError, UnsupportedError
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, path_of

PT2 = FIXTURES / "containers/model.pt2"
STATE_DICT = path_of("torch-state-dict")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pt2")
    shutil.copy(PT2, root)
    shutil.copy(PT2, root / "download")
    shutil.unpack_archive(PT2, root / "unpacked", "zip")
    with zipfile.ZipFile(root / "old.pt2", "w") as old:  # As PyTorch 2.3 to 2.7 lay it out.
        old.writestr("serialized_exported_program.json", "{}")
        old.write(STATE_DICT, "serialized_state_dict.pt")
        old.writestr("serialized_constants.pt", "")
        old.write(path_of("torch-training"), "serialized_example_inputs.pt")
        old.writestr("version", "8.2")
    shutil.unpack_archive(root / "old.pt2", root / "old", "zip")
    return root


def assert_is_the_linear_layer(model):
    saved = ckptscope.open(FIXTURES / "containers/whole").tensors
    assert (model.format, sorted(model.tensors), model.problems) == ("torch-export", ["bias", "weight"], ())
    for name, tensor in saved.items():
        np.testing.assert_array_equal(model.tensors[name], tensor)


def edited(file, change):
    with zipfile.ZipFile(PT2) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    change(records)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            archive.writestr(f"model/{name}", data)
    return file


@pytest.mark.parametrize(
    "path",
    [
        *("model.pt2", "download", "model.pt2/model/data/", "model.pt2/model/data/sample_inputs/model.pt"),
        *("unpacked", "unpacked/model/data/weights/weight_0", "unpacked/model/data/sample_inputs/"),
    ],
)
def test_any_piece_opens_the_weights(root, path):
    assert_is_the_linear_layer(ckptscope.open(f"{root}/{path}"))


@pytest.mark.parametrize("path", ["old.pt2", "old", "old/serialized_example_inputs.pt"])
def test_the_older_layout_opens_as_its_state_dict(root, path):
    assert_true_values(ckptscope.open(root / path), "torch-state-dict")


@pytest.mark.parametrize("path", ["model.pt2", "unpacked/model/data/sample_inputs/model.pt"])
def test_it_opens_on_a_server(root, path):
    with serving(root, lists=True) as server:
        assert_is_the_linear_layer(ckptscope.open(f"{server.url}/{path}"))


def test_a_missing_record_costs_only_its_tensor(tmp_path):
    model = ckptscope.open(edited(tmp_path / "m.pt2", lambda records: records.pop("data/weights/weight_1")))
    [problem] = model.problems
    assert problem.tensors == ("bias",) and "data/weights/weight_1" in problem.message
    assert model.tensors["weight"].numpy().shape == (2, 3)
    assert ckptscope.check(model)["verdict"] == "fail"


def test_a_flipped_bit_fails_the_checksum(tmp_path):
    data = PT2.read_bytes()
    stored = ckptscope.open(PT2).tensors["weight"].numpy().tobytes()
    (tmp_path / "m.pt2").write_bytes(data.replace(stored, stored[::-1]))
    with pytest.raises(ChecksumError):
        ckptscope.open(tmp_path / "m.pt2").tensors["weight"].numpy()


def test_fake_weights_are_not_read_as_zeros(tmp_path):
    file = edited(tmp_path / "m.pt2", lambda records: records.update({"data/weights/weight_0": b""}))
    with pytest.raises(UnsupportedError, match="none were saved"):
        ckptscope.open(file).tensors["weight"].numpy()
    assert ckptscope.check(file)["verdict"] == "unknown"


def test_several_programs_are_told_apart_by_name(tmp_path):
    def double(records):
        records |= {name.replace("/model", "/other"): data for name, data in records.items()}

    names = ckptscope.open(edited(tmp_path / "m.pt2", double)).tensors
    assert sorted(names) == ["model.bias", "model.weight", "other.bias", "other.weight"]


@pytest.mark.parametrize("name", ["model.pt2", "old.pt2"])
def test_a_cut_file_is_never_taken_for_whole_or_for_the_zip_inside_it(root, tmp_path, name):
    data = (root / name).read_bytes()
    for size in range(200, len(data), len(data) // 40):
        (tmp_path / "download").write_bytes(data[:size])
        try:
            model = ckptscope.open(tmp_path / "download")
        except CorruptFileError as error:
            assert "cut short" in str(error)
        else:
            assert (model.format, model.problems[0].kind) == ("torch-export", "cut-file")
