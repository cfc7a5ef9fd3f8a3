"""Graphs from scripts/tf_graphs, step by step against TensorFlow's answers."""

import json

import numpy as np
import pytest

import ckptscope
from tests.support import FIXTURES

GRAPHS = FIXTURES / "tf-graphs"


def arrays(stored):
    def array(dtype, shape, data):
        values = (
            np.array([v.encode("latin-1") for v in data], object)
            if dtype == "string"
            else np.array(data, dtype)
        )
        return values.reshape(shape)

    return {name: array(**fields) for name, fields in stored.items()}


@pytest.mark.parametrize("name", sorted(path.parent.name for path in GRAPHS.glob("*/answers.json")))
def test_each_step_gives_tensorflows_values(name, device):
    answers = json.loads((GRAPHS / name / "answers.json").read_text())
    session = ckptscope.Session(ckptscope.open(str(GRAPHS / name / answers["open"])), device)
    for step in answers["steps"]:
        feeds, wanted = arrays(step["feeds"]), arrays(step["fetches"])
        if "signature" in step:
            got = session.run_signature(step["signature"], feeds)
        else:
            got = dict(zip(wanted, session.run([*wanted, *step["targets"]], feeds), strict=False))
        for key, want in wanted.items():
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got[key], want, rtol=1e-4, atol=1e-5, strict=True, err_msg=key)
            else:
                np.testing.assert_array_equal(got[key], want, strict=True, err_msg=key)
