"""LoRA adapters, against PEFT's own merges."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ckptscope
from ckptscope.errors import CkptscopeError, UnsupportedError, UsageError
from tests.support import FIXTURES, copy_of, edit_json

CASES = ["lora-patterns", "lora-gpt2", "lora-dora"]
WEIGHTS = FIXTURES / "weights"


@pytest.mark.parametrize("case", CASES)
def test_the_adapted_weights_are_those_of_pefts_merge(case):
    weights = ckptscope.open(WEIGHTS / case / "base", adapter=WEIGHTS / case / "adapter").weights
    merged = load_file(WEIGHTS / case / "merged/model.safetensors")
    assert set(weights) == set(merged)
    for name, want in merged.items():
        np.testing.assert_allclose(weights[name].numpy(), want, 1e-4, 1e-6)
        assert np.array_equal(weights[name][..., 1:5], weights[name].numpy()[..., 1:5])


@pytest.mark.parametrize("case", CASES)
def test_an_adapter_for_another_base_is_refused_by_its_layers(case):
    with pytest.raises(UsageError, match=r"(?s)does not fit .*another-base.*\.weight'"):
        ckptscope.open(WEIGHTS / case / "another-base", adapter=WEIGHTS / case / "adapter")


def test_a_quantized_base_is_merged_only_into_real_values(tmp_path):
    base, adapter = WEIGHTS / "lora-on-nf4/base", WEIGHTS / "lora-on-nf4/adapter"
    with pytest.raises(UsageError, match="dequantize=True"):
        ckptscope.export(base, tmp_path / "out.safetensors", adapter=adapter)
    ckptscope.export(base, tmp_path / "out.npz", adapter=adapter, dequantize=True)
    got = np.load(tmp_path / "out.npz")["model.layers.0.self_attn.v_proj.weight"]
    np.testing.assert_allclose(got, np.load(WEIGHTS / "lora-on-nf4/real.npz")["w0"], 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"use_something_new": True}, "use_something_new"),
        ({"alpha_pattern": {"(?!a)b": 1}}, "looks ahead"),
        ({"r": 5}, "the rank 5"),
        ({"lora_alpha": "9"}, "no number"),
        ({"use_dora": False}, "lora_magnitude_vector"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(settings, said, tmp_path):
    case = copy_of("weights/lora-dora", tmp_path)
    edit_json(case / "adapter/adapter_config.json", lambda config: config.update(settings))
    with pytest.raises(CkptscopeError, match=said):
        ckptscope.open(case / "base", adapter=case / "adapter")


def test_a_tensor_of_an_unknown_kind_is_refused(tmp_path):
    case = copy_of("weights/lora-dora", tmp_path)
    file, name = case / "adapter/adapter_model.safetensors", "base_model.model.lm_head.lora_E"
    save_file(load_file(file) | {name: np.ones(2, "f4")}, file)
    with pytest.raises(UnsupportedError, match="lora_E"):
        ckptscope.open(case / "base", adapter=file)


def test_a_base_without_the_first_scope_takes_the_adapter(tmp_path):
    case = WEIGHTS / "lora-gpt2"
    bare = {
        name.removeprefix("transformer."): v for name, v in load_file(case / "base/model.safetensors").items()
    }
    save_file(bare, tmp_path / "bare.safetensors")
    got = ckptscope.open(tmp_path, adapter=case / "adapter").weights["h.0.attn.c_proj.weight"].numpy()
    want = load_file(case / "merged/model.safetensors")["transformer.h.0.attn.c_proj.weight"]
    np.testing.assert_allclose(got, want, 1e-4, 1e-6)


def test_adapting_a_tied_embedding_leaves_the_output_layer_as_it_was(tmp_path):
    case = copy_of("weights/lora-patterns", tmp_path)
    for file in ("base/model.safetensors", "adapter/adapter_model.safetensors"):
        save_file({k: v for k, v in load_file(case / file).items() if "lm_head" not in k}, case / file)
    edit_json(case / "base/config.json", lambda config: config.update(tie_word_embeddings=True))
    ckptscope.export(case / "base", tmp_path / "out", adapter=case / "adapter", shard_size="1GB")
    out, before = ckptscope.open(tmp_path / "out"), load_file(case / "base/model.safetensors")
    assert out.metadata["tie_word_embeddings"] is False
    assert np.array_equal(out.weights["lm_head.weight"].numpy(), before["model.embed_tokens.weight"])
