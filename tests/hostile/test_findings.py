"""Inputs on which a parser once failed."""

import io
import json
import re
import struct
import tarfile
import tracemalloc
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.analysis.run.feed_values import parse_feed
from ckptscope.cli.main import main
from ckptscope.errors import AccessError, CorruptFileError, RunError, UnsupportedError
from ckptscope.model import ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.feeds import FeedError, convert_feed
from scripts.fuzz.zips import unzipped, zipped
from tests.hostile.models import run_capped, save_graph_def, tf_node
from tests.support import FIXTURES, copy_of, edit_json

TEXT = ValueType(DTYPES["string"])


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_a_shard_whose_name_no_file_can_have(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "\ud800.safetensors"}}))
    with pytest.raises(AccessError, match="refers to"):
        ckptscope.open(index)


@pytest.mark.parametrize(
    ("typed", "declared"),
    [("\ud800", TEXT), (r'["\ud800"]', TEXT), (r'{"\ud800": 1}', ValueType(container="map"))],
    ids=["plain", "list", "key"],
)
def test_a_feed_with_half_a_surrogate_pair(typed, declared):
    with pytest.raises(FeedError, match="surrogate"):
        convert_feed(parse_feed("x", typed, declared), declared, check_shape=True)


def test_a_feed_keeps_bytes_that_are_not_utf8():
    assert convert_feed(parse_feed("x", "caf\udce9", TEXT), TEXT, check_shape=True).item() == b"caf\xe9"


def test_an_npy_type_with_two_byte_orders(tmp_path):
    np.save(path := tmp_path / "w.npy", np.array(["a"]))
    path.write_bytes(path.read_bytes().replace(b"'<U1', ", b"'<<U1',"))
    with pytest.raises(UnsupportedError, match="cannot be read"):
        ckptscope.open(path).tensors["w"].numpy()


def test_a_zip_member_that_claims_more_than_the_archive_has(tmp_path):
    weights = (FIXTURES / "safetensors/model.safetensors").read_bytes()
    data = bytearray(zipped({"config.json": b"{}", "model.safetensors": weights}))
    data[data.index(b"PK\1\2") + 27] = 0x10  # The top byte of the size, in the directory.
    (path := tmp_path / "m.zip").write_bytes(data)
    with little_memory():
        (problem,) = ckptscope.open(path).problems
    assert "impossible size" in problem.message


def test_a_cut_hdf5_file_is_not_padded_without_end(tmp_path):
    with h5py.File(file := io.BytesIO(), "w") as store:
        store["w"] = np.ones(2)
    data = bytearray(file.getvalue())
    struct.pack_into("<Q", data, 40, 1 << 40)  # The size of the file,
    struct.pack_into("<Q", data, data.index(b"HEAP") + 8, 1 << 27)  # and that of its names.
    (path := tmp_path / "m.h5").write_bytes(data)
    with little_memory(), pytest.raises(CorruptFileError, match="cut short"):
        ckptscope.open(path)


