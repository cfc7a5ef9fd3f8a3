import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ckptscope.errors import BadIndexError, ChecksumError, UnknownNameError
from ckptscope.model import RawStorage, Tensor, TensorMap
from ckptscope.model.dtypes import DTYPES, from_numpy
from ckptscope.model.storage import strided
from ckptscope.sources import MemorySource, location_of
from ckptscope.sources.checksum import Checksum, Crc, Digest


class CountingSource(MemorySource):
    nbytes_read = 0

    def read_into(self, offset, buffer):
        self.nbytes_read += len(buffer)
        super().read_into(offset, buffer)


def stored(values, checksum=None):
    source = CountingSource(b"\0" + values.tobytes())
    dtype = from_numpy(values.dtype)
    return Tensor("w", dtype, values.shape, RawStorage(source.span(1, values.nbytes, "w"), dtype, checksum))


@settings(max_examples=400)
@given(st.data())
def test_any_index_selects_what_numpy_selects(data):
    shape = data.draw(npst.array_shapes(min_dims=1, max_dims=4, max_side=7))
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    index = data.draw(
        npst.basic_indices(shape, allow_newaxis=True)
        | npst.integer_array_indices(shape)
        | npst.arrays(bool, shape[:2])
        | st.just((..., [-1, 0, 0]))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strided, "_MAX_READ", data.draw(st.sampled_from([1, 5, 40, 10_000])))
        patch.setattr(strided, "_LOCAL_GAP", data.draw(st.sampled_from([1, 4, 1000])))
        got = stored(values)[index]
    np.testing.assert_array_equal(got, values[index], strict=True)


def test_a_row_of_a_large_tensor_reads_only_that_row():
    tensor = stored(np.zeros((5000, 1000), np.float32), Checksum(Crc.CASTAGNOLI, 0))
    assert tensor[17].shape == (1000,)
    assert tensor.storage.span.source.nbytes_read == 4000


@pytest.mark.parametrize("read", [Tensor.numpy, lambda t: t[0], lambda t: list(t.blocks(3))])
def test_a_wrong_checksum_names_the_tensor(read):
    with pytest.raises(ChecksumError, match=r"tensor 'w'.*checksum"):
        read(stored(np.arange(10.0), Checksum(Crc.CASTAGNOLI, 1)))


@pytest.mark.parametrize(("crc", "check_value"), [(Crc.CASTAGNOLI, 0xE3069283), (Crc.ZIP, 0xCBF43926)])
@pytest.mark.parametrize("cut", range(10))
def test_digests_of_parts_join_to_the_standard_check_value(crc, check_value, cut):
    tensor = stored(np.frombuffer(b"123456789", np.uint8), Checksum(crc, check_value))
    first, second = Digest(), Digest()
    list(tensor.blocks_between(0, cut, first, 2))
    list(tensor.blocks_between(cut, 9, second, 2))
    first.extend(second)
    assert (first.value, first.nbytes) == (check_value, 9)


def test_packed_values_start_in_the_low_bits():
    storage = RawStorage(MemorySource(bytes([0xF1, 0x87, 0x02])).span(0, 3, "w"), DTYPES["int4"])
    tensor = Tensor("w", DTYPES["int4"], (5,), storage)
    assert tensor.numpy().astype(int).tolist() == [1, -1, 7, -8, 2]
    assert tensor[1:4].astype(int).tolist() == [-1, 7, -8]


def test_an_index_out_of_range_gives_the_shape():
    with pytest.raises(BadIndexError, match=r"(?s)out of bounds.*\[2, 3\]"):
        stored(np.zeros((2, 3)))[5]


def test_a_tensor_pickles_as_the_place_of_its_bytes(tmp_path):
    values = np.arange(100_000, dtype=np.float32)
    values.tofile(tmp_path / "w")
    span = location_of(str(tmp_path / "w")).open().span(0, values.nbytes, "w")
    pickled = pickle.dumps(Tensor("w", DTYPES["float32"], values.shape, RawStorage(span, DTYPES["float32"])))
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled).numpy(), values)


def test_an_exact_name_wins_and_an_unknown_one_gets_the_nearest():
    tensors = TensorMap([Tensor.from_array(n, 0) for n in ("a", "a:0", "fc1/W", "k/0")], {"k/0": "kernel"})
    assert [tensors[name].name for name in ("a", "a:0", "fc1/W:0", "kernel:0")] == [
        "a",
        "a:0",
        "fc1/W",
        "k/0",
    ]
    with pytest.raises(UnknownNameError, match="Did you mean 'fc1/W'"):
        tensors["fc1/w"]
