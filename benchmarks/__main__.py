"""Run ckptscope and its peers side by side, check that their answers agree, and print the ratios.

It needs the `bench` extra and an idle machine. The first run writes about 16 GB of model files to
~/.cache/ckptscope-benchmarks, or to $CKPTSCOPE_BENCH_CACHE.
"""

import argparse
import compileall
import sys
from importlib import import_module
from pathlib import Path

import ckptscope
from benchmarks.files import CACHE

GROUPS = {
    "inspect": "commands",
    "get_tensor": "commands",
    "run": "commands",
    "activations": "activations",
    "layers": "layers",
    "accuracy": "accuracy",
    "scan": "scanning",
    "decoding": "scanning",
    "pairing": "scanning",
    "pickles": "scanning",
    "browser": "browser",
    "stats": "streaming",
    "cpu": "executor",
    "integers": "executor",
    "gpu": "executor",
    "growth": "scaling",
    "memory": "scaling",
    "quantized": "scaling",
}
"""Each is a function of that module, which yields rows."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; default: all but gpu"
    )
    groups = parser.parse_args().groups or [group for group in GROUPS if group != "gpu"]
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    CACHE.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(ckptscope.__file__).parent, quiet=1)
    print("| work | ckptscope | against | result | target |\n|---|--:|---|--:|---|")
    missed = 0
    for group in groups:
        for row in getattr(import_module(f"benchmarks.{GROUPS[group]}"), group)():
            target = f"{row.target}: **missed**" if row.met is False else row.target
            print(f"| {row.work} | {row.ours} | {row.peer} | {row.result} | {target} |", flush=True)
            missed += row.met is False
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
