"""Small files that declare huge things get a quick answer or refusal, under a cap on memory and time."""

import io
import itertools
import re
import struct
import sys

import h5py
import numpy as np
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

from scripts.fuzz.zips import zipped
from tests.hostile.models import (
    every_command,
    run_capped,
    save_graph_def,
    save_onnx,
    save_safetensors,
    tf_constant,
    tf_node,
    written,
)

TERABYTE = [1 << 19, 1 << 19]
NEED_THE_VALUES = ("stats", "histogram", "csv", "check", "diff", "export", "run")


def constant(folder, name, shape, **values):
    nodes = [tf_constant("ww", shape, **values), tf_node("y", "Identity", "ww")]
    return save_graph_def(folder / f"{name}.pb", nodes)


def sparse(folder, name, shape):
    tensor = helper.make_sparse_tensor(
        from_array(np.ones(1, "f4"), "ww"), from_array(np.zeros(1, "i8")), shape
    )
    return save_onnx(
        folder / f"{name}.onnx", [helper.make_node("Neg", ["ww"], ["y"])], sparse_initializer=[tensor]
    )


def calls(folder, name, depth, width):
    """Functions that each call the one before `width` times."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    functions = [
        helper.make_function("own", "f0", ["x"], ["y"], [helper.make_node("Neg", ["x"], ["y"])], opsets)
    ]
    for level in range(depth):
        values = ["x", *(f"t{n}" for n in range(width - 1)), "y"]
        nodes = [helper.make_node(f"f{level}", [a], [b], domain="own") for a, b in itertools.pairwise(values)]
        functions.append(helper.make_function("own", f"f{level + 1}", ["x"], ["y"], nodes, opsets))
    nodes = [helper.make_node(f"f{depth}", ["x"], ["t"], domain="own"), helper.make_node("Neg", ["t"], ["y"])]
    return save_onnx(folder / f"{name}.onnx", nodes, inputs=["x"], functions=functions)


def backtracking(folder):
    text = helper.make_tensor("text", helper.TensorProto.STRING, [1], [b"a" * 100])
    node = helper.make_node("RegexFullMatch", ["text"], ["y"], pattern="(a+)+b")
    return save_onnx(folder / "regex.onnx", [node], [text])


def huge_header(folder):
    """The file has a hole, so it takes no room."""
    with (path := folder / "header.safetensors").open("wb") as file:
        file.write((1 << 30).to_bytes(8, "little") + b'{"')
        file.seek(1 << 30)
        file.write(b'":{}}    ')
    return path


def declared(folder, name, shape):
    entry = {"dtype": "U8", "shape": shape, "data_offsets": [0, 0]}
    return save_safetensors(folder / f"{name}.safetensors", {"w": entry})


def npy_start(shape):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def inflating(folder):
    data = bytearray(zipped({"w.npy": npy_start((1 << 29,))}, method=8))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, (1 << 31) + 128)
    return written(folder / "inflating.npz", data)


def cut_in_its_strings(folder):
    with h5py.File(file := io.BytesIO(), "w") as store:
        store["w"], store.attrs["model_config"] = np.ones(2), "{}"
    data = file.getvalue()
    return written(folder / "cut.h5", data[: data.index(b"GCOL") + 36])


REFUSED = {
    "header": (huge_header, "above the limit"),
    "rank": (lambda f: declared(f, "rank", [0] * 10_000), "the rank is 10,000, above the limit"),
    "elements": (lambda f: declared(f, "count", [0, 1 << 40, 1 << 40]), "element count.*above the limit"),
    "json nesting": (lambda f: save_safetensors(f / "deep.safetensors", b'{"w":' + b"[" * 100_000), "JSON"),
    "text nesting": (
        lambda f: written(f / "deep.pbtxt", b"node { " + b"attr { value { func { " * 100_000),
        "nested more than 100 deep",
    ),
    "array nesting": (
        lambda f: written(
            f / "deep.gguf", struct.pack("<4sIQQQI", b"GGUF", 3, 0, 1, 0, 9) + struct.pack("<IQ", 9, 1) * 9999
        ),
        "nesting.*above the limit",
    ),
    "missing values": (lambda f: written(f / "w.npy", npy_start(tuple(TERABYTE))), "cut short"),
    "decompressed size": (inflating, "compressed bytes cannot hold"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    huge = {
        "numbers": constant(folder, "numbers", TERABYTE, float_val=[1]),
        "strings": constant(folder, "strings", [1 << 24], string_val=[b"x" * 65536]),
        "sparse": sparse(folder, "sparse", TERABYTE),
    }
    commands = {
        (name, key): args
        for name, path in huge.items()
        for key, args in every_command(path, "ww", "y", folder).items()
    }
    commands |= {name: ["inspect", make(folder), "--stats"] for name, (make, _) in REFUSED.items()}
    for name, path in (("wide", calls(folder, "wide", 12, 30)), ("deep", calls(folder, "deep", 70, 1))):
        commands |= {
            (name, key): args
            for key, args in every_command(path, "x", "t", folder).items()
            if key in ("node", "run")
        }
    commands["slice"] = ["get-tensor", huge["numbers"], "ww[-1, :2]", "--json"]
    commands["empty rows"] = ["get-tensor", constant(folder, "empty", [1 << 40, 0]), "ww", "--json"]
    commands["gigabytes"] = ["run", sparse(folder, "gigabytes", [3, 1 << 28]), "--fetch", "y"]
    commands["heap"] = ["inspect", cut_in_its_strings(folder)]
    commands["regex"] = ["run", backtracking(folder), "--fetch", "y"]
    return run_capped(commands)


def test_no_command_runs_out_of_memory_or_fails_unexpectedly(outcomes):
    assert {
        key: err for key, (_, _, err) in outcomes.items() if "out of memory" in err or "unexpected" in err
    } == {}


@pytest.mark.parametrize("name", ["numbers", "strings", "sparse"])
def test_a_terabyte_is_listed_and_never_built(outcomes, name):
    assert (outcomes[name, "inspect"].status, outcomes[name, "graph"].status) == (0, 0)
    assert "ww" in outcomes[name, "inspect"].out
    for key in ("csv", "export", "run") if name == "sparse" else NEED_THE_VALUES:
        status, out, err = outcomes[name, key]
        assert "above the limit" in out + err, key
        assert status or "is not checked" in out, key


def test_a_sparse_terabyte_is_scanned_from_its_entries(outcomes):
    assert [outcomes["sparse", key].status for key in ("stats", "histogram", "check", "diff")] == [0] * 4
    assert "3.638e-12" in outcomes["sparse", "stats"].out  # The mean, 2**-38.


def test_a_slice_of_a_terabyte_is_read(outcomes):
    assert '"values": [1.0, 1.0]' in outcomes["slice"].out


@pytest.mark.parametrize("name", REFUSED)
def test_what_goes_past_a_limit_is_refused(outcomes, name):
    status, out, err = outcomes[name]
    assert status == 2 and re.search(REFUSED[name][1], out + err)


@pytest.mark.parametrize("name", ["wide", "deep"])
def test_endless_calls_are_shown_but_not_run(outcomes, name):
    assert outcomes[name, "node"].status == 0
    assert "above the limit" in outcomes[name, "run"].err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to the cap on memory")
def test_a_run_names_the_tensor_that_does_not_fit_in_memory(outcomes):
    assert "'ww': its 3,221,225,472 bytes do not fit in memory" in outcomes["gigabytes"].err


def test_a_cut_heap_does_not_hang_hdf5(outcomes):
    assert "cut short" in outcomes["heap"].out


def test_endless_empty_rows_are_not_spelt_out(outcomes):
    assert "1,099,511,627,776 empty rows" in outcomes["empty rows"].err


def test_a_models_regular_expression_does_not_backtrack(outcomes):
    assert outcomes["regex"].status == 0 and "false" in outcomes["regex"].out.lower()
