"""SmolLM2, to GGUF by llama.cpp's converter and quantizer."""

import subprocess
import sys
from pathlib import Path

from scripts.check_gguf import MODEL


def conversions(folder, checkout):
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        source = Path(hf_hub_download(MODEL, file)).parent
    whole, *quantized = (folder / f"smollm2-{each}.gguf" for each in ("F16", "Q8_0", "Q4_K_M", "IQ4_XS"))
    script = [
        sys.executable,
        checkout / "convert_hf_to_gguf.py",
        source,
        "--outtype",
        "f16",
        "--outfile",
        whole,
    ]
    commands = {whole: script}
    commands |= {each: ["llama-quantize", whole, each, each.stem.partition("-")[2]] for each in quantized}
    for target, command in commands.items():
        if not target.exists():
            subprocess.run(command, check=True, capture_output=True)
    return [(source, target) for target in commands]
