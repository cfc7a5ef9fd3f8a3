import numpy as np
import pytest

from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.request import Inputs, RunRequest
from ckptscope.model.dtypes import DTYPES
from tests.runtime.graphs import tf_const, tf_model, tf_node

INF = np.inf


def f32(values):
    return np.array(values, np.float32)


def hunt(nodes, fetch, **feeds):
    model = tf_model(*(tf_node(name, "Placeholder") for name in feeds), *nodes)
    return run_model(model, RunRequest([fetch], Inputs(feeds), first_nan=True))


SCORES = f32([[0.5, 1, 2], [3, 4, 5]])
ATTEND = [tf_node("masked", "Add", "x", "mask"), tf_node("p", "Softmax", "masked")]


@pytest.mark.parametrize("fetch", ["p", "masked"])
def test_a_constant_mask_is_no_finding(fetch):
    assert not hunt([tf_const("mask", f32([0, 0, -INF])), *ATTEND], fetch, x=SCORES).has_finding


def test_a_fed_mask_is_no_finding():
    assert not hunt(ATTEND, "p", x=SCORES, mask=f32([0, -INF, -INF])).has_finding


def test_the_log_of_a_mask_is_no_finding():
    assert not hunt([tf_node("mask", "Log", "keep"), *ATTEND], "p", x=SCORES, keep=f32([1, 1, 0])).has_finding


def test_two_lowest_value_masks_that_overflow_together_are_no_finding():
    lowest = f32([0, 0, np.finfo(np.float32).min])
    found = hunt([tf_node("mask", "Add", "a", "b"), *ATTEND], "p", x=SCORES, a=lowest, b=lowest).non_finite
    assert not found.found
    assert not found.float16_overflows


def test_a_row_that_is_masked_whole_gives_a_nan_but_no_inf():
    found = hunt([tf_const("mask", f32([-INF] * 3)), *ATTEND], "p", x=SCORES).non_finite
    assert (found.first_inf, found.first_nan.node) == (None, "p")
    assert found.first_nan.inputs[0].stats.inf == 6


def test_the_log_of_a_saturated_softmax_is_blamed_for_the_nan_after_it():
    nodes = [tf_node("log", "Log", "p"), tf_node("loss", "Mul", "labels", "log")]
    found = hunt(nodes, "loss", p=f32([1, 0]), labels=f32([1, 0])).non_finite
    assert (found.first_inf.node, found.first_nan.node) == ("log", "loss")


def test_the_log_of_zero_is_blamed_when_it_reaches_the_result():
    found = hunt(
        [tf_node("log", "Log", "p"), tf_node("loss", "Neg", "log")], "loss", p=f32([1, 0])
    ).non_finite
    assert (found.first_inf.node, found.first_nan) == ("log", None)


def test_an_overflow_beside_a_mask_is_found():
    nodes = [tf_const("mask", f32([0, 0, -INF])), *ATTEND[:1], tf_node("big", "Exp", "masked")]
    assert hunt(nodes, "big", x=SCORES * 100).non_finite.first_inf.node == "big"


def test_a_nan_that_was_fed_or_stored_is_not_blamed_on_its_reader():
    nodes = [tf_const("w", f32([1, 2, INF])), tf_node("y", "Mul", "x", "w")]
    found = hunt(nodes, "y", x=f32([np.nan, 1, 2])).non_finite
    assert (found.first_nan.origin, found.first_nan.tensor) == ("fed", "x:0")
    assert (found.first_inf.origin, found.first_inf.tensor) == ("stored", "w:0")


def test_values_that_float16_cannot_hold_are_listed_but_are_no_finding():
    report = hunt([tf_node("square", "Square", "x")], "square", x=f32([255, -256]))
    assert not report.has_finding
    assert [(o.tensor, o.magnitude) for o in report.non_finite.float16_overflows.values()] == [
        ("square:0", 65536)
    ]


def test_a_narrowing_cast_that_overflows_is_found():
    cast = tf_node("half", "Cast", "x", DstT=DTYPES["float16"])
    assert hunt([cast], "half", x=f32([1, 2, -7e4])).non_finite.first_inf.node == "half"


def test_what_was_found_before_a_failure_is_still_reported():
    nodes = [
        tf_node("root", "Sqrt", "x"),
        tf_const("three", f32([1, 2, 3])),
        tf_node("y", "Add", "root", "three"),
    ]
    report = hunt(nodes, "y", x=f32([-1, 1]))
    assert report.non_finite.first_nan.node == "root"
    assert "node 'y'" in str(report.failure)
