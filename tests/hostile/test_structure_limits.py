"""Each limit on a file's structure, passed at its real size, under a cap on memory and time."""

import gzip
import io
import json
import pickle
import re
import struct
import tarfile

import h5py
import numpy as np
import pytest
from flatbuffers import Builder
from onnx import helper
from safetensors.numpy import save_file

import ckptscope
from ckptscope import Session
from ckptscope.errors import LimitError
from scripts.fuzz.zips import zipped
from tests.hostile.models import run_capped, save_graph_def, save_onnx, tf_constant, tf_node, written


def small_model(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({"w": np.ones(2, "f4")}, path)
    return path


def pickle_opcodes(folder):
    return ["inspect", written(folder / "m.pkl", b"\x80\x02" + b"N0" * (1 << 23) + b"N0N.")]


def pickle_sharing(folder):
    shared = [np.ones(2)]
    for _ in range(60):
        shared = [shared, shared]
    return ["inspect", written(folder / "m.pkl", pickle.dumps(shared))]


def msgpack_items(folder):
    count = 1 << 22
    start = b"\x81\xa6params\x81\xa1w\xdd" + struct.pack(">I", count)
    return ["inspect", written(folder / "m.msgpack", start + b"\xc0" * count)]


def zip_members(folder, name="m.zip", count=200_001):
    """The directory lists one member over and over."""
    data = zipped({"w.npy" if name == "m.npz" else "a.txt": b""})
    start, end = data.index(b"PK\1\2"), data.index(b"PK\5\6")
    last = data[end : end + 12] + struct.pack("<I", (end - start) * count) + data[end + 16 :]
    return ["inspect", written(folder / name, data[:start] + data[start:end] * count + last)]


def npz_members(folder):
    return zip_members(folder, "m.npz", 1_000_001)


def tar_members(folder):
    return ["inspect", written(folder / "m.tar.gz", gzip.compress(tarfile.TarInfo("w").tobuf() * 200_001, 1))]


def tar_header(folder):
    with tarfile.open(path := folder / "m.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(tarfile.TarInfo("w" * (2 << 20)), io.BytesIO())
    return ["inspect", path]


def npy_header(folder):
    return ["inspect", written(folder / "w.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 1 << 30) + b"{" * 99)]


def quant_state(folder):
    tensors = {"a.weight": np.zeros((8, 1), "u1"), "a.weight.absmax": np.ones(1, "f4")}
    tensors["a.weight.quant_state.bitsandbytes__nf4"] = np.full(1 << 17, ord("["), "u1")
    save_file(tensors, path := folder / "m.safetensors")
    return ["check", path]


def tflite_tables(folder):
    """A subgraph that lists one tensor, with a long name, over and over."""

    def table(slot, value):
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return builder.EndObject()

    def vector(item, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    builder = Builder()
    subgraph = table(0, vector(table(3, builder.CreateString("w" * 100_000)), 20_000))
    builder.Finish(table(2, vector(subgraph, 1)), b"TFL3")
    return ["inspect", written(folder / "m.tflite", builder.Output())]


def message_nesting(folder):
    def field(number, content):
        size, length = len(content), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    graph = field(5, field(9, bytes(1 << 20)))
    for _ in range(200):
        graph = field(1, field(5, field(6, graph)))  # A node's attribute's graph.
    return ["inspect", written(folder / "m.onnx", b"\x08\x08" + field(7, graph))]


def node_outputs(folder):
    nodes = [tf_node(f"n{number}", "Unpack", num={"i": 1 << 20}) for number in range(5)]
    return ["graph", save_graph_def(folder / "m.pb", nodes)]


def keras_model(folder, config):
    members = {"metadata.json": '{"keras_version": "3.0.0"}', "config.json": json.dumps(config)}
    with h5py.File(weights := io.BytesIO(), "w") as store:
        store["vars/0"] = np.ones(2)
    return written(folder / "m.keras", zipped(members | {"model.weights.h5": weights.getvalue()}))


def functional(name, inner, calls, output=0):
    """A model that applies the inner layer so many times in a row."""

    def tensor(*history):
        return {"class_name": "__keras_tensor__", "config": {"keras_history": history}}

    sources = [("x", 0, 0), *(("inner", number, 0) for number in range(calls - 1))]
    first = {"class_name": "InputLayer", "name": "x", "config": {"name": "x", "batch_shape": [1, 2]}}
    inner = inner | {
        "name": "inner",
        "inbound_nodes": [{"args": [tensor(*each)], "kwargs": {}} for each in sources],
    }
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", calls - 1, output]]}
    return {"class_name": "Functional", "config": {"name": name, "layers": [first, inner], **ends}}


RELU = {"class_name": "ReLU", "module": "keras.layers", "config": {"name": "inner"}}


def keras_outputs(folder):
    return ["graph", keras_model(folder, functional("m", RELU, 1, output=1 << 40))]


def keras_calls(folder):
    config = RELU
    for _ in range(12):
        config = functional("inner", config, 10)
    return ["graph", keras_model(folder, config)]


def keras_directions(folder):
    config = RELU
    for _ in range(60):
        config = {"class_name": "Bidirectional", "module": "keras.layers", "config": {"layer": config}}
    return ["graph", keras_model(folder, functional("m", config, 1))]


def keras_backward_only(folder):
    config = {"class_name": "Bidirectional", "module": "keras.layers", "config": {"backward_layer": RELU}}
    return ["graph", keras_model(folder, functional("m", config, 1))]


def partitioned_axes(folder):
    """Ranks that each hold a corner of a tensor of nine axes."""
    for rank in range(2):
        offsets = json.dumps({"w": {"saved_offsets": [rank] * 9}})
        path = folder / f"shard-0000{rank + 1}-model-00001-of-00001.safetensors"
        save_file({"w": np.ones([1] * 9, "f4")}, path, {"DCP_SHARDING_INFO": offsets, "DCP_VERSION": "1.0"})
    return ["check", folder]


def axis_length(folder):
    path = save_graph_def(folder / "m.pb", [tf_constant("w", [1 << 25, 1], float_val=[1])])
    return ["get-tensor", path, "w", "--axis", "0"]


def example_values(folder):
    string, shape = {"type": 7}, {"dim": [{"size": 1 << 30}]}
    none = {"list": {}}
    parser = tf_node(
        "y",
        "ParseSingleExample",
        "x",
        "default",
        num_sparse={"i": 0},
        sparse_keys=none,
        sparse_types=none,
        dense_keys={"list": {"s": [b"a"]}},
        Tdense={"list": {"type": [1]}},
        dense_shapes={"list": {"shape": [shape]}},
    )
    nodes = [
        tf_node("x", "Placeholder", dtype=string, shape={"shape": {}}),
        tf_constant("default", [0]),
        parser,
    ]
    return ["run", save_graph_def(folder / "m.pb", nodes), "--fetch", "y", "--random-inputs"]


def frozen_functions(folder):
    """`extract` would copy each of them."""
    names = [f"f{number}" for number in range(100_002)]
    functions = [{"signature": {"name": name}} for name in names]
    calls = {"list": {"func": [{"name": name} for name in names]}}
    path = save_graph_def(folder / "m.pb", [tf_node("y", "Other", branches=calls)], functions)
    return ["extract", path, "--output", "y", "-o", folder / "out.pb"]


def folders_searched(folder):
    for number in range(600):
        (folder / f"{number:03}").mkdir()
    small_model(folder / "599/m.safetensors")
    return ["inspect", folder]


def folders_deep(folder):
    small_model(folder / "a/b/c/d/e/m.safetensors")
    return ["inspect", folder]


def pickle_folders(folder):
    for number in range(2001):
        (folder / str(number)).mkdir()
    small_model(folder / "m.safetensors")
    return ["check", folder]


def pickle_depth(folder):
    data = pickle.dumps({"w": np.ones(2)})
    inner = data
    for _ in range(9):
        inner = zipped({"inner.zip": inner})
    return ["check", written(folder / "m.zip", zipped({"m.pkl": data, "inner.zip": inner}))]


def pickle_count(folder):
    small_model(folder / "m.safetensors")
    written(folder / "log.pkl", b"\x80\x02N." * 250_001)
    return ["check", folder]


def pickle_line(folder):
    small_model(folder / "m.safetensors")
    written(folder / "log.pkl", b"\x80\x02c" + bytes(65 << 20))
    return ["check", folder]


SAID = {
    pickle_opcodes: "opcodes is 16,777,221, above the limit",
    pickle_sharing: "unfolded contents .* above the limit",
    msgpack_items: "items .* above the limit",
    zip_members: "members is 200,001, above the limit",
    npz_members: "members is 1,000,001, above the limit",
    tar_members: "members is 200,001, above the limit",
    tar_header: "header .* above the limit",
    npy_header: "header .* above the limit",
    quant_state: "Could not tell.* quant_state is 131,072, above the limit",
    tflite_tables: "tables .* above the limit",
    message_nesting: "nesting of messages is 101, above the limit",
    node_outputs: "node outputs .* above the limit",
    keras_outputs: "a layer's outputs .* above the limit",
    keras_calls: "layers' calls .* above the limit",
    keras_directions: "Bidirectional layer lies inside another",
    keras_backward_only: "a layer has no class",
    partitioned_axes: "Could not tell.* partitioned axes is 9, above the limit",
    axis_length: "the axis .* above the limit",
    example_values: "the examples .* above the limit",
    frozen_functions: "functions is 100,001, above the limit",
    folders_searched: "the search stopped after 500 folders",
    folders_deep: "the search stopped 4 folders deep",
    pickle_folders: "Could not tell.* folders is 2,001, above the limit",
    pickle_depth: "Could not tell.* pickles is 7, above the limit",
    pickle_count: "Could not tell.* pickles is 250,001, above the limit",
    pickle_line: "Could not tell.* a line .* above the limit",
}


@pytest.mark.parametrize("command", SAID, ids=lambda each: each.__name__)
def test_a_limit_is_named_and_is_no_verdict(command, tmp_path):
    status, out, err = run_capped({"it": command(tmp_path)})["it"]
    assert status == 2 and re.search(SAID[command], " ".join((out + err).split())), out + err


def test_a_search_that_stops_early_says_so_of_what_it_found(tmp_path):
    small_model(tmp_path / "first/m.safetensors")
    status, _, err = run_capped({"it": folders_deep(tmp_path)})["it"]
    assert status == 0 and "the search stopped 4 folders deep" in err
    assert f"opened {tmp_path / 'first/m.safetensors'}" in err


def test_too_many_nodes_are_refused_before_they_are_planned(tmp_path, monkeypatch):
    """At its real size, the graph alone would pass the cap on memory."""
    monkeypatch.setattr("ckptscope.runtime.planner._MAX_STEPS", 1)
    nodes = [helper.make_node("Neg", ["x"], ["t"]), helper.make_node("Neg", ["t"], ["y"])]
    with pytest.raises(LimitError, match="nodes to run is 2"):
        Session(ckptscope.open(save_onnx(tmp_path / "m.onnx", nodes, inputs=["x"]))).run("y", {"x": [1, 2]})
