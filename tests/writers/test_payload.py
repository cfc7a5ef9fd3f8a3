import ml_dtypes
import numpy as np

from ckptscope.model.dtypes import DTYPES
from ckptscope.writers.payload import payload


def test_narrow_values_pack_low_bits_first_across_blocks():
    blocks = [np.array(block, ml_dtypes.int4) for block in ([1, -1, 2], [3, -8])]
    assert b"".join(payload(blocks, DTYPES["int4"])) == bytes([0xF1, 0x32, 0x08])
