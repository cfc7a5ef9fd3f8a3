"""Lazy views, against numpy."""

import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptscope
from ckptscope.errors import ChecksumError, CorruptFileError
from ckptscope.model import ArrayStorage, Tensor
from ckptscope.model.storage.tiled import Tile, tiled
from tests.support import copy_of

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)


def assert_reads_as(tensor, want, data):
    tensor = pickle.loads(pickle.dumps(tensor))
    assert tensor.shape == want.shape
    np.testing.assert_array_equal(tensor.numpy(), want, strict=True)
    start, stop = sorted(data.draw(st.integers(0, want.size)) for _ in range(2))
    np.testing.assert_array_equal(tensor.storage.read(start, stop), want.reshape(-1)[start:stop])


@given(SHAPES, st.data())
def test_any_chain_of_slices_transposes_and_reshapes(shape, data):
    want = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    tensor = Tensor.from_array("w", want)
    for step in data.draw(st.lists(st.sampled_from("str"), max_size=4)):
        if step == "s":
            box = [data.draw(st.slices(size)) for size in want.shape]
            tensor, want = tensor.sliced(box), want[(*box, ...)]
        elif step == "t":
            order = data.draw(st.permutations(range(want.ndim)))
            tensor, want = tensor.transposed(order), want.transpose(order)
        else:
            tensor, want = tensor.reshaped(want.shape[::-1]), want.reshape(want.shape[::-1])
    assert_reads_as(tensor, want, data)
    if want.ndim and want.size:
        rows = data.draw(st.lists(st.integers(-len(want), len(want) - 1), max_size=4))
        with mock.patch.object(Tensor, "slices_are_read_whole", False):
            for index in (data.draw(npst.basic_indices(want.shape)), rows):
                np.testing.assert_array_equal(tensor[index], want[index], strict=True)


def test_a_part_of_a_large_transposed_tensor_is_read_in_the_stored_order():
    stored = np.arange(3000 * 3000, dtype=np.float32).reshape(3000, 3000)
    tensor = Tensor.from_array("w", stored).transposed((1, 0))
    with mock.patch.object(ArrayStorage, "read", autospec=True, side_effect=ArrayStorage.read) as read:
        np.testing.assert_array_equal(tensor[:, 5], stored[5])
    assert [call.args[1:3] for call in read.call_args_list] == [(15000, 18000)]


@given(SHAPES, st.booleans(), st.data())
def test_blocks_of_any_shape_are_dequantized(shape, has_zero_points, data):
    block = [data.draw(st.integers(1, size + 1)) for size in shape]
    rng, counts = (
        np.random.default_rng(0),
        [-(-size // step) for size, step in zip(shape, block, strict=True)],
    )
    codes, zeros = (rng.integers(-128, 128, each, np.int8) for each in (shape, counts))
    scales = np.asarray(rng.random(counts, np.float32))
    want = np.empty(shape, np.float32)
    for index in np.ndindex(*shape):
        at = tuple(i // step for i, step in zip(index, block, strict=True))
        want[index] = np.float32(int(codes[index]) - has_zero_points * int(zeros[at])) * scales[at]
    codes, scales, zeros = (Tensor.from_array("w", each) for each in (codes, scales, zeros))
    assert_reads_as(codes.dequantized(scales, zeros if has_zero_points else None, block), want, data)


def test_too_few_scales_are_a_fault():
    codes, scales = Tensor.from_array("w", np.zeros((4, 2), np.int8)), Tensor.from_array("s", [1.0, 2.0])
    with pytest.raises(CorruptFileError, match=r"has 2 scales, where its shape \[4, 2\] needs 4"):
        codes.dequantized(scales, None, (1, 2)).numpy()


@given(st.integers(1, 5), st.data())
def test_views_can_be_tiles(cut, data):
    want = np.arange(24.0).reshape(4, 6)
    turned = Tensor.from_array("w", want.T)
    tiles = [
        Tile((slice(0, 4), part), turned.sliced([part, slice(None)]).transposed((1, 0)).storage)
        for part in (slice(0, cut), slice(cut, 6))
    ]
    assert_reads_as(
        Tensor("w", turned.dtype, (4, 6), tiled(tiles, turned.dtype, (4, 6), where="w")), want, data
    )


def test_every_view_keeps_the_checksum(tmp_path):
    folder = copy_of("converted-pair", tmp_path)
    data = folder / "model.ckpt-10.data-00000-of-00001"
    data.chmod(0o644)
    data.write_bytes(b"\xff" + data.read_bytes()[1:])
    damaged = ckptscope.open(folder).tensors["bn1/beta"]
    sound = Tensor.from_array("ones", np.ones(damaged.shape, np.float32))
    for view in (
        damaged.sliced([slice(1, None)]),
        damaged.reshaped((2, damaged.size // 2)).transposed((1, 0)),
        damaged.dequantized(sound, None, (1,)),
        sound.dequantized(damaged, None, (1,)),
    ):
        with pytest.raises(ChecksumError):
            view.numpy()
