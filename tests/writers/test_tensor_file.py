import csv

import ml_dtypes
import numpy as np
import pytest

from ckptscope import CkptscopeError, Tensor
from ckptscope.writers.tensor_file import save_tensor

RANDOM = np.random.default_rng(0).standard_normal((2, 3, 4))
VALUES = [
    RANDOM * 1e-300,
    RANDOM.astype("f4"),
    RANDOM.astype("f2"),
    RANDOM > 0,
    (RANDOM + 1j).astype("c8"),
    np.array([2**64 - 1, 0], "u8"),
    np.array([np.nan, -np.inf]),
    np.array(3),
]


def saved(values, path):
    return save_tensor(Tensor.from_array("w", values), str(path))


@pytest.mark.parametrize("values", VALUES, ids=lambda values: values.dtype.name)
def test_every_format_reads_back_exactly(values, tmp_path):
    for name in ("w.npy", "w.csv", "w.txt"):
        saved(values, tmp_path / name)
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), values, strict=True)
    for name, delimiter in (("w.csv", ","), ("w.txt", None)):
        read = np.loadtxt(tmp_path / name, values.dtype, delimiter=delimiter)
        np.testing.assert_array_equal(read, values.reshape(-1, 4) if values.ndim > 1 else values)


def test_rows_continue_across_blocks(tmp_path):
    values = np.arange(140_000).reshape(-1, 7)
    saved(values, tmp_path / "w.csv")
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "w.csv", int, delimiter=","), values)


@pytest.mark.parametrize(("dtype", "wider"), [(ml_dtypes.bfloat16, "float32"), (ml_dtypes.int4, "int8")])
def test_a_type_that_npy_lacks_is_widened_with_a_note(dtype, wider, tmp_path):
    (note,) = saved(np.array([-3, 5]).astype(dtype), tmp_path / "w.npy")
    assert wider in note
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), np.array([-3, 5], wider), strict=True)


def test_strings_need_no_pickle_and_are_refused_where_they_would_change(tmp_path):
    saved(np.array([b"a", b"\xffbc"], object), tmp_path / "w.npy")
    assert np.load(tmp_path / "w.npy").tolist() == [b"a", b"\xffbc"]
    with pytest.raises(CkptscopeError, match="zero bytes"):
        saved(np.array([b"a\0"], object), tmp_path / "x.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["w.npy"]


def test_strings_stay_text_in_csv(tmp_path):
    saved(np.array([[b'a,"b"', b"=1+1", b"\x1b\n\xff"]], object), tmp_path / "w.csv")
    assert list(csv.reader((tmp_path / "w.csv").read_text().splitlines())) == [
        ['a,"b"', "'=1+1", r"\x1b\n\xff"]
    ]


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(CkptscopeError, match=r"\.npy, \.csv or \.txt"):
        saved([1], tmp_path / "w.pkl")
