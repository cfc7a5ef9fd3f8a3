import math

import pytest

from ckptscope.render.layout.lines import line_width, to_plain
from ckptscope.render.plots.plot import plot, trend


def drawn(points, width=40, height=4):
    return [to_plain(line) for line in plot(points, width, height)]


def test_a_lone_spike_among_many_points_is_drawn():
    top, *_, bottom, steps = drawn([(step, 9.0 if step == 5001 else 0.0) for step in range(10_000)])
    assert top.split()[0] == "9" and len(top.split()[-1]) == 1
    assert bottom.split()[0] == "0" and steps.endswith("9999")


def test_a_wide_range_is_logarithmic_and_nan_is_marked():
    lines = drawn([(0, 1.0), (1, 1e10), (2, math.nan)])
    assert lines[0].endswith("x") and "log" in lines[2]


@pytest.mark.parametrize(
    "values", [[1.0], [2.0, 2.0], [math.nan, math.inf], [-1e308, 1e308], [5e-324, 1e-323]]
)
def test_any_values_fit_the_width(values):
    lines = list(plot(list(enumerate(values)), 40, 4, mark=0))
    assert len(lines) == 5 and max(map(line_width, lines)) <= 40


def test_a_trend_keeps_peaks_and_nan():
    assert to_plain(trend([None, 0, 4, 8, 1, math.nan], 3)) == " █x"
