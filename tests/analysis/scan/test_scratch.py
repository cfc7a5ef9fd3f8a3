import ml_dtypes
import numpy as np
import pytest

from ckptscope.analysis.scan.scratch import converted


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_16_bit_float_is_widened_exactly(narrow, wide):
    values = np.arange(1 << 16, dtype=np.uint16).view(narrow)
    with np.errstate(invalid="ignore"):
        found, truth = converted("test", values, wide), values.astype(wide)
    np.testing.assert_array_equal(found, truth)
    assert (np.signbit(found) == np.signbit(truth))[~np.isnan(truth)].all()
