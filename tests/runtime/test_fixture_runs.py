"""Every fixture's runs and training steps, against the answers of the framework that wrote it."""

import numpy as np
import pytest

import ckptscope
from scripts.strict_arrays import strict_backend
from tests.support import FIXTURES, cases_with, expected, path_of

CASES = [*cases_with("runs"), *(f"graphs/{each.name}" for each in sorted((FIXTURES / "graphs").iterdir()))]


def arrays(case, entry, key):
    with np.load(FIXTURES / case / entry["arrays"]) as stored:
        return {name: stored[slot] for name, slot in entry.get(key, {}).items()}


def assert_same(got, want, entry, name):
    got = np.asarray(got)
    if want.dtype.kind in "SU":
        assert got.tolist() == (np.char.encode(want, "utf-8") if want.dtype.kind == "U" else want).tolist()
    elif want.dtype.kind in "fc":
        tolerance = {"rtol": entry.get("rtol", 1e-4), "atol": entry.get("atol", 1e-5)}
        np.testing.assert_allclose(got, want, **tolerance, strict=True, err_msg=name)
    else:
        np.testing.assert_array_equal(got, want, strict=True, err_msg=name)


def check_runs(case, device):
    model = ckptscope.open(path_of(case))
    for entry in expected(case)["runs"]:
        feeds, want = arrays(case, entry, "feeds"), arrays(case, entry, "fetches")
        session = ckptscope.Session(model, device)
        if "signature" in entry:
            got = session.run_signature(entry["signature"], feeds)
        else:
            got = dict(zip(want, session.run(list(want), feeds), strict=True))
        for name in want:
            assert_same(got[name], want[name], entry, name)


@pytest.mark.parametrize("case", CASES)
def test_runs_give_the_frameworks_values(case, device):
    check_runs(case, device)


@pytest.mark.parametrize("case", CASES)
def test_runs_give_the_same_with_shapes_left_on_the_host(case):
    check_runs(case, strict_backend(host_size=64))


@pytest.mark.parametrize("case", cases_with("train"))
def test_training_moves_variables_as_the_framework_does(case, device):
    entry = expected(case)["train"]
    session = ckptscope.Session(ckptscope.open(path_of(case)), device)
    feeds = arrays(case, entry, "feeds")
    for _ in range(entry["steps"]):
        assert session.run([entry["op"]], feeds) == [None]
    for name, want in arrays(case, entry, "after").items():
        assert_same(session.variables[name], want, entry, name)
