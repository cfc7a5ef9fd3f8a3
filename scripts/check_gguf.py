"""Quantize SmolLM2-135M with llama.cpp, and compare every tensor's bits with the `gguf` package's.

python -m scripts.check_gguf FOLDER [TYPE ...]

It needs `llama-quantize` on the path, as conda-forge's llama.cpp gives it. The models stay in FOLDER.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

import ckptscope

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ("IQ4_XS", "Q4_K_M")


def interleaved(weight, heads):
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def describe(writer, folder, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if each in special else "NORMAL"] for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def convert(target):
    """The model as float16, laid out as llama.cpp's converter does it."""
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(MODEL, file)).parent
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with ckptscope.open(folder / "model.safetensors") as model:
        for name, tensor in model.tensors.items():
            values, layer = tensor.numpy().astype("f2" if tensor.ndim > 1 else "f4"), name.split(".")[-2]
            values = interleaved(values, heads[layer]) if layer in heads else values
            writer.add_tensor(names.get_name(name, (".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def agrees(path):
    kinds, wrong = Counter(), []
    with ckptscope.open(path) as model:
        for stored in gguf.GGUFReader(path).tensors:
            want, got = gguf.dequantize(stored.data, stored.tensor_type), model.weights[stored.name].numpy()
            kinds[stored.tensor_type.name] += 1
            if not np.array_equal(got.astype("f4").view("u4"), want.view("u4")):
                wrong.append(stored.name)
    print(f"{path.name}: {len(wrong)} of {kinds.total()} tensors differ; {dict(kinds)}", *wrong)
    return not wrong


def main(folder, *types):
    source, results = Path(folder, "SmolLM2-135M-F16.gguf"), []
    source.parent.mkdir(parents=True, exist_ok=True)
    if not source.exists():
        convert(source)
    for kind in types or TYPES:
        target = Path(folder, f"SmolLM2-135M-{kind}.gguf")
        if not target.exists():
            subprocess.run(["llama-quantize", source, target, kind], check=True, capture_output=True)
        results.append(agrees(target))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
