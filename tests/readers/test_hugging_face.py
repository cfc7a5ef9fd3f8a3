"""Which files of a Hugging Face folder are the model, and which of its tensors are parameters."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.errors import NotFoundError
from tests.support import run_json


def save(folder, value, name="model.safetensors", **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "test", **config}))
    save_file({"w": np.full(2, value, "f4")}, folder / name)


def value_of(path):
    return ckptscope.open(path).tensors["w"].numpy()[0]


def test_one_file_comes_before_an_index_and_the_other_save_is_named(tmp_path):
    shard = "model-00001-of-00001.safetensors"
    save(tmp_path, 1)
    save(tmp_path, 2, shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    (problem,) = ckptscope.open(tmp_path).problems
    assert (value_of(tmp_path), problem.is_warning, shard in problem.message) == (1, True, True)
    assert value_of(tmp_path / "model.safetensors.index.json") == 2


def test_a_variant_opens_only_by_its_name(tmp_path):
    save(tmp_path, 1)
    save(tmp_path, 2, "model.fp16.safetensors")
    assert "model.fp16.safetensors" in ckptscope.open(tmp_path).notes[0]
    assert (value_of(tmp_path), value_of(tmp_path / "model.fp16.safetensors")) == (1, 2)


def test_the_config_may_name_the_file(tmp_path):
    save(tmp_path, 1)
    save(tmp_path, 2, "best.safetensors", transformers_weights="best.safetensors")
    assert value_of(tmp_path) == 2


def test_a_trainers_folder_opens_as_its_last_checkpoint(tmp_path):
    for step in (90, 100):
        save(tmp_path / f"checkpoint-{step}", step)
    assert (value_of(tmp_path), ckptscope.open(tmp_path).step) == (100, 100)


def test_a_name_on_the_hub_opens_from_the_cache_or_says_how_to_reach_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--org--tiny"
    for commit in (1, 2):
        save(repository / f"snapshots/abc{commit}", commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc2")
    assert (value_of("org/tiny"), value_of("org/tiny@abc1")) == (2, 1)
    with pytest.raises(NotFoundError, match="hf://org/other"):
        ckptscope.open("org/other")


@pytest.mark.parametrize(("is_tied", "count"), [(True, 40), (False, 80)])
def test_masks_and_a_tied_copy_are_not_counted(is_tied, count, tmp_path, capsys):
    save(tmp_path, 0, tie_word_embeddings=is_tied)
    table, mask = np.arange(40, dtype="f4").reshape(10, 4), np.tril(np.ones((1, 1, 8, 8), "f4"))
    save_file(
        {"wte.weight": table, "lm_head.weight": table, "h.0.attn.bias": mask}, tmp_path / "model.safetensors"
    )
    assert run_json(capsys, "inspect", tmp_path)["parameters"] == count
