"""Convert full-size models with the real converters, and judge each result with `diff`.

python -m scripts.check_conversions FOLDER [--llama-cpp CHECKOUT] [--only NAME]

Each conversion must pass `--faithful` and `--run`. Then weights of the source are disturbed, one at a time,
and each must be named.

The files stay in FOLDER, and are made only if they are missing. GGUF needs a checkout of llama.cpp for its
converter, and `llama-quantize` on the path.
"""

import argparse
import sys
import time
from pathlib import Path
from random import Random

import ckptscope
from scripts.check_conversions import keras_models, llama, outlier, runs, torch_models
from scripts.check_conversions.planting import disturbed, has_few_bits

PLANTED = 3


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
        share = 0.4 if has_few_bits(converted) else 0.03
        for name in Random(0).sample(kernels, min(PLANTED, len(kernels))):
            wrong = ckptscope.diff(disturbed(model, name, share), converted, pair="auto", faithful=True)
            missed += [] if is_named(name, wrong) else [name]
    print(
        f"{converted.name:42} {result['verdict']:8} {seconds:5.1f} s  missed: {missed or 'none'}", flush=True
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
    pairs = [pair for name, make in makers.items() if options.only in name for pair in make(options.folder)]
    results = [judge(*pair) for pair in pairs]
    for source, converted in (pair for pair in pairs if pair[1].suffix != ".gguf"):
        results.append(
            runs.judge(source.with_suffix(".pt2") if source.suffix == ".pt" else source, converted)
        )
    if options.only in "outlier":
        results.append(outlier.judge(options.folder))
    results = [each for each in results if each is not None]
    print(f"{sum(results)} of {len(results)} comparisons were judged rightly")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