def test_a_tar_member_of_negative_size(tmp_path):
    entry = tarfile.TarInfo("model.safetensors")
    entry.size = -(1 << 70)
    (path := tmp_path / "m.tar").write_bytes(entry.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with pytest.raises(CorruptFileError, match="breaks off"):
        ckptscope.open(path)


def test_a_state_file_whose_lines_end_in_cr(tmp_path):
    run = copy_of("tf2-events-run", tmp_path)
    (run / "checkpoint").write_bytes(
        b'model_checkpoint_path: "ckpt-30"\rall_model_checkpoint_paths: "ckpt-50"\r'
    )
    assert ckptscope.open(run).step == 30


@pytest.mark.parametrize(("edit", "found"), [("// Mine\n{}", "// Mine"), ("```json\n{}\n```", "```json")])
def test_what_was_typed_into_a_shard_index_is_quoted(tmp_path, edit, found):
    index = copy_of("safetensors-sharded", tmp_path) / "model.safetensors.index.json"
    index.write_text(edit.format(index.read_text()))
    with pytest.raises(CorruptFileError, match=rf"(?s)line 1 .*{found}.*no comments"):
        ckptscope.open(index)


@pytest.mark.parametrize("odd", [{"list": {"i": [1]}}, {"func": {"name": "f"}}], ids=["list", "function"])
def test_an_attribute_that_should_be_a_name_and_is_not(tmp_path, odd):
    nodes = [
        tf_node("v", "VariableV2", dtype={"type": 1}, shape={"shape": {}}, shared_name=odd),
        tf_node("y", "Enter", "v", frame_name=odd),
    ]
    model = ckptscope.open(save_graph_def(tmp_path / "graph.pb", nodes))
    with pytest.raises(RunError, match="'v'"):
        ckptscope.Session(model).run("y")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rb'"range_constraints": \{', rb'\g<0>"s": {"max_val": Infinity}'),
        (rb'"name": "input",', rb'"name": 7,'),
    ],
    ids=["an endless range", "a number for a name"],
)
def test_a_program_with_a_wrong_kind_of_value(old, new, tmp_path, capsys):
    members = unzipped((FIXTURES / "graphs/torch-cond/model.pt2").read_bytes())
    (name,) = (each for each in members if each.endswith("models/model.json"))
    members[name], count = re.subn(old, new, members[name], count=1)
    (path := tmp_path / "m.pt2").write_bytes(zipped(members))
    assert count and main(["run", str(path), "--random-inputs"]) == 2
    assert "not a valid program" in capsys.readouterr().err


def test_an_argument_with_an_endless_number_for_a_name(tmp_path, capsys):
    members = unzipped((FIXTURES / "graphs/torch-cond/model.pt2").read_bytes())
    (name,) = (each for each in members if each.endswith("models/model.json"))
    members[name] = members[name].replace(b'"name": "input",', b'"name": "%b",' % (b"9" * 5000))
    (path := tmp_path / "m.pt2").write_bytes(zipped(members))
    assert main(["run", str(path), "--random-inputs"]) == 2
    assert "unexpected" not in capsys.readouterr().err


def test_a_digit_that_is_no_number_in_a_name(tmp_path):
    for name, form in (("a", "layers.{}.weight"), ("b", "block_{}/kernel")):
        values = np.random.default_rng(ord(name)).normal(size=(3, 4, 4))
        save_file(dict(zip(map(form.format, "01²"), values, strict=True)), tmp_path / f"{name}.safetensors")
    assert ckptscope.diff(tmp_path / "a.safetensors", tmp_path / "b.safetensors")["verdict"] == "fail"


def test_an_orbax_chunk_that_tensorstore_opens_but_cannot_describe(tmp_path):
    folder = copy_of("jax", tmp_path) / "zarr"
    stated = {"chunks": [(1 << 62) - 1, 1], "dtype": "|u1"}
    edit_json(folder / "params.kernel/.zarray", lambda array: array.update(stated))
    assert "is damaged" in ckptscope.open(folder).tensors["params.kernel"].storage.fault.message


def test_an_orbax_name_with_half_a_surrogate_pair(tmp_path):
    file = copy_of("jax", tmp_path) / "zarr/_METADATA"
    file.write_text(file.read_text().replace('"kernel"', r'"kernel\ud800"'))
    tensor = ckptscope.open(file.parent).tensors["params.kernel\ud800"]
    assert "not valid text" in tensor.storage.fault.message


def test_an_orbax_array_of_millions_of_chunks_is_not_read_at_once(tmp_path):
    folder = copy_of("jax", tmp_path) / "zarr"
    edit_json(folder / "params.kernel/.zarray", lambda array: array.update(shape=[48, 32_323_232]))
    status, out, _ = run_capped({"check": ["check", folder]})["check"]
    assert status == 1 and "a part of it is missing" in out
