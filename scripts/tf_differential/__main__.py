"""Run seeded random cases of each op in real TensorFlow and in ckptscope, and report every difference.

The generators are in scripts/tf_differential/families/; cases.py there says how to write one.
"""

import argparse
import os
import pkgutil
import sys
import tempfile
from collections import defaultdict
from importlib import import_module

from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.runtime.registry import registered_ops
from scripts.strict_arrays import strict_backend
from scripts.tf_differential import families
from scripts.tf_differential.cases import GENERATORS
from scripts.tf_differential.client import Oracle
from scripts.tf_differential.comparison import difference, write_recording

_FAMILIES = [module.name for module in pkgutil.iter_modules(families.__path__)]
_NOT_RUN_BY_TENSORFLOW = {
    "Addons>GatherTree": "it is in another package, and has GatherTree's adapter",
    "Conv2DBackpropFilterV2": "it has no CPU kernel, and has Conv3DBackpropFilter's adapter",
    "Conv2DBackpropInputV2": "it has no CPU kernel, and has Conv3DBackpropInput's adapter",
    "MutableDenseHashTable": "its kernel no longer runs, and it has MutableDenseHashTableV2's adapter",
}
_RECORDED = 3
"""Cases kept for each generator of each op."""


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m scripts.tf_differential", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(_FAMILIES)}")
    parser.add_argument("--op", action="append", help="only this op; may be repeated")
    parser.add_argument("--count", type=int, default=20, help="cases for each op (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="the first case's seed")
    parser.add_argument("--show", action="store_true", help="print the nodes of each case that differs")
    parser.add_argument("--record", action="store_true", help="save a sample of the answers in fixtures/")
    parser.add_argument("--missing", action="store_true", help="list the supported ops that no case runs")
    parser.add_argument(
        "--tf2",
        default=os.environ.get("TF2_PYTHON", sys.executable),
        help="a Python with TensorFlow 2 (default: $TF2_PYTHON, else this one)",
    )
    parser.add_argument(
        "--tf1",
        default=os.environ.get("TF1_PYTHON"),
        help="a Python with TensorFlow 1.15, for ops that 2 has dropped (default: $TF1_PYTHON)",
    )
    arguments = parser.parse_args()
    if arguments.record and arguments.op:
        parser.error("--record takes whole families")
    return arguments


def _ops_in(value):
    """Those of a request, with the ones in its functions."""
    if isinstance(value, dict) and "calls" in value:
        for call in value["calls"]:
            yield call["op"]
            yield from _ops_in(list(call["attributes"].values()))
    elif isinstance(value, list):
        for item in value:
            yield from _ops_in(item)


def _list_missing():
    covered = set(_ops_in([generator.request(seed) for generator in GENERATORS for seed in range(10)]))
    ops = registered_ops(TENSORFLOW)
    for name in (name for _, name, versions in ops if name not in covered and not versions[-1].must_feed):
        print(f"{name}: {_NOT_RUN_BY_TENSORFLOW.get(name, 'no generator')}")


def _describe(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    return f"#{value['call']}:{value['output']}" if "call" in value else f"{value['dtype']}{value['shape']}"


def _compare(generator, oracle, arguments, folder):
    """The cases that TensorFlow answered, and whether ckptscope agrees on all of them."""
    answered, faults, reason = [], 0, ""
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        request = generator.request(seed)
        case = {"op": generator.op, "seed": seed, "tolerance": generator.tolerance, **oracle.ask(request)}
        reason = case.get("skipped") or case.get("refusal") or reason
        if "skipped" in case:
            continue
        answered.append(case)
        fault = difference(case, "cpu", folder)
        if not fault and (fault := difference(case, strict_backend(), folder)):
            fault = f"on the stand-in device, {fault}"
        faults += bool(fault)
        if fault and faults <= 2:
            print(f"{generator.op}, seed {seed}: {fault}")
            for call in request["calls"] if arguments.show else request["calls"][-1:]:
                print(f"    {call['op']} {_describe(call['inputs'])} {call['attributes']}")
    computed = sum("values" in case for case in answered)
    if computed * 3 < arguments.count:
        print(f"{generator.op}: TensorFlow computed only {computed} of {arguments.count} cases: {reason}")
    return answered, not faults and computed > 0


def main():
    arguments = _arguments()
    for family in arguments.families or _FAMILIES:
        import_module(f"{families.__name__}.{family}")
    if arguments.missing:
        return _list_missing()
    oracles = {False: Oracle(arguments.tf2), True: Oracle(arguments.tf1) if arguments.tf1 else None}
    samples, failed, total = defaultdict(list), [], 0
    with tempfile.TemporaryDirectory() as folder:
        for generator in GENERATORS:
            if generator.family not in (arguments.families or _FAMILIES):
                continue
            if arguments.op and generator.op not in arguments.op:
                continue
            if oracles[generator.old] is None:
                print(f"{generator.op}: not run, as it needs --tf1")
                continue
            answered, agrees = _compare(generator, oracles[generator.old], arguments, folder)
            samples[generator.family] += answered[:_RECORDED]
            failed += [] if agrees else [generator.op]
            total += len(answered)
    for oracle in filter(None, oracles.values()):
        oracle.close()
    print(f"{total:,} cases; " + (f"these ops differ: {' '.join(failed)}" if failed else "no difference"))
    if arguments.record and not failed:
        for family, cases in samples.items():
            write_recording(family, cases)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
