import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptscope
from ckptscope.errors import CorruptFileError, UnsupportedError
from ckptscope.model import ArrayStorage
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage import strided


@pytest.mark.parametrize("dtype", ["<f2", ">f8", ">c8", "<u2", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy_reads_as_it_was_saved(dtype, order, tmp_path):
    saved = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    np.save(tmp_path / "w.npy", saved)
    values = ckptscope.open(tmp_path / "w.npy").tensors["w"].numpy()
    assert values.dtype == saved.dtype.newbyteorder("=")
    np.testing.assert_array_equal(values, saved)


def test_text_is_read_as_utf8(tmp_path):
    np.save(tmp_path / "w.npy", np.array([["a", "世界"], ["", "b"]], ">U3", order="F"))
    assert ckptscope.open(tmp_path / "w.npy").tensors["w"].numpy().tolist() == [
        [b"a", "世界".encode()],
        [b"", b"b"],
    ]


def test_objects_are_listed_and_never_unpickled(tmp_path):
    np.savez(tmp_path / "w.npz", objects=np.array([{}]), plain=np.ones(2))
    model = ckptscope.open(tmp_path / "w.npz")
    assert model.tensors["plain"].numpy().tolist() == [1, 1]
    with pytest.raises(UnsupportedError, match="type object"):
        model.tensors["objects"].numpy()


def test_a_cut_npy_is_listed_but_not_read(tmp_path):
    path = tmp_path / "w.npy"
    np.save(path, np.ones(100))
    path.write_bytes(path.read_bytes()[:500])
    tensor = ckptscope.open(path).tensors["w"]
    assert tensor.shape == (100,)
    with pytest.raises(CorruptFileError, match="500 of 928 bytes"):
        tensor.numpy()


def test_a_deflated_array_streams_in_flat_memory(tmp_path):
    np.savez_compressed(tmp_path / "w.npz", w=np.ones(1 << 23, np.float32))
    tensor = ckptscope.open(tmp_path / "w.npz").tensors["w"]
    tracemalloc.start()
    total = sum(float(block.sum()) for block in tensor.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 1 << 23
    assert peak < tensor.nbytes / 4


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 40)), min_size=1, max_size=4), st.data())
def test_any_run_of_a_strided_view_is_as_in_numpy(axes, data):
    shape, strides = zip(*axes, strict=True)
    base = np.arange(700, dtype=np.int32)
    want = np.lib.stride_tricks.as_strided(base[3:], shape, [4 * stride for stride in strides]).reshape(-1)
    start, stop = sorted(data.draw(st.integers(0, want.size)) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strided, "_MAX_READ", 32)
        patch.setattr(strided, "_LOCAL_GAP", 4)
        view = strided.Elements(ArrayStorage(base), DTYPES["int32"], base.size).view(
            3, list(map(strided.Axis, map(range, shape), strides))
        )
        np.testing.assert_array_equal(view.read(start, stop), want[start:stop])
