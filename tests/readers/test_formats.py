"""What holds for PyTorch, GGUF, Keras, TFLite and numpy files alike, and how a folder chooses among them."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import ChecksumError, CkptscopeError
from ckptscope.model.storage import strided
from tests.support import FIXTURES, cases_with, copy_of, expected, path_of, sha256

CASES = [
    case for case in cases_with("tensors") if case.startswith(("torch", "gguf", "keras", "tflite", "npz"))
]
ONE_OF_EACH = [
    "torch-training",
    "torch-legacy",
    "gguf",
    "keras-h5",
    "keras-v3",
    "tflite",
    "npz",
    "npz-compressed",
]


def hashes(case):
    return {
        name: want.get("dequantized_sha256", want["sha256"])
        for name, want in expected(case)["tensors"].items()
    }


def changed(case, folder, change):
    original = Path(path_of(case))
    (folder / original.name).write_bytes(change(original.read_bytes()))
    return folder / original.name


def outcome(path):
    """All that is said to be wrong, and the hashes of what can be read."""
    try:
        model = ckptscope.open(path)
    except CkptscopeError as error:
        return str(error), {}
    said, served = [problem.message for problem in model.problems], {}
    with model:
        for name, tensor in model.tensors.items():
            try:
                served[name] = sha256(tensor.numpy())
            except CkptscopeError as error:
                said.append(str(error))
    return "\n".join(said), served


@pytest.mark.parametrize("case", CASES)
def test_tensors_are_as_their_framework_reads_them(case):
    with ckptscope.open(path_of(case)) as model:
        assert not model.problems
        listed = {name: (tensor.dtype.name, list(tensor.shape)) for name, tensor in model.tensors.items()}
        assert listed == {
            name: (want["dtype"], want["shape"]) for name, want in expected(case)["tensors"].items()
        }
        for name, want in hashes(case).items():
            tensor = pickle.loads(pickle.dumps(model.tensors[name]))
            whole = tensor.numpy()
            assert sha256(whole) == want, name
            if tensor.size:
                assert sha256(np.concatenate([block.copy() for block in tensor.blocks(37)])) == want, name
                start, stop = tensor.size // 3, tensor.size - tensor.size // 5
                assert sha256(tensor.storage.read(start, stop)) == sha256(whole.reshape(-1)[start:stop]), name


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_an_empty_file_is_called_so(case, tmp_path):
    assert "empty file" in outcome(changed(case, tmp_path, lambda data: b""))[0]


@pytest.mark.parametrize("case", ONE_OF_EACH)
@pytest.mark.parametrize("share", [0.002, 0.1, 0.5, 0.9])
def test_a_cut_file_names_the_cause_and_serves_no_wrong_value(case, share, tmp_path):
    said, served = outcome(changed(case, tmp_path, lambda data: data[: int(len(data) * share)]))
    assert "cut short" in said
    assert served.items() <= hashes(case).items()


@pytest.mark.parametrize(
    "case", ["torch-training", "torch-legacy", "gguf", "keras-h5", "npz", "npz-compressed"]
)
def test_a_cut_file_serves_what_is_whole(case, tmp_path):
    _, served = outcome(changed(case, tmp_path, lambda data: data[: len(data) * 7 // 10]))
    assert 0 < len(served) < len(hashes(case))


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_text_mode_transfer_is_named(case, tmp_path):
    said, served = outcome(changed(case, tmp_path, lambda data: data.replace(b"\n", b"\r\n")))
    assert "text-mode" in said
    assert served.items() <= hashes(case).items()


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("torch-training", "model.mix.weight"),
        ("torch-training", "views.window"),
        ("keras-v3", "layers/dense/vars/0"),
        ("npz", "arr_0"),
    ],
)
def test_a_flipped_bit_in_a_zip_fails_its_checksum(case, name, tmp_path):
    with ckptscope.open(path_of(case)) as model:
        start = model.tensors[name].numpy().tobytes()[:4]
    path = changed(case, tmp_path, lambda data: data.replace(start, bytes([start[0] ^ 1]) + start[1:]))
    with ckptscope.open(path) as model, pytest.raises(ChecksumError, match=name):
        model.tensors[name].numpy()


def test_listing_imports_no_numpy():
    paths = [path_of(case) for case in ("torch-state-dict", "gguf", "tflite-int8", "npz")]
    code = f"import sys, ckptscope; [ckptscope.open(p) for p in {paths!r}]; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_hugging_face_folder_is_one_model_with_its_configuration():
    for path in (FIXTURES / "torch-sharded", FIXTURES / "torch-sharded/pytorch_model-00002-of-00002.bin"):
        with ckptscope.open(path) as model:
            assert (model.format, len(model.tensors)) == ("pytorch", 9)
            assert model.metadata == {"model_type": "tiny", "hidden_size": 4}


@pytest.mark.parametrize("has_config", [True, False])
def test_safetensors_come_before_bin_and_a_trainers_files(has_config, tmp_path):
    folder = copy_of("torch-sharded", tmp_path)
    for file in folder.glob("pytorch_model*" if has_config else "[pc]*"):
        file.unlink()
    for name in ("pytorch_model.bin", "optimizer.pt"):
        shutil.copy(path_of("torch-state-dict"), folder / name)
    shutil.copy(path_of("safetensors"), folder / "model.safetensors")
    with ckptscope.open(folder) as model:
        assert model.format == "safetensors"


def test_numpy_files_come_last_in_a_folder(tmp_path):
    shutil.copy(path_of("npz"), tmp_path)
    with ckptscope.open(tmp_path) as model:
        assert model.format == "npz"
    copy_of("gguf", tmp_path)
    with ckptscope.open(tmp_path) as model:
        assert model.format == "gguf"
    shutil.copy(path_of("tflite"), tmp_path / "nameless")
    with ckptscope.open(tmp_path) as model:
        assert model.format == "tflite"


@pytest.mark.parametrize(
    "numbers", [("00000-of-00002", "00001-of-00002"), ("00001-of-000002", "00002-of-000002")]
)
def test_shards_may_count_from_0_or_have_a_longer_count(tmp_path, numbers):
    for file, number in zip(sorted((FIXTURES / "torch-sharded").glob("*-of-*")), numbers, strict=True):
        shard = shutil.copy(file, tmp_path / f"model-{number}.bin")
    for path in (shard, tmp_path):
        model = ckptscope.open(path)
        assert (set(model.tensors), model.problems) == (set(hashes("torch-sharded")), ())


def test_check_does_not_claim_a_shared_checksum_that_it_skipped(monkeypatch, capsys):
    monkeypatch.setattr(strided, "_MAX_VERIFIED_LOCAL_NBYTES", 0)
    for case, says in (("keras-v3", "There is no checksum"), ("torch-training", "have no checksum")):
        assert main(["check", path_of(case)]) == 0
        report = capsys.readouterr().out
        assert says in report
        assert "verified" not in report
