"""Slicing and padding with random attributes, at every opset that changed them, against onnxruntime."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, assert_same, run_node

FAR = (2**31 - 1, 2**63 - 1, -(2**31), -(2**63))
CASES = 40


def _values(rng, smallest=1, dtype=np.float32):
    shape = rng.integers(smallest, 6, rng.integers(1, 5))
    return rng.integers(-99, 99, shape).astype(dtype)


def _some_axes(rng, rank, *, negative):
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return axes - rank * rng.integers(0, 1 + negative, axes.size)


def _bounds(rng, count):
    return np.where(rng.random(count) < 0.2, rng.choice(FAR, count), rng.integers(-7, 8, count))


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13])
def test_slice(opset, device):
    rng = np.random.default_rng(opset)
    for _ in range(CASES):
        x = _values(rng)
        axes = _some_axes(rng, x.ndim, negative=opset >= 11)
        starts, ends, steps = (
            _bounds(rng, axes.size),
            _bounds(rng, axes.size),
            rng.choice([1, 2, 3, -1, -2], axes.size),
        )
        if opset < 10:
            given = {"starts": list(starts), "ends": list(ends), "axes": list(axes)}
            assert_node_agrees("Slice", x, opset=opset, device=device, **given)
        else:
            optional = [given if rng.random() < 0.8 else None for given in (axes, steps)]
            assert_node_agrees("Slice", x, starts, ends, *optional, opset=opset, device=device)


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 19, 21])
def test_pad(opset, device):
    rng = np.random.default_rng(opset)
    for _ in range(CASES):
        x = _values(rng, 3, np.float32 if opset < 11 else rng.choice([np.float32, np.int64, np.int8]))
        mode = str(rng.choice(["constant", "reflect", "edge", "wrap"][: 3 + (opset >= 19)]))
        axes = _some_axes(rng, x.ndim, negative=True) if opset >= 18 and rng.random() < 0.5 else None
        pads = rng.integers(-1, 3, (2, x.ndim if axes is None else axes.size))
        if mode == "reflect":  # onnxruntime reflects only once, and only what cropping has left.
            pads = np.minimum(pads, 1)
        if opset < 11:
            assert_node_agrees(
                "Pad", x, opset=opset, device=device, mode=mode, pads=list(pads.flat), value=1.5
            )
        else:
            inputs = x, pads.ravel(), np.array(7, x.dtype) if rng.random() < 0.5 else None
            assert_node_agrees("Pad", *inputs, *[axes] * (opset >= 18), opset=opset, device=device, mode=mode)


def test_center_crop_pad(device):
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = _values(rng)
        axes = _some_axes(rng, x.ndim, negative=True)
        assert_node_agrees("CenterCropPad", x, rng.integers(1, 8, axes.size), axes=list(axes), device=device)


def test_strings_are_padded_with_empty_strings():
    assert_same(run_node("Pad", np.array(["a"], object), np.array([1, 1])), [np.array(["", "a", ""])])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Slice", ([0], [1], [2]), "axis 2 is out of range"),
        ("Slice", ([0, 0], [1, 1], [1, -1]), "given twice"),
        ("Slice", ([0], [1, 1]), "equally many"),
        ("Slice", ([0], [1], [0], [0]), "step cannot be zero"),
        ("Pad", ([1, 1],), "need 4 pads"),
        ("Pad", ([-2, 0, -1, 0],), "remove more than there is"),
    ],
)
def test_bad_bounds_are_refused(op, inputs, message, device):
    with pytest.raises(CkptscopeError, match=message):
        run_node(op, np.ones((2, 3), np.float32), *map(np.array, inputs), device=device)
