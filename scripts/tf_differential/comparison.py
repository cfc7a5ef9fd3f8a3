"""Running one of TensorFlow's answered cases in ckptscope. The tests replay recorded ones with this."""

import base64
import gzip
import json
from pathlib import Path

import ml_dtypes  # noqa: F401  It gives numpy the name "bfloat16".
import numpy as np

import ckptscope
from ckptscope.errors import CkptscopeError, NodeError
from scripts.tf_differential.wire import decode

RECORDINGS = Path(__file__).parents[2] / "fixtures" / "tf-differential"
_TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "complex64": 2e-5}
_DOUBLE_TOLERANCE = 1e-7


def difference(case, device, folder):
    """How ckptscope differs from TensorFlow on this case, or None. The graph is written into `folder`."""
    path = Path(folder) / "graph.pb"
    path.write_bytes(base64.b64decode(case["graph"]))
    for name, text in case.get("files", {}).items():
        (Path(folder) / name).write_text(text)
    with ckptscope.open(str(path)) as model:
        try:
            results = ckptscope.Session(model, device, init=True).run(case["fetches"])
        except CkptscopeError as error:
            agrees = "refusal" in case and isinstance(error, NodeError)
            return None if agrees else f"ckptscope raises: {error.summary}"
    if "refusal" in case:
        return f"only TensorFlow raises: {case['refusal']}"
    for at, (got, want) in enumerate(zip(results, case["values"], strict=True)):
        if fault := _mismatch(got, decode(want), case["tolerance"]):
            return f"output {at}: {fault}"
    return None


def _mismatch(got, want, tolerance):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "biuO":
        same = np.asarray(got == want)
    else:
        default = _TOLERANCES.get(want.dtype.name, _DOUBLE_TOLERANCE)
        wide = "complex128" if want.dtype.kind == "c" else "float64"
        limits = {"rtol": default, "atol": default, **tolerance}
        same = np.isclose(got.astype(wide), want.astype(wide), equal_nan=True, **limits)
    if same.all():
        return None
    return f"{got[~same][:4]}, not {want[~same][:4]}, at {(~same).sum()} of {same.size} places"


def read_recording(family):
    return json.loads(gzip.decompress((RECORDINGS / f"{family}.json.gz").read_bytes()))


def write_recording(family, cases):
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{family}.json.gz").write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
