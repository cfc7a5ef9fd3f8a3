"""Extract every recorded run of some cases, and repeat it on the extracted file.

    python -m scripts.check_extraction [FOLDER...] [--tensorflow PYTHON]...

A folder is a case, with an expected.json, or holds cases. Every file is run in ckptscope; ONNX files in
onnxruntime too, after ONNX's checker; and TensorFlow files in each given interpreter's TensorFlow.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scripts.check_extraction.jobs import extracted_runs

_HERE = Path(__file__).parent


def _judged(python: str, engine: str, jobs: list[dict[str, Any]], folder: Path) -> int:
    """Prints the verdicts, and returns the number of failures."""
    if not jobs:
        return 0
    listing = folder / "jobs.json"
    listing.write_text(json.dumps(jobs), encoding="utf-8")
    command = [python, str(_HERE / "judge.py"), engine, str(listing)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    faults = list(map(json.loads, done.stdout.splitlines()))
    faults += [f"the interpreter ended: {done.stderr[-300:]}"] * (len(jobs) - len(faults))
    print(f"{engine} ({python}): {faults.count(None)} of {len(jobs)} runs give the recorded values")
    for job, fault in zip(jobs, faults, strict=True):
        if fault is not None:
            print(f"  {job['name']}: {fault}")
    return len(jobs) - faults.count(None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=[_HERE.parent.parent / "fixtures"])
    parser.add_argument("--tensorflow", action="append", default=[], metavar="PYTHON")
    options = parser.parse_args()
    cases = [file.parent for folder in options.folders for file in sorted(folder.rglob("expected.json"))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs = [job for case in cases for job in extracted_runs(case, folder)]
        written = [job for job in jobs if "file" in job]
        print(f"extracted {len(written)} of {len(jobs)} runs")
        for job in (job for job in jobs if "fault" in job):
            print(f"  {job['name']}: {job['fault']}")
        onnx, frozen = ([job for job in written if job["file"].endswith(end)] for end in (".onnx", ".pb"))
        rounds = [(sys.executable, "ckptscope", written), (sys.executable, "onnxruntime", onnx)]
        rounds += [(python, "tensorflow", frozen) for python in options.tensorflow]
        failures = sum(_judged(python, engine, some, folder) for python, engine, some in rounds)
    return int(failures > 0 or len(written) < len(jobs) or not jobs)


if __name__ == "__main__":
    sys.exit(main())
