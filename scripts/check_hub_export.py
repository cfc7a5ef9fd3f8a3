"""Export SmolLM2-135M in shards, alone and with a LoRA adapter merged, and compare transformers' logits.

python -m scripts.check_hub_export
"""

import sys
import tempfile
from pathlib import Path

import peft
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import ckptscope
from scripts.check_gguf import MODEL


def logits(folder, model=None):
    ids = AutoTokenizer.from_pretrained(folder)("The capital of France is", return_tensors="pt").input_ids
    with torch.no_grad():
        return (model or AutoModelForCausalLM.from_pretrained(folder)).float()(ids).logits


def agrees(what, got, want, tolerance):
    error = float((got - want).abs().max() / want.abs().max())
    print(f"{what}: the logits differ by {error:.2g} of the largest")
    return error <= tolerance


def main():
    base = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        shards, adapter, merged = (Path(scratch, name) for name in ("shards", "adapter", "merged"))
        ckptscope.export(MODEL, shards, shard_size="100MB")
        plain = logits(base)
        results = [agrees("in shards", logits(shards), plain, 0)]

        torch.manual_seed(0)
        options = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), options)
        for name, parameter in adapted.named_parameters():
            if "lora_B" in name:
                parameter.data.normal_(std=0.02)
        adapted.save_pretrained(adapter)
        ckptscope.export(base, merged, adapter=adapter, shard_size="100MB")
        want = logits(base, adapted.merge_and_unload())
        # Both round to bfloat16, and a sum that is near a tie may round either way.
        results.append(agrees("merged", logits(merged), want, 1e-3))
        results.append(not agrees("not merged, which must differ", plain, want, 0.01))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
