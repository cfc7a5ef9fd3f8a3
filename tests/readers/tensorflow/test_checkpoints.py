import contextlib
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import ChecksumError, CkptscopeError
from ckptscope.model import Role, Usage
from ckptscope.readers import AmbiguousModelError
from ckptscope.readers.locating.locate import locate
from ckptscope.readers.locating.training_run import TrainingRun
from ckptscope.readers.tensorflow.locating import is_complete
from ckptscope.sources.local import LocalPath
from tests.support import FIXTURES, copy_of, expected, path_of, sha256

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
FORMATS = {
    **dict.fromkeys(["dtypes", "partitioned", "sharded", "tf2-object"], "tf-checkpoint"),
    **dict.fromkeys(["dtypes-v1", "v1-sharded", "alexnet-v1"], "tf-checkpoint-v1"),
    **dict.fromkeys(["safetensors", "safetensors-sharded"], "safetensors"),
    "savedmodel-tf2": "saved-model",
}


@pytest.mark.parametrize("case", FORMATS)
def test_tensors_are_those_that_the_framework_reads(case):
    model = ckptscope.open(path_of(case))
    assert (model.format, model.problems) == (FORMATS[case], ())
    found = {
        name: {"dtype": t.dtype.name, "shape": list(t.shape), "sha256": sha256(t.numpy())}
        for name, t in pickle.loads(pickle.dumps(dict(model.tensors))).items()
    }
    assert found == expected(case)["tensors"]


