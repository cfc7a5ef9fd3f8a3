"""Run each op or layer with random shapes and options, in its framework and in ckptscope, on both devices.

python -m scripts.differential tflite|keras|keras2|aten [GLOB ...] [--count N] [--seed N] [--record]

`--record` saves the first cases of each generator in fixtures/differential/, for the tests.
"""

import argparse
import os
import pkgutil
import sys
import tempfile
from fnmatch import fnmatchcase
from importlib import import_module

from scripts import FIXTURES
from scripts.differential.cases import GENERATORS, RefusedError, difference, save
from scripts.strict_arrays import strict_backend
from scripts.tf_differential.cases import Draw

RECORDED = {"tflite": 2, "keras": 2, "keras2": 2, "aten": 2}


def compare(name, seeds, folder):
    """The cases that the framework answered, and how many of them differ."""
    answered, faults, reason = {}, 0, ""
    for seed in seeds:
        try:
            case = answered[f"{name}-{seed}"] = GENERATORS[name](Draw(name, seed), name)
        except RefusedError as refusal:
            reason = " ".join(str(refusal).split())[:200]
            continue
        fault = difference(case, "cpu", folder)
        if not fault and (fault := difference(case, strict_backend(), folder)):
            fault = f"on the stand-in device, {fault}"
        faults += bool(fault)
        if fault and faults <= 2:
            print(f"{name}, seed {seed}: {fault.replace(folder, '')[:300]}  [{case.about[:300]}]", flush=True)
    if 3 * len(answered) < len(seeds) and reason:
        print(f"{name}: only {len(answered)} of {len(seeds)} were answered: {reason}", flush=True)
    return answered, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework", choices=RECORDED)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    os.environ["DIFFERENTIAL_KERAS"] = "tf_keras" if options.framework == "keras2" else "keras"
    package = import_module(f"{__package__}.{options.framework.removesuffix('2')}")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    sample, total, wrong = {}, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in GENERATORS if any(fnmatchcase(name, each) for each in options.globs)):
            answered, faults = compare(name, range(options.seed, options.seed + options.count), folder)
            sample |= [*answered.items()][: RECORDED[options.framework]]
            total, wrong = total + len(answered), wrong + faults
    if options.record:
        (FIXTURES / "differential").mkdir(exist_ok=True)
        save(FIXTURES / "differential" / f"{options.framework}.zip.xz", sample)
    print(f"{wrong} of {total} cases differ")
    return 1 if wrong or not total else 0


if __name__ == "__main__":
    sys.exit(main())
