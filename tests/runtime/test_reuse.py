"""Streaming, working in place and keeping unpacked weights change no value."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from ckptscope import Session
from ckptscope.analysis.run.trace import Tracer
from ckptscope.model import Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime import stored
from ckptscope.runtime.kept import Kept
from tests.runtime.graphs import run_tf_op, tf_const, tf_model, tf_node

RNG = np.random.default_rng(0)
X = RNG.standard_normal((128, 256)).astype(np.float32)


@pytest.fixture
def never_whole(monkeypatch):
    monkeypatch.setattr(stored, "LARGE_NBYTES", 1024)
    monkeypatch.setattr(stored, "_BLOCK_SIZE", 1024)
    whole = Tensor.numpy

    def numpy(self):
        assert self.size < X.size
        return whole(self)

    monkeypatch.setattr(Tensor, "numpy", numpy)


@pytest.mark.parametrize("ids", [[5], [[127, 0], [5, 5]], list(range(128))])
def test_a_lookup_reads_its_rows(never_whole, ids):
    nodes = tf_const("w", X), tf_const("ids", np.array(ids)), tf_const("axis", np.array(0))
    model = tf_model(*nodes, tf_node("y", "GatherV2", "w", "ids", "axis"))
    np.testing.assert_array_equal(Session(model, keep_weights=False).run("y"), X[ids])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_streams_its_weight(never_whole, transposed):
    w = X.T if transposed else X
    x = RNG.standard_normal((3, len(w))).astype(np.float32)
    model = tf_model(
        tf_const("w", X), tf_const("x", x), tf_node("y", "MatMul", "x", "w", transpose_b=transposed)
    )
    np.testing.assert_allclose(Session(model, keep_weights=False).run("y"), x.astype(float) @ w, atol=1e-4)


@pytest.mark.parametrize("fetches", [["d"], ["a", "d"], ["view", "d"], ["b", "c", "d"], ["late", "d"]])
def test_working_in_place_spoils_no_feed_fetch_or_view(fetches):
    model = tf_model(
        tf_node("x", "Placeholder"),
        tf_node("a", "Add", "x", "x"),
        tf_node("view", "Identity", "a"),
        tf_node("b", "Relu", "a"),
        tf_node("c", "Mul", "b", "b"),
        tf_node("d", "Sub", "c", "x"),
        tf_node("late", "Add", "view", "d"),
    )
    b = np.maximum(2 * X, 0)
    truth = {"a": 2 * X, "view": 2 * X, "b": b, "c": b * b, "d": b * b - X, "late": 2 * X + (b * b - X)}
    fed = X.copy()
    np.testing.assert_array_equal(Session(model).run(fetches, {"x": fed}), [truth[name] for name in fetches])
    np.testing.assert_array_equal(fed, X)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_widened_weight_serves_every_run(device, dtype):
    w = RNG.integers(-3, 4, (16, 16)).astype(dtype)
    model = tf_model(tf_node("x", "Placeholder"), tf_const("w", w), tf_node("y", "MatMul", "x", "w"))
    session = Session(model, device)
    for x in RNG.integers(-3, 4, (3, 2, 16)):
        y = session.run("y", {"x": x.astype(dtype)})
        assert (y.dtype, y.astype(int).tolist()) == (dtype, (x @ w.astype(int)).tolist())


@pytest.mark.parametrize(("op", "ufunc"), [("Add", np.add), ("Max", np.maximum), ("Min", np.minimum)])
def test_a_scatter_of_many_repeated_indices(device, op, ufunc):
    table, rows = RNG.integers(-9, 9, (5, 3)), RNG.choice(4, 2000, p=[0.9, 0.05, 0.049, 0.001])
    updates = RNG.integers(-99, 99, (2000, 3))
    (found,) = run_tf_op(f"TensorScatter{op}", table, rows[:, None], updates, device=device)
    truth = table.copy()
    ufunc.at(truth, rows, updates)
    np.testing.assert_array_equal(found, truth)


def test_a_trace_has_the_same_figures_on_any_device(device):
    x = np.concatenate([X.ravel() / 100 + 1e4, [np.nan, np.inf, -np.inf]]).astype(np.float32)
    model = tf_model(tf_node("x", "Placeholder"), tf_node("y", "Neg", "x"), tf_node("z", "Relu", "y"))
    Session(model, device).run("z", {"x": x}, observer=(tracer := Tracer()))
    y = -x[:-3].astype(float)
    truth = {"min": y.min(), "max": y.max(), "mean": y.mean(), "std": y.std(), "count": len(x)}
    truth |= {"nan": 1, "inf": 2, "zeros": 0}
    assert tracer.nodes["y"].outputs["y:0"].figures == pytest.approx(truth, rel=1e-10)
    assert tracer.nodes["z"].outputs["z:0"].figures["zeros"] == len(x) - 2


def test_a_cast_and_a_widening_of_one_weight_are_kept_apart():
    w = (X[0] * 3).astype(np.float16)
    cast = tf_node("wide", "Cast", "w", SrcT=DTYPES["float16"], DstT=DTYPES["int32"])
    model = tf_model(tf_const("w", w), cast, tf_node("y", "Add", "w", "w"))
    whole, doubled = Session(model).run(["wide", "y"])
    assert (whole.tolist(), doubled.tolist()) == (w.astype(int).tolist(), (w + w).tolist())


def test_a_replaced_weight_leaves_its_room_to_others():
    kept = Kept(SimpleNamespace(free_nbytes=lambda: 200))
    old, new = X[0], X[1]
    kept.add(old), kept.add(new)
    assert kept.derived("twice", [old], 60, lambda: 2 * old) is not None
    assert kept.derived("twice", [new], 60, lambda: 2 * new) is None
    kept.discard(old)
    np.testing.assert_array_equal(kept.derived("twice", [new], 60, lambda: 2 * new), 2 * new)