@pytest.mark.parametrize("case", ["partitioned", "v1-sharded"])
@pytest.mark.parametrize("size", [7, 64])
def test_blocks_of_a_partitioned_tensor_join_to_the_whole(case, size):
    for name, tensor in ckptscope.open(path_of(case)).tensors.items():
        blocks = [block.copy() for block in tensor.blocks(size + tensor.size // 50)]
        assert sha256(np.concatenate(blocks)) == expected(case)["tensors"][name]["sha256"]


def test_a_missing_v1_shard_is_named(tmp_path):
    folder = copy_of("v1-sharded", tmp_path)
    (folder / "model.ckpt-1200-00001-of-00002").unlink()
    assert "00001-of-00002: is missing" in ckptscope.open(folder).problems[0].message


def test_a_flipped_bit_in_a_v1_file_fails_its_checksum(tmp_path):
    file = copy_of("dtypes-v1", tmp_path) / "dtypes.ckpt"
    data = bytearray(file.read_bytes())
    data[-2000] ^= 1
    file.write_bytes(data)
    model = ckptscope.open(file)
    with pytest.raises(ChecksumError):
        [tensor.numpy() for tensor in model.tensors.values()]


@pytest.mark.parametrize(
    ("case", "name"),
    [("dtypes", "dtypes.ckpt.index"), ("dtypes-v1", "dtypes.ckpt"), ("safetensors", "model.safetensors")],
)
def test_damage_gives_true_values_or_an_error_of_ours(tmp_path, case, name):
    file = copy_of(case, tmp_path) / name
    sound, rng = file.read_bytes(), random.Random(0)
    for _ in range(40):
        at = rng.randrange(-200, 1200)
        file.write_bytes(sound[:at] + rng.randbytes(1) + sound[at:][1 : rng.choice([None, None, 9])])
        with contextlib.suppress(CkptscopeError):
            for key, tensor in ckptscope.open(file).tensors.items():
                found = sha256(tensor.numpy())
                assert not tensor.storage.has_checksum or found == expected(case)["tensors"][key]["sha256"]


@pytest.mark.parametrize(
    ("case", "slot"),
    [("tf2-object", "Adam/m/conv2d/kernel"), ("tf2-keras3-object", "adam/conv2d_kernel_momentum")],
)
def test_object_checkpoints_give_names_roles_and_owners(case, slot):
    model = ckptscope.open(path_of(case))
    assert model.tensors.aliases == expected(case)["object_names"]
    assert model.usage[model.tensors[slot].name] == Usage(Role.OPTIMIZER, model.tensors["conv2d/kernel"].name)
    parameters = {name for key, name in model.tensors.aliases.items() if model.role(key) is Role.PARAMETER}
    words = ("kernel", "bias", "gamma", "beta")
    assert parameters == {n for n in model.tensors.aliases.values() if n.endswith(words) and "Adam" not in n}
    assert model.role(f"save_counter{VALUE}") is Role.COUNTER


def test_roles_and_the_stored_step_need_no_graph(tmp_path):
    run = copy_of("catsdogs-run", tmp_path)
    for meta in run.glob("*.meta"):
        meta.unlink()
    model = ckptscope.open(run)
    assert model.usage["conv1/weights/Adam_1"] == Usage(Role.OPTIMIZER, "conv1/weights")
    assert model.role("optimizer/beta1_power") is Role.OPTIMIZER
    assert model.role("conv1/weights") is Role.PARAMETER
    assert model.global_step == model.tensors["optimizer/global_step"].numpy()


def test_a_run_lists_its_checkpoints_in_order(tmp_path):
    run = copy_of("diverged-run", tmp_path)
    steps = expected("diverged-run")["steps"]
    (run / f"model.ckpt-{steps[1]}.data-00000-of-00001").unlink()
    found = [(each.step, is_complete(each)) for each in TrainingRun(run).checkpoints()]
    assert found == [(step, step != steps[1]) for step in steps]
    assert TrainingRun(FIXTURES / "safetensors").checkpoints() == []


def find_models(folder):
    try:
        return [locate(folder).path]
    except AmbiguousModelError as error:
        return error.candidates


def test_a_checkpoint_comes_before_single_files():
    assert find_models(FIXTURES / "converted-pair") == [path_of("converted-pair")]
    assert len(find_models(FIXTURES / "finetuned-pair")) == 2


@pytest.mark.parametrize(
    "part", ["saved_model.pb", "fingerprint.pb", "variables", "variables/variables.index"]
)
def test_any_part_of_a_saved_model_opens_the_whole(part):
    model = ckptscope.open(FIXTURES / "savedmodel-tf2" / part)
    assert (model.format, model.path) == ("saved-model", str(FIXTURES / "savedmodel-tf2"))
    assert set(model.tensors) == set(expected("savedmodel-tf2")["tensors"])


@pytest.mark.parametrize("case", ["sharded", "v1-sharded", "savedmodel-tf1", "safetensors-sharded"])
def test_files_are_found_by_name_where_folders_cannot_be_listed(monkeypatch, case):
    monkeypatch.setattr(LocalPath, "children", lambda self: None)
    for path in (path_of(case), FIXTURES / case):
        assert set(ckptscope.open(path).tensors) == set(expected(case)["tensors"])


@pytest.mark.parametrize(
    ("file", "format"),
    [
        pytest.param("alexnet/model-330000.meta", "tf-graph", id="O26"),
        ("frozen-pb/frozen_model.pb", "tf-graph"),
        ("add-graph/graph.pbtxt", "tf-graph"),
        ("savedmodel-tf1/saved_model.pb", "saved-model"),
    ],
)
def test_the_content_decides_the_format(tmp_path, file, format):
    (tmp_path / "model.onnx").write_bytes((FIXTURES / file).read_bytes())
    assert ckptscope.open(tmp_path / "model.onnx").format == format


def test_a_wrong_path_gets_the_nearest_model():
    with pytest.raises(CkptscopeError, match=r"Did you mean .*model-330000'"):
        ckptscope.open(FIXTURES / "alexnet" / "model-33000")


def test_listing_imports_no_numpy():
    cases = ["alexnet", "alexnet-v1", "tf2-object", "partitioned", "safetensors"]
    code = f"""
import sys, ckptscope
for path in {list(map(path_of, cases))}:
    sum(tensor.nbytes for tensor in ckptscope.open(path).tensors.values())
sys.exit("numpy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_checkpoint_reader_answers_as_tensorflow_does():
    reader = ckptscope.NewCheckpointReader(path_of("dtypes"))
    true = expected("dtypes")["tensors"]
    assert reader.get_variable_to_shape_map() == {name: entry["shape"] for name, entry in true.items()}
    dtypes = reader.get_variable_to_dtype_map()
    assert {name: each.name for name, each in dtypes.items()} == {n: e["dtype"] for n, e in true.items()}
    assert dtypes["dtype/float32"].as_numpy_dtype is np.float32
    assert reader.has_tensor(b"rank6")
    assert not reader.has_tensor("rank6:0")
    assert type(reader.get_tensor("scalar/float32")) is np.float32
    assert reader.get_tensor("scalar/empty_string") == b""
    assert b"dtype/float16 (DT_HALF) [2,3]\n" in reader.debug_string()


def test_the_debug_string_shows_parts_as_tensorflow_does():
    text = ckptscope.NewCheckpointReader(path_of("partitioned")).debug_string()
    assert text.startswith(b"\0bias\0\1\1\1\x80\x85 (DT_FLOAT) [5]\n\0bias\0\1\1\1\x85\x85 (DT_FLOAT) [5]\n")
    assert b"\nbias " not in text
    assert ckptscope.NewCheckpointReader(path_of("v1-sharded")).debug_string().splitlines() == [
        b"embedding (DT_FLOAT) [20,6], 3 slices",
        b"global_step (DT_INT32) []",
        b"out/biases (DT_FLOAT) [4]",
        b"out/weights (DT_FLOAT) [6,4]",
    ]
