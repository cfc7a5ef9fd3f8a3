"""Packed codes and their real values, against Python's own integers and plain numpy."""

import pickle

import numpy as np
import pytest

from ckptscope.errors import CorruptFileError
from ckptscope.model import Tensor


def tensor(values):
    return Tensor.from_array("w", values)


def packed(codes, bits, dtype):
    size = np.dtype(dtype).itemsize
    nbytes = -(-codes.shape[1] * bits // (8 * size)) * size
    rows = [sum(int(code) << (at * bits) for at, code in enumerate(row)) for row in codes]
    return np.array([np.frombuffer(row.to_bytes(nbytes, "little"), dtype) for row in rows])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32", "int64"])
@pytest.mark.parametrize("bits", range(1, 9))
def test_any_range_of_a_bit_stream_along_either_axis(bits, dtype):
    codes = np.random.default_rng(bits).integers(1 << bits, size=(5, 71))
    words = tensor(packed(codes, bits, dtype))
    along, down = words.unpacked(bits, 71), words.transposed([1, 0]).unpacked(bits, 71, axis=0)
    for found, expected in ((along, codes), (down, codes.T)):
        storage = pickle.loads(pickle.dumps(found.storage))
        for start, stop in ((0, 355), (3, 4), (9, 9), (33, 290)):
            assert storage.read(start, stop).tolist() == expected.ravel()[start:stop].tolist()


def test_codes_may_be_signed_reordered_or_floats():
    words = tensor(np.array([0x7F, 0x21], np.uint8))
    assert words.unpacked(4, 4, dtype="int8").numpy().tolist() == [-1, 7, 1, 2]
    assert words.unpacked(4, 3, order=(1, 0)).numpy().tolist() == [7, 15, 2]
    assert words.unpacked(4, 4, dtype="float4_e2m1fn").numpy().tolist() == [-6, 6, 0.5, 1]


def test_too_few_words_are_refused():
    with pytest.raises(CorruptFileError, match=r"uint8 \[2\] cannot hold \[5\] values of 4 bits"):
        tensor(np.zeros(2, np.uint8)).unpacked(4, 5).numpy()


def test_levels_offsets_and_a_group_index():
    rng = np.random.default_rng(0)
    codes, groups = rng.integers(4, size=(700, 400), dtype=np.uint8), rng.permutation(400) // 128
    scales, zeros, offsets = rng.normal(size=(3, 700, 4)).astype(np.float32)
    levels = np.float32([-1, 0, 0.25, 1])
    real = tensor(codes).dequantized(
        tensor(scales.T.copy()).transposed([1, 0]),
        tensor(zeros),
        (1, 128),
        offsets=tensor(offsets),
        levels=tensor(levels),
        groups=tensor(groups),
    )
    expected = (levels[codes] - zeros[:, groups]) * scales[:, groups] + offsets[:, groups]
    np.testing.assert_array_equal(real.numpy(), expected)
    np.testing.assert_array_equal(real[5:9, 390:], expected[5:9, 390:])


@pytest.mark.parametrize("index", [-1, 2])
def test_a_group_index_without_a_scale_is_refused(index):
    codes, groups = tensor(np.ones(4, np.uint8)), tensor([0, 1, index, 0])
    with pytest.raises(CorruptFileError, match=f"has the group index {index}"):
        codes.dequantized(tensor([1.0, 2.0]), None, (2,), groups=groups).numpy()
