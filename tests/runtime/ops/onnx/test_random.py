import numpy as np
import pytest

from ckptscope.runtime import onnx_backend
from tests.runtime.ops.onnx.oracle import node_model, run_node

COUNT = 20_000


def test_normal_has_its_mean_and_scale(device):
    (x,) = run_node("RandomNormalLike", np.zeros(COUNT), mean=3.0, scale=2.0, device=device)
    assert (x.dtype, x.mean(), x.std()) == (
        np.float64,
        pytest.approx(3, abs=0.06),
        pytest.approx(2, abs=0.06),
    )


def test_uniform_stays_below_its_bound_when_rounded(device):
    (x,) = run_node("RandomUniform", shape=[COUNT], low=1.0, high=2.0, dtype=10, device=device)
    assert x.dtype == np.float16
    assert 1 <= x.min() < x.max() < 2
    assert x.mean(dtype=float) == pytest.approx(1.5, abs=0.01)


def test_bernoulli_and_multinomial_have_their_frequencies(device):
    probabilities = np.float32([0, 0.25, 0.75])
    (hits,) = run_node("Bernoulli", np.tile(probabilities, (COUNT, 1)), device=device)
    assert hits.mean(axis=0) == pytest.approx(probabilities, abs=0.015)
    (picks,) = run_node(
        "Multinomial", np.float32([[-np.inf, 0, np.log(3)]]), sample_size=COUNT, device=device
    )
    assert np.bincount(picks[0]) / COUNT == pytest.approx(probabilities, abs=0.015)


@pytest.mark.parametrize("seed", [None, 1.5])
def test_draws_differ_between_runs_and_repeat_between_sessions(seed):
    model, _ = node_model("RandomNormal", shape=[4], seed=seed)
    prepared = onnx_backend.prepare(model)
    first, second = (prepared.run([])[0].tolist() for _ in range(2))
    assert first != second
    assert onnx_backend.run_model(model, [])[0].tolist() == first
    assert onnx_backend.run_model(model, [], seed=1)[0].tolist() != first
