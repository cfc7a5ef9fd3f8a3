"""Weights against their config. Their framework refuses each broken copy, or makes up weights for it."""

import pytest
from safetensors.numpy import load_file, save_file

import ckptscope
from ckptscope.errors import UsageError
from tests.support import FIXTURES, copy_of, edit_json

CASE = "weights/lora-dora"
BASE, ADAPTER = FIXTURES / CASE / "base", FIXTURES / CASE / "adapter"


@pytest.fixture
def copy(tmp_path):
    return copy_of(CASE, tmp_path)


def drop(file, part):
    save_file({name: each for name, each in load_file(file).items() if part not in name}, file)


def faults(path, **options):
    result = ckptscope.check(path, **options)
    return result["verdict"], " ".join(each["message"] for each in result["findings"])


@pytest.mark.parametrize(
    ("part", "said"),
    [
        (".layers.", "2 layers"),
        ("embed_tokens", "'embed_tokens'"),
        ("model.norm", "'norm'"),
        (".mlp.", "'mlp.up_proj'"),
    ],
)
def test_a_part_that_is_absent_everywhere_is_a_fault(copy, part, said):
    drop(copy / "base/model.safetensors", part)
    verdict, message = faults(copy / "base")
    assert verdict == "fail" and said in message


def test_a_tied_embedding_may_be_stored_as_the_head(copy):
    drop(copy / "base/model.safetensors", "embed_tokens")
    edit_json(copy / "base/config.json", lambda config: config.update(tie_word_embeddings=True))
    assert faults(copy / "base") == ("pass", "")


@pytest.mark.parametrize("module", ["mlp.down_proj", "mlp.up_proj", "self_attn.o_proj", "self_attn.k_proj"])
@pytest.mark.parametrize("index", [(slice(4), ...), (..., slice(4))], ids=["rows", "columns"])
def test_either_axis_of_one_layer_must_fit(copy, module, index):
    tensors, name = load_file(file := copy / "base/model.safetensors"), f"model.layers.1.{module}.weight"
    save_file(tensors | {name: tensors[name][index].copy()}, file)
    verdict, message = faults(copy / "base")
    assert verdict == "fail" and name in message


@pytest.mark.parametrize("file", ["base/config.json", "adapter/adapter_config.json"])
@pytest.mark.parametrize(
    ("text", "said"), [('{"a": ', "cut short"), ("version https://git-lfs.github.com/spec/v1\n", "Git LFS")]
)
def test_a_broken_config_is_a_fault_but_the_tensors_are_served(copy, file, text, said):
    (copy / file).write_text(text)
    folder = (copy / file).parent
    verdict, message = faults(folder)
    assert verdict == "fail" and said in message
    assert ckptscope.diff(FIXTURES / CASE / folder.name, folder)["verdict"] == "unknown"
    assert all(each.is_warning for each in ckptscope.open(folder).problems)


def test_an_adapter_is_checked_against_its_own_config(copy):
    assert faults(copy / "adapter") == ("pass", "")
    edit_json(copy / "adapter/adapter_config.json", lambda config: config.update(r=64))
    assert "the rank 64" in faults(copy / "adapter")[1]
    drop(copy / "adapter/adapter_model.safetensors", "lora_B")
    assert "config needs lora_A, lora_B" in faults(copy / "adapter")[1]


def test_an_adapter_that_lacks_a_targeted_layer_gives_a_warning(copy):
    assert not ckptscope.open(BASE, adapter=ADAPTER).problems
    drop(copy / "adapter/adapter_model.safetensors", "layers.1.")
    (problem,) = ckptscope.open(BASE, adapter=copy / "adapter").problems
    assert problem.is_warning and "model.layers.1.mlp.up_proj.weight" in problem.message
    edit_json(copy / "adapter/adapter_config.json", lambda config: config.update(layers_to_transform=0))
    assert not ckptscope.open(BASE, adapter=copy / "adapter").problems


def test_an_adapter_is_not_restored_into_its_base():
    with pytest.raises(UsageError, match="adapter="):
        ckptscope.check(ADAPTER, restore_into=BASE)


def test_an_export_from_python_returns_its_warnings(tmp_path):
    (warning,) = ckptscope.export(BASE, tmp_path / "merged")["warnings"]
    assert "TensorFlow checkpoint" in warning and "shard_size" in warning
