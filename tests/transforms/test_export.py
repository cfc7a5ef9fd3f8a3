import json
import os

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file

import ckptscope
from ckptscope.cli.main import main
from ckptscope.readers.tensorflow.schema import parse
from tests.support import FIXTURES, copy_of, expected, path_of, sha256

ALEXNET = path_of("alexnet")
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(capsys, *args, status=0):
    assert main(["export", *map(str, args)]) == status
    return capsys.readouterr()


def hashes(case):
    return {name: tensor["sha256"] for name, tensor in expected(case)["tensors"].items()}


def read_back(prefix):
    with ckptscope.open(prefix) as model:
        return {name: tensor.numpy() for name, tensor in model.tensors.items()}


def saved(**arrays):
    save_file(arrays, "in.safetensors")
    return "in.safetensors"


@pytest.mark.parametrize(
    ("output", "load"), [("a.safetensors", load_file), ("a.npz", np.load), ("a.ckpt-5", read_back)]
)
@pytest.mark.parametrize("case", ["alexnet", "partitioned", "v1-sharded", "onnx-external-data"])
def test_values_read_back_bit_for_bit(case, output, load, capsys):
    export(capsys, path_of(case), "-o", output)
    assert {name: sha256(values) for name, values in load(output).items()} == hashes(case)


def stored_bytes(prefix):
    with ckptscope.open(prefix) as model:
        places = {name: getattr(t.storage, "stored", t.storage) for name, t in model.tensors.items()}
        return {name: (place.span.read(), place.crc) for name, place in places.items()}


def test_checkpoint_of_every_type_has_the_bytes_and_checksums_that_tensorflow_wrote(capsys):
    export(capsys, path_of("dtypes"), "-o", "a")
    assert stored_bytes("a") == stored_bytes(path_of("dtypes"))
    assert {name: sha256(values) for name, values in read_back("a").items()} == hashes("dtypes")


def test_long_index_spans_several_blocks(capsys):
    arrays = {f"{n:04}/{'x' * 200}": np.array(n) for n in range(3000)}
    export(capsys, saved(**arrays), "-o", "a")
    assert os.path.getsize("a.index") > 2 * 256 * 1024
    assert read_back("a") == arrays


def test_safetensors_is_aligned_and_keeps_its_metadata(capsys):
    save_file({"a": np.ones(3, "i1"), "b": np.ones(3, "f4")}, "in.safetensors", {"format": "pt"})
    export(capsys, "in.safetensors", "-o", "a.safetensors", "--dtype", "float64")
    with safe_open("a.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
        assert file.offset_keys() == ["b", "a"]


def test_renames_apply_in_order_and_split_at_the_first_equals_sign(capsys):
    rules = ["--rename", r"^fc(\d)=dense\1", "--rename", "dense1/W=k=v", "--rename", "absent=x"]
    told = export(capsys, ALEXNET, "-o", "a.npz", "--match", "fc1", "--drop-optimizer", *rules)
    assert sorted(np.load("a.npz")) == ["dense1/b", "k=v"]
    assert "'absent=x' matches no name" in told.err


@pytest.mark.parametrize("rule", ["no-equals", "(=x", r"W=\3", r"W=\g<name>"])
def test_bad_rename_is_refused(rule, capsys):
    assert "--rename" in export(capsys, ALEXNET, "-o", "a.npz", "--rename", rule, status=2).err


def test_every_fault_of_the_plan_is_told_at_once(capsys):
    rules = ["--rename", "dtype/int(8|16)=same", "--rename", "dtype/bool=__metadata__"]
    told = export(capsys, path_of("dtypes"), "-o", "a.safetensors", "--dry-run", *rules, status=2).err
    for words in ("no type string", "no type complex128", "would become 'same'", "named '__metadata__'"):
        assert words in told


def test_dry_run_shows_the_plan_and_writes_nothing(capsys):
    args = [ALEXNET, "-o", "a", "--dry-run", "--dtype", "bf16", "--exclude", "conv*", "--drop-optimizer"]
    assert "Would write 7 tensors" in export(capsys, *args).out
    types = {
        each["name"]: each["dtype"] for each in json.loads(export(capsys, *args, "--json").out)["tensors"]
    }
    assert (types["fc1/W"], types["global_step"]) == ("bfloat16", "int64")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("dtype", "ulp"), [("bfloat16", 2**-7), ("float16", 2**-10), ("float8_e4m3fn", 2**-3)]
)
def test_cast_rounds_once_and_ties_to_even(dtype, ulp, capsys):
    steps = np.array([0.5, 0.5 + 2**-35, 1.5, 1.5 - 2**-35])
    values = np.concatenate([1 + ulp * steps, -1 - ulp * steps, [np.nan, 1e-300]])
    export(capsys, saved(w=values), "-o", "a.safetensors", "--dtype", dtype)
    with open("a.safetensors", "rb") as file:
        ((_, tensor),) = deserialize(file.read())
    found = np.frombuffer(tensor["data"], getattr(ml_dtypes, dtype, dtype)).astype("f8")
    nearest = 1 + ulp * np.array([0, 1, 2, 1])
    np.testing.assert_array_equal(found, [*nearest, *-nearest, np.nan, 0])


