import sys

import numpy as np
import pytest

from ckptscope import Session
from ckptscope.analysis.run.feed_values import parse_feed
from ckptscope.errors import UnsupportedError, UsageError
from ckptscope.model import ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.backend import open_backend
from ckptscope.runtime.feeds import FeedError, convert_feed
from tests.runtime.graphs import tf_model


def convert(value, dtype, shape=None):
    return convert_feed(value, ValueType(DTYPES[dtype], shape), check_shape=True)


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        ([1, 2], "float32", [1.0, 2.0]),
        ([1.0, -2.0], "int8", [1, -2]),
        ([0, 1], "bool", [False, True]),
        (np.array([1.5], ">f4"), "float32", [1.5]),
        (["é", b"\xff\0"], "string", [b"\xc3\xa9", b"\xff\0"]),
    ],
)
def test_a_feed_takes_the_tensors_type(value, dtype, want):
    got = convert(value, dtype)
    assert (got.dtype, got.tolist()) == (DTYPES[dtype].to_numpy(), want)


@pytest.mark.parametrize(
    ("value", "dtype", "says"),
    [
        (1.5, "int32", "holds 1.5"),
        (300, "uint8", "holds 300"),
        (-1, "uint64", "holds -1"),
        (2, "bool", "holds 2"),
        (float("nan"), "int64", "holds nan"),
        (1e6, "float16", "holds 1000000"),
        (1j, "float32", "is complex"),
        ("1", "float32", "is text"),
        (1, "string", "must be strings"),
        ([[1], [1, 2]], "int32", "differ in length"),
    ],
)
def test_a_feed_that_would_change_is_refused(value, dtype, says):
    with pytest.raises(FeedError, match=says):
        convert(value, dtype)


def test_a_wrong_shape_says_what_is_needed():
    assert convert(np.zeros((5, 3)), "float32", ("batch", 3)).shape == (5, 3)
    with pytest.raises(FeedError, match=r"shape \[5, 4\], but must be float32\[batch, 3\]"):
        convert(np.zeros((5, 4)), "float32", ("batch", 3))


def test_without_cupy_cuda_is_an_error_and_auto_is_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UnsupportedError, match=r"(?s)needs CuPy.*pip install"):
        Session(tf_model(), "cuda")
    backend = open_backend("auto")
    assert backend.name == "cpu"
    assert "needs CuPy" in backend.note


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(UsageError, match="cuda:N or auto"):
        Session(tf_model(), "gpu")


@pytest.mark.parametrize("printed", [str, repr])
def test_a_feed_may_be_pasted_as_numpy_prints_it(printed):
    for values in (np.float32([[1, -2.5e-9], [np.inf, 3e12]]), np.array([True, False]), np.arange(-9, 90)):
        parsed = parse_feed("x", printed(values), ValueType())
        np.testing.assert_array_equal(np.array(parsed, values.dtype), values)
    with pytest.raises(UsageError, match="left out in printing"):
        parse_feed("x", printed(np.arange(5000)), ValueType())
