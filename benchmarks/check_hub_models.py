"""Check that Hugging Face models read exactly as the safetensors library reads them.

Downloads each model's weights and configuration:  python benchmarks/check_hub_models.py [REPO...]
"""

import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (It teaches numpy the name bfloat16, which safetensors asks for.)
from huggingface_hub import snapshot_download
from safetensors import safe_open

import ckptscope

REPOS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")


def differences(folder: Path, model: ckptscope.Model) -> list[str]:
    found, names = [], set()
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "numpy") as file:
            names.update(file.keys())
            for name in names & set(file.keys()) & set(model.tensors):
                want, got = file.get_tensor(name), model.tensors[name].numpy()
                if (got.dtype, got.shape, got.tobytes()) != (want.dtype, want.shape, want.tobytes()):
                    found.append(f"{name} differs")
    found += [f"{name} is listed by only one" for name in sorted(names ^ set(model.tensors))]
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    found += [f"metadata lacks {key}" for key, value in config.items() if model.metadata.get(key) != value]
    return found + [problem.message for problem in model.problems]


def main() -> int:
    failed = False
    for repo in sys.argv[1:] or REPOS:
        folder = Path(snapshot_download(repo, allow_patterns=["config.json", "model*.safetensors*"]))
        with ckptscope.open(folder) as model:
            found = differences(folder, model)
            nbytes = sum(tensor.nbytes for tensor in model.tensors.values())
            verdict = "; ".join(found) or "identical"
            print(f"{repo}: {len(model.tensors)} tensors, {nbytes / 1e6:.0f} MB: {verdict}")
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