@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [("float16", [65519, np.inf], 65520), ("float8_e4m3fn", [464], -465), ("float8_e4m3fn", [1], np.inf)],
)
def test_overflow_names_the_tensor_and_the_value(dtype, fits, overflows, capsys):
    path = saved(fine=np.array(fits, "f4"), big=np.array([[np.nan, overflows]], "f4"))
    told = export(capsys, path, "-o", "a.safetensors", "--dtype", dtype, status=2).err
    assert f"'big': the value {overflows} at [0, 1] overflows {dtype}" in told
    assert os.listdir() == [path]
    export(capsys, path, "-o", "a.safetensors", "--dtype", dtype, "--match", "fine")


def test_damaged_source_publishes_nothing(tmp_path, capsys):
    data = copy_of("alexnet", tmp_path) / "model-330000.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-100] + b"\x7f" * 100)
    assert "checksum" in export(capsys, "alexnet", "-o", "a", "--dtype", "float16", status=2).err
    assert os.listdir() == ["alexnet"]


def test_keras_3_weights_under_the_optimizer_are_kept(capsys):
    export(capsys, path_of("tf2-keras3-object"), "-o", "a.safetensors", "--drop-optimizer")
    kept = {name for name in load_file("a.safetensors") if name.startswith("optimizer/")}
    assert kept == {name for name in hashes("tf2-keras3-object") if "/_trainable_variables/" in name}


def test_object_graph_names_only_the_keys_that_are_written(capsys):
    export(capsys, path_of("tf2-object"), "-o", "a", "--drop-optimizer", "--rename", "^model/=net/")
    tensors = read_back("a")
    nodes = parse("TrackableObjectGraph", tensors.pop(OBJECT_GRAPH).item(), where="a").nodes
    assert {attribute.checkpoint_key for node in nodes for attribute in node.attributes} == set(tensors)
    assert f"net/layer_with_weights-0/kernel{VALUE}" in tensors


def test_variable_names_make_a_name_based_checkpoint(capsys):
    export(capsys, path_of("tf2-object"), "-o", "a", "--variable-names", "--match", "model")
    names = expected("tf2-object")["object_names"]
    assert set(read_back("a")) == {name for key, name in names.items() if key.startswith("model/")}


@pytest.mark.parametrize("name", ["a.onnx", "a.pt", "a.safetensor", "a.index", "."])
def test_name_of_something_else_is_refused(name, capsys):
    export(capsys, ALEXNET, "-o", name, status=2)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ("alexnet", ["model-330000"]),
        ("alexnet", ["checkpoint", "--format", "npz"]),
        ("alexnet-v1", ["model-330000"]),
        ("sharded", ["model.ckpt-500"]),
        ("safetensors-sharded", ["model-00002-of-00003.safetensors"]),
    ],
)
def test_input_is_never_replaced_or_shadowed(case, output, tmp_path, capsys):
    folder = copy_of(case, tmp_path)
    told = export(capsys, case, "--force", "-o", folder / output[0], *output[1:], status=2).err
    assert "is an input" in told
    assert sorted(os.listdir(folder)) == sorted(os.listdir(FIXTURES / case))


def test_older_files_under_the_prefix_need_force_and_are_accounted_for(tmp_path, capsys):
    folder = copy_of("sharded", tmp_path)
    (folder / "model.ckpt-500.index").unlink()
    assert "--force" in export(capsys, ALEXNET, "-o", "sharded/model.ckpt-500", status=2).err
    told = export(capsys, ALEXNET, "-o", "sharded/model.ckpt-500", "--force").err
    assert [path.name for path in folder.glob("*.data-*")] == ["model.ckpt-500.data-00000-of-00001"]
    assert "model.ckpt-500.meta was there before" in told


def test_a_dry_run_finds_a_cast_that_overflows(tmp_path, capsys):
    np.savez(tmp_path / "in.npz", w=np.array([1, 7e4], np.float32))
    args = ["export", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.safetensors"), "--dry-run"]
    assert main([*args, "--dtype", "bfloat16"]) == 0
    assert main([*args, "--dtype", "float16"]) == 2
    assert "70000 at [1] overflows float16" in capsys.readouterr().err
