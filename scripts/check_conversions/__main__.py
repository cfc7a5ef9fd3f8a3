"""Convert full-size models with the real converters, and judge each result with `diff --faithful`.

python -m scripts.check_conversions FOLDER [--llama-cpp CHECKOUT] [--only NAME]

Each conversion must pass. Then weights of the source are disturbed, one at a time, and each must be named.
The files stay in FOLDER, and are made only if they are missing. GGUF needs a checkout of llama.cpp for its
converter, and `llama-quantize` on the path.
"""

import argparse
import sys
import time
from pathlib import Path
from random import Random

import numpy as np

import ckptscope
from scripts.check_conversions import keras_models, llama, torch_models

PLANTED = 3
_FEW_BITS = ("int8", "dynamic", "Q4", "IQ4")


def disturbed(model, name, share):
    values = model.weights[name].numpy()
    noise = np.random.default_rng(0).normal(size=values.shape)
    noise *= share * np.linalg.norm(values.astype("f8")) / np.linalg.norm(noise)
    return model.with_tensor(name, (values + noise).astype(values.dtype))


def is_named(name, result):
    """As the worst pair, or else as a weight that has no partner."""
    worst = result["worst"] or {"a": ""}
    return result["verdict"] == "fail" and name in (worst["a"].partition("[")[0], *result["only_a"])


def judge(source, converted):
    started = time.perf_counter()
    result = ckptscope.diff(source, converted, pair="auto", faithful=True)
    seconds, missed = time.perf_counter() - started, []
    with ckptscope.open(source) as model:
        paired = {each["a"].partition("[")[0] for each in result["pairs"]}
        kernels = [name for name, each in model.weights.items() if each.ndim > 1 and name in paired]
        share = 0.4 if any(word in converted.name for word in _FEW_BITS) else 0.03
        for name in Random(0).sample(kernels, min(PLANTED, len(kernels))):
            wrong = ckptscope.diff(disturbed(model, name, share), converted, pair="auto", faithful=True)
            missed += [] if is_named(name, wrong) else [name]
    print(
        f"{converted.name:36} {result['verdict']:8} {seconds:5.1f} s  missed: {missed or 'none'}", flush=True
    )
    return result["verdict"] == "pass" and not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    makers = {**keras_models.CONVERSIONS, **torch_models.CONVERSIONS}
    if options.llama_cpp:
        makers["smollm2"] = lambda folder: llama.conversions(folder, options.llama_cpp)
    results = [
        judge(*pair) for name, make in makers.items() if options.only in name for pair in make(options.folder)
    ]
    print(f"{sum(results)} of {len(results)} conversions were judged rightly")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
