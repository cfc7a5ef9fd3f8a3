"""Give each parser seeded, mutated inputs, and report any that crash it, hang it or take much memory.

An input is known by its target and its number. `--start N --count 1 --keep` makes it again.
"""

import argparse
import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext

from scripts.fuzz.targets import KEPT, all_targets, try_input

_MAX_CPU_SECONDS = 2
_MAX_GROWTH_NBYTES = 100 << 20
_MAX_ADDRESS_NBYTES = 3 << 30
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_IN_MEMORY_FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else None
_NEXT, _ACCEPTED, _FINDINGS = range(3)


class Hang(BaseException):
    """Not an `Exception`, so that the parser cannot catch it."""


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(all_targets())}")
    parser.add_argument("--count", type=int, default=100_000, help="inputs for each (default: 100,000)")
    parser.add_argument("--start", type=int, default=0, help="the first input's number")
    parser.add_argument("--keep", action="store_true", help=f"leave the last input in the folder {KEPT}")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(all_targets()):
        parser.error(f"no such target: {', '.join(unknown)}")
    return arguments


def _on_timer(*_):
    raise Hang(f"took more than {_MAX_CPU_SECONDS} s")


def _peak_nbytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


def _work(name, attempt, stop, folder, tally):
    """Runs in a process of its own, which a crash in compiled code may kill."""
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_ADDRESS_NBYTES, _MAX_ADDRESS_NBYTES))
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGPROF, _on_timer)
    seen = Counter()
    for number in range(tally[_NEXT], stop):
        peak = _peak_nbytes()
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2 * _MAX_CPU_SECONDS)  # Fatal, for a hang in compiled code.
        try:
            tally[_ACCEPTED] += try_input(attempt, number, folder)
            assert _peak_nbytes() - peak < _MAX_GROWTH_NBYTES, f"took {_peak_nbytes() - peak:,} bytes"
        except (Exception, Hang) as error:  # noqa: BLE001  # Whatever escapes is the finding.
            tally[_FINDINGS] += 1
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if f"{os.sep}ckptscope{os.sep}" in frame.filename] or frames
            kind = (type(error), own[-1].filename, own[-1].lineno)
            seen[kind] += 1
            if seen[kind] == 1:
                print(
                    f"{name} {number}: {error!r:.200}\n{''.join(traceback.format_list(own[-3:]))}", flush=True
                )
        tally[_NEXT] = number + 1


def _fuzz(name, start, count, keep):
    attempt = all_targets()[name]()
    context = multiprocessing.get_context("fork")
    tally = context.RawArray("q", [start, 0, 0])
    began = sum(os.times()[2:4])
    with nullcontext(KEPT) if keep else tempfile.TemporaryDirectory(dir=_IN_MEMORY_FOLDER) as folder:
        os.makedirs(folder, exist_ok=True)
        while tally[_NEXT] < start + count:
            worker = context.Process(target=_work, args=(name, attempt, start + count, folder, tally))
            worker.start()
            worker.join()
            if worker.exitcode:
                print(f"{name} {tally[_NEXT]}: the process ended with status {worker.exitcode}", flush=True)
                tally[_NEXT] += 1
                tally[_FINDINGS] += 1
    seconds = sum(os.times()[2:4]) - began
    counts = f"{count:,} inputs, {tally[_ACCEPTED]:,} accepted, {tally[_FINDINGS]:,} findings"
    print(f"{name}: {counts}, {seconds:.1f} s of CPU", flush=True)
    return tally[_FINDINGS]


def main():
    arguments = _arguments()
    names = arguments.targets or all_targets()
    return int(sum(_fuzz(name, arguments.start, arguments.count, arguments.keep) for name in names) > 0)


if __name__ == "__main__":
    sys.exit(main())
