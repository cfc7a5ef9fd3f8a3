import numpy as np
import pytest

from tests.runtime.ops.onnx.oracle import assert_node_agrees


def signal(*shape):
    return np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)


@pytest.mark.parametrize("length", [None, 4, 9])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0)])
def test_dft_has_the_default_axis_of_its_opset(parts, inverse, onesided, length, device):
    for opset in (17, 20):
        x = signal(2, 6, 5, parts)
        assert_node_agrees("DFT", x, length, opset=opset, inverse=inverse, onesided=onesided, device=device)


@pytest.mark.parametrize(
    ("window", "length", "onesided"), [(signal(8), None, 1), (None, 6, 0), (signal(7), 7, 1)]
)
def test_stft(window, length, onesided, device):
    assert_node_agrees("STFT", signal(2, 30, 1), 3, window, length, onesided=onesided, device=device)


@pytest.mark.parametrize("sizes", [(8, 16, 8000), (40, 512, 16000), (80, 400, 16000)])
def test_mel_weights(sizes):
    assert_node_agrees("MelWeightMatrix", *sizes, np.float32(20), np.float32(3800))


@pytest.mark.parametrize("periodic", [None, 0])
@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op, periodic, device):
    assert_node_agrees(op, 11, periodic=periodic, device=device)
