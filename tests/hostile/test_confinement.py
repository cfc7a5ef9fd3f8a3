"""A model cannot make ckptscope read outside its folder, write, reach the network or run code."""

import json
import os
import pickle
import shutil
import socket
import sys
import tarfile
from contextlib import contextmanager

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper

from ckptscope.cli.main import main
from ckptscope.readers.tensorflow.schema import message_class
from scripts.fuzz.zips import zipped
from tests.hostile.models import save_graph_def, save_onnx, tf_constant, tf_node
from tests.support import FIXTURES

_WATCHED = (
    "open",
    "socket.connect",
    "socket.getaddrinfo",
    "os.system",
    "subprocess.Popen",
    "os.mkdir",
    "os.rename",
)
_watching = []
sys.addaudithook(lambda event, args: _watching and event in _WATCHED and _watching[0].append((event, args)))


@contextmanager
def watched():
    _watching.append(events := [])
    try:
        yield events
    finally:
        _watching.clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model's folder, with private files beside it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copy(FIXTURES / "safetensors/model.safetensors", tmp_path / "private")
    for file in FIXTURES.glob("saver-v1v2/model.ckpt.*"):
        shutil.copy(file, tmp_path / f"private{file.suffix}")
    (tmp_path / "model/assets").mkdir(parents=True)
    return tmp_path / "model"


@pytest.fixture(params=["parent", "backslash", "absolute", "link", "url"])
def outside(request, folder):
    """A way for a model to name the private file."""
    private = folder.parent / "private"
    if request.param == "link":
        for place in (".cache", "assets", "assets/.cache"):
            (folder / place).mkdir(exist_ok=True)
            (folder / place / "link").symlink_to(private)
    if request.param != "url":
        yield {
            "parent": "../model/../private",
            "backslash": r"..\private",
            "absolute": str(private),
            "link": ".cache/link",
        }[request.param]
        return
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/private"


def harm_done(*commands):
    with watched() as events:
        for args in commands:
            main(list(map(str, args)))
    return [
        (event, args)
        for event, args in events
        if event != "open"
        or args[2] & (os.O_WRONLY | os.O_RDWR)
        or (
            os.path.basename(os.path.realpath(str(args[0]))).startswith("private")
            and os.path.exists(str(args[0]))
        )
    ]


def external_data(folder, name):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[2], data_location=1)
    tensor.external_data.add(key="location", value=name)
    tensor.external_data.add(key="length", value="8")
    return save_onnx(folder / "model.onnx", [helper.make_node("Neg", ["w"], ["y"])], [tensor])


def shard_index(folder, name):
    (path := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    return path


def state_file(folder, name):
    for file in FIXTURES.glob("saver-v1v2/model.ckpt.*"):
        shutil.copy(file, folder)
    (folder / "checkpoint").write_text(f"model_checkpoint_path: {json.dumps(name)}")
    return folder


def table_nodes(file_node):
    types = {"key_dtype": {"type": 7}, "value_dtype": {"type": 9}}
    columns = {"key_index": {"i": -2}, "value_index": {"i": -1}}
    return [
        file_node,
        tf_node("table", "HashTableV2", **types),
        tf_node("fill", "InitializeTableFromTextFileV2", "table", "file", **columns),
        tf_node("y", "LookupTableSizeV2", "table", "^fill"),
    ]


def vocabulary(folder, name):
    return save_graph_def(
        folder / "graph.pb", table_nodes(tf_constant("file", [], string_val=[name.encode()]))
    )


def asset(folder, name):
    graph = {"node": table_nodes(tf_constant("file", [], string_val=[b"words"]))}
    listed = [{"tensor_info": {"name": "file:0"}, "filename": name.replace("../", "../../", 1)}]
    saved = message_class("SavedModel")(
        saved_model_schema_version=1, meta_graphs=[{"graph_def": graph, "asset_file_def": listed}]
    )
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


def archive_link(folder, name):
    with tarfile.open(path := folder / "model.tar", "w") as archive:
        for entry_name in ("model.safetensors", "../written.safetensors"):
            entry = tarfile.TarInfo(entry_name)
            entry.type, entry.linkname = tarfile.SYMTYPE, name
            archive.addfile(entry)
    return path


@pytest.mark.parametrize("make", [external_data, shard_index, state_file, vocabulary, asset, archive_link])
def test_a_model_cannot_name_a_file_outside_its_folder(folder, outside, make, capsys):
    path = make(folder, outside)
    assert harm_done(["inspect", path, "--stats"], ["run", path, "--fetch", "y"]) == []
    said = capsys.readouterr().err
    assert "error: " in said and "unexpected" not in said


def test_a_vocabulary_inside_the_folder_is_read(folder):
    (folder / "private-words").write_text("a\nb\n")
    assert harm_done(["run", vocabulary(folder, "private-words"), "--fetch", "y"])


def test_hdf5_does_not_fetch_values_from_another_file(folder, capsys):
    with h5py.File(path := folder / "model.h5", "w") as store:
        store.create_dataset("w", (2,), "f4", external=[(str(folder.parent / "private"), 0, 8)])
    assert main(["get-tensor", str(path), "w"]) == 2
    assert "never opened" in capsys.readouterr().err


@pytest.mark.parametrize("op", ["ReadFile", "WriteFile", "SaveV2", "MergeV2Checkpoints", "PrintV2", "PyFunc"])
def test_no_op_touches_a_file(folder, op):
    private = str(folder.parent / "private").encode()
    node = tf_node("y", op, "name", *["name"] * (op != "PrintV2"), output_stream={"s": b"file://" + private})
    path = save_graph_def(folder / "graph.pb", [tf_constant("name", [], string_val=[private]), node])
    assert harm_done(["run", path, "--fetch", "y"]) == []


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["model.pt", "model.pth", "model.npy", "model.npz"])
def test_a_pickle_is_never_run(folder, name):
    payload, path = Payload(folder / "made"), folder / name
    if name == "model.pt":
        path.write_bytes(zipped({"m/data.pkl": pickle.dumps(payload, 2), "m/version": b"3"}))
    elif name == "model.pth":
        path.write_bytes(pickle.dumps(payload, 2) + (FIXTURES / "torch-legacy/model.pth").read_bytes())
    else:
        (np.save if name == "model.npy" else np.savez)(path, np.array([payload]))
    feed = ["--feeds", path] if name == "model.npz" else ["--feed", f"x={path}"]
    graph = save_onnx(folder / "graph.onnx", [helper.make_node("Neg", ["x"], ["y"])], inputs=["x"])
    assert harm_done(["inspect", path, "--stats"], ["check", path], ["run", graph, *feed]) == []
    assert not payload.path.exists()
