#!/usr/bin/env bash
# Every GPU check and benchmark. It needs the extras `test`, `bench`, and `cuda12` or `cuda13`.
set -euo pipefail
cd "$(dirname "$0")/.."

CKPTSCOPE_TEST_GPU=1 python -m pytest -q -m gpu tests/runtime
if [ -f ../shared/conformance.py ]; then
    python ../shared/conformance.py --aspect runs --aspect train --device cuda
fi
python -m benchmarks.check_real_models cuda
python -m benchmarks gpu
