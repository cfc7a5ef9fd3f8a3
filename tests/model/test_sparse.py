"""What is worked out from a sparse tensor's entries is what its dense form gives."""

import numpy as np
import pytest

from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.describe import stats
from ckptscope.analysis.stats.distance import DistanceReducer
from ckptscope.model import Tensor
from ckptscope.model.storage.sparse import Entries, SparseStorage


def pair(seed):
    rng, dense = np.random.default_rng(seed), np.zeros(60, np.float32)
    places = rng.integers(0, 60, [0, 5, 40, 2000][seed % 4])
    values = rng.choice(np.float32([1, 2.5, 7, -3, np.nan, np.inf][: 3 + seed % 5]), len(places))
    np.add.at(dense, places, values)
    storage = SparseStorage(lambda: Entries(places, values), 60, "w", adds_repeats=True)
    whole = Tensor.from_array("w", dense.reshape(6, 10))
    return Tensor("w", whole.dtype, whole.shape, storage), whole


@pytest.mark.parametrize("seed", range(20))
def test_values_statistics_and_distances(seed):
    (a, dense_a), (b, dense_b) = pair(seed), pair(seed + 1)
    np.testing.assert_array_equal(a.numpy(), dense_a.numpy())
    np.testing.assert_array_equal(a[1::2, 3:], dense_a[1::2, 3:])
    assert stats(a) == stats(dense_a)
    assert Scanner().reduce(DistanceReducer(), a, b) == Scanner().reduce(DistanceReducer(), dense_a, dense_b)
