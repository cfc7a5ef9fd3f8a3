"""Quantize and adapt small models with each library's less usual options, and compare its values with ours.

python -m scripts.check_schemes

It needs transformers, peft, compressed-tensors, torchao and mlx.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import ckptscope


def llama(**changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes, **changes))


def compressed(folder, **weights):
    from compressed_tensors import ModelCompressor
    from compressed_tensors import quantization as q

    model, scheme = llama(), q.QuantizationScheme(targets=["Linear"], weights=q.QuantizationArgs(**weights))
    q.apply_quantization_config(model, q.QuantizationConfig(config_groups={"a": scheme}, ignore=["lm_head"]))
    layers = {name: each for name, each in model.named_modules() if hasattr(each, "weight_scale")}
    for layer in layers.values():
        layer.weight_scale.data.uniform_(0.005, 0.01)
        if not scheme.weights.symmetric:
            layer.weight_zero_point.data.random_(-2, 2)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return ckptscope.open(folder), {f"{name}.weight": each.weight.data for name, each in layers.items()}


def torchao(folder, config):
    from torchao import quantization as q

    model = llama()
    q.quantize_(model, config(q))
    torch.save(model.state_dict(), folder / "model.pt")
    real = {name: each.dequantize() for name, each in model.state_dict().items() if hasattr(each, "qdata")}
    return ckptscope.open(folder), real


def mlx(folder, **settings):
    import mlx.core as mx

    parts = mx.quantize(mx.random.normal((3, 8, 128)), **settings)
    stored = dict(zip(("a.weight", "a.scales", "a.biases"), parts, strict=False))
    mx.save_safetensors(str(folder / "model.safetensors"), stored)
    (folder / "config.json").write_text(json.dumps({"quantization": settings}))
    return ckptscope.open(folder), {"a.weight": mx.dequantize(*parts, **settings, dtype=mx.float32)}


def lora(folder, build, **options):
    import peft

    build().save_pretrained(folder / "base")
    base = build().from_pretrained(folder / "base")
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=3, **options))
    for parameter in (each for each in model.parameters() if each.requires_grad):
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder / "adapter")
    model.merge_and_unload().save_pretrained(folder / "merged")
    from safetensors.torch import load_file

    real = load_file(folder / "merged/model.safetensors")
    return ckptscope.open(folder / "base", adapter=folder / "adapter"), real


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=2))


def convolutional():
    return transformers.ResNetModel(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))


CASES = [
    *(partial(compressed, num_bits=bits, group_size=32, symmetric=False) for bits in (2, 3, 4, 6, 8)),
    partial(compressed, num_bits=4, strategy="channel"),
    partial(compressed, num_bits=8, strategy="tensor"),
    partial(compressed, num_bits=8, type="float", strategy="block", block_structure=[32, 16]),
    partial(compressed, num_bits=8, type="float", strategy="tensor"),
    partial(torchao, config=lambda q: q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32))),
    partial(torchao, config=lambda q: q.Int8DynamicActivationInt8WeightConfig(version=2)),
    *(partial(mlx, bits=bits, group_size=32) for bits in (2, 5, 8)),
    *(partial(mlx, mode=mode) for mode in ("nvfp4", "mxfp8")),
    partial(lora, build=gpt2, target_modules=["c_attn", "c_proj"], use_dora=True),
    partial(lora, build=convolutional, target_modules=["convolution"], use_dora=True),
    partial(lora, build=llama, target_modules=["embed_tokens", "lm_head"], use_dora=True),
    partial(lora, build=partial(llama, attention_bias=True), target_modules=["q_proj"], lora_bias=True),
    partial(lora, build=partial(llama, attention_bias=True), target_modules=["q_proj"], bias="all"),
    partial(lora, build=partial(llama, tie_word_embeddings=True), modules_to_save=["embed_tokens"]),
    partial(lora, build=partial(llama, tie_word_embeddings=True), modules_to_save=["lm_head"]),
]


def main():
    failed = 0
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            model, real = case(Path(folder))
            wrong = [
                name
                for name, want in real.items()
                if not np.allclose(model.weights[name].numpy(), np.asarray(want), rtol=1e-5, atol=1e-6)
            ]
        plain = {key: value for key, value in case.keywords.items() if not callable(value)}
        print(f"{case.func.__name__} {plain}: {len(wrong)} of {len(real)} weights differ", *wrong)
        failed += bool(wrong) or not real
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
