import numpy as np
import pytest

from ckptscope.analysis.diff.overlay import shared_histograms
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.describe import stats
from ckptscope.analysis.values.plane import Plane
from ckptscope.model import Tensor

VALUES = np.random.default_rng(0).standard_normal((23, 3, 17))
TENSOR = Tensor.from_array("t", VALUES)


@pytest.mark.parametrize(("axes", "wanted"), [((0, 2), VALUES[:, 1]), ((2, 0), VALUES[:, 1].T)])
def test_a_window_is_the_slice_that_lies_in_the_plane(axes, wanted):
    window = Plane.through(TENSOR, axes, (4, 1, 4)).window(range(-3, 5), range(10, 99))
    np.testing.assert_array_equal(window.values, wanted[:5, 10:])


@pytest.mark.parametrize("band_size", [5, 40, 1 << 20])
@pytest.mark.parametrize(("axes", "plane"), [((0, 2), VALUES[:, 1]), ((2, 0), VALUES[:, 1].T)])
def test_an_overview_has_the_largest_magnitude_of_each_pool(axes, plane, band_size, monkeypatch):
    monkeypatch.setattr("ckptscope.analysis.values.plane._BAND_SIZE", band_size)
    values, (down, across) = Plane.through(TENSOR, axes, (0, 1, 0)).overview((5, 6), lambda *_: None)
    rows, columns = range(0, plane.shape[0], down), range(0, plane.shape[1], across)
    assert len(rows) <= 5
    assert len(columns) <= 6
    pools = [[plane[r : r + down, c : c + across].ravel() for c in columns] for r in rows]
    np.testing.assert_array_equal(values, [[each[np.abs(each).argmax()] for each in row] for row in pools])


def test_two_histograms_share_their_bins_and_leave_out_nan():
    a, b = VALUES.ravel(), np.append(VALUES * 2 + 1, np.nan)
    tensors = [Tensor.from_array("t", each) for each in (a, b)]
    histograms = shared_histograms([(each, stats(each)) for each in tensors], Scanner())
    for histogram, values in zip(histograms, (a, b[:-1]), strict=True):
        assert histogram.counts == tuple(np.histogram(values, 40, (np.nanmin(b), np.nanmax(b)))[0])
