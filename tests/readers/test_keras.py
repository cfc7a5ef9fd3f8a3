import io
import struct
import zipfile

import h5py
import numpy as np
import pytest

import ckptscope
from ckptscope.errors import CorruptFileError, UnsupportedError
from ckptscope.model import Role, Usage
from tests.support import expected, path_of, sha256


def test_variables_go_by_their_own_names():
    assert (
        ckptscope.open(path_of("keras-v3")).tensors.aliases == expected("keras-v3")["truth"]["variable_paths"]
    )
    tensors = ckptscope.open(path_of("keras-weights")).tensors
    found = {alias: sha256(tensors[alias].numpy()) for alias in tensors.aliases.values()}
    assert found == expected("keras-weights")["truth"]["variables"]


def test_names_come_from_the_configuration_where_the_weights_lack_them(tmp_path):
    with (
        zipfile.ZipFile(path_of("keras-v3")) as source,
        zipfile.ZipFile(tmp_path / "m.keras", "w", 8) as target,
    ):
        weights = io.BytesIO(source.read("model.weights.h5"))
        with h5py.File(weights, "r+") as file:
            file.visititems(lambda _, item: item.attrs.clear())
        for name in source.namelist():
            target.writestr(name, weights.getvalue() if name.endswith(".h5") else source.read(name))
    assert (
        ckptscope.open(tmp_path / "m.keras").tensors.aliases
        == expected("keras-v3")["truth"]["variable_paths"]
    )


def test_roles_owners_and_step():
    model = ckptscope.open(path_of("keras-h5"))
    owner = model.tensors["batch_normalization_1/gamma"].name
    assert model.usage["optimizer_weights/Adam/v/batch_normalization_1/gamma:0"] == Usage(
        Role.OPTIMIZER, owner
    )
    assert model.role(model.tensors["batch_normalization/moving_mean"].name) is Role.STATISTIC
    assert model.step == ckptscope.open(path_of("keras-v3")).step == 3


def test_chunks_byte_orders_and_strings(tmp_path):
    values = np.arange(120).reshape(4, 5, 6).astype(">f4")
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["plain"], file["text"], file["word"], file["cycle"] = values, ["a", "é"], "x", file["/"]
        file.create_dataset("chunked", data=values, chunks=(3, 2, 4), compression="gzip", fletcher32=True)
        file.create_dataset("unwritten", (2,), "i2", fillvalue=7)
    tensors = ckptscope.open(tmp_path / "m.h5").tensors
    for name in ("plain", "chunked"):
        np.testing.assert_array_equal(tensors[name].numpy(), values)
        np.testing.assert_array_equal(tensors[name].storage.read(7, 101), np.arange(7, 101))
    assert [tensors[name].numpy().tolist() for name in ("text", "word", "unwritten")] == [
        [b"a", "é".encode()],
        b"x",
        [7, 7],
    ]


def test_other_files_are_never_read(tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["w"] = np.ones(4)
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource(other, "w", (4,))
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink(other, "w"), h5py.SoftLink("/link")
        file.create_dataset("external", (4,), "u1", external=[(other, 0, 4)])
        file.create_virtual_dataset("virtual", layout)
    model = ckptscope.open(tmp_path / "m.h5")
    assert list(model.tensors) == ["external", "virtual"]
    assert "'link' left out" in model.problems[0].message
    for tensor in model.tensors.values():
        with pytest.raises(UnsupportedError, match="other files"):
            tensor.numpy()


def with_a_huge_string(file):
    """The stated length of the file's string of 77 bytes becomes 4 GiB."""
    data = file.read_bytes()
    heap = data.index(b"GCOL").to_bytes(8, "little")
    assert b"\x4d\0\0\0" + heap in data
    file.write_bytes(data.replace(b"\x4d\0\0\0" + heap, b"\xf0\xff\xff\xff" + heap))
    return file


def test_hdf5_is_never_asked_for_a_string_that_is_longer_than_the_file(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "attribute.h5", "w") as file:
        file["w"], file.attrs["backend"] = [1.0], "x" * 77
    with h5py.File(tmp_path / "dataset.h5", "w") as file:
        file["words"] = ["a", "x" * 77]
    monkeypatch.delattr(h5py.AttributeManager, "__getitem__")
    model = ckptscope.open(with_a_huge_string(tmp_path / "attribute.h5"))
    assert "the attributes of /" in model.problems[0].message
    assert model.tensors["w"].numpy().tolist() == [1]
    with pytest.raises(CorruptFileError, match="longer than the file"):
        ckptscope.open(with_a_huge_string(tmp_path / "dataset.h5")).tensors["words"].numpy()


@pytest.mark.parametrize("style", [{}, {"libver": "latest"}, {"track_order": True}], ids=str)
def test_attributes_are_read_from_every_kind_of_header(tmp_path, style):
    stated = {f"{number}" * 90: "é" * number for number in range(6)}
    with h5py.File(tmp_path / "m.h5", "w", **style) as file:
        for number, (key, value) in enumerate(stated.items()):
            file[f"w{number}"], file.attrs[key] = [1.0], value
    assert ckptscope.open(tmp_path / "m.h5").metadata == stated


def test_a_cycle_in_a_heap_of_names_costs_only_its_group(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["w"], file["layer/w"] = [1.0], [2.0]
    data = bytearray((tmp_path / "m.h5").read_bytes())
    first_free, address = struct.unpack_from("<QQ", data, data.rindex(b"HEAP") + 16)
    struct.pack_into("<Q", data, address + first_free, first_free)
    (tmp_path / "m.h5").write_bytes(data)
    model = ckptscope.open(tmp_path / "m.h5")
    assert list(model.tensors) == ["w"]
    assert "'layer' cannot be listed" in model.problems[0].message
