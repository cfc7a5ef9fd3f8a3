"""The flow of layers, and the run without weights that it comes from."""

import numpy as np
import pytest

import ckptscope
from ckptscope.analysis.graph.layers.flow import flow_of
from ckptscope.analysis.inspect.entries import entries_of
from ckptscope.analysis.inspect.repeats import with_repeats_joined
from ckptscope.analysis.inspect.scopes import scope_tree
from ckptscope.analysis.stats import spectrum
from ckptscope.analysis.stats.slices import slices_of
from ckptscope.model import Tensor
from ckptscope.render.graph.lanes import draw_lanes
from ckptscope.runtime.dry_run import DryBackend
from ckptscope.runtime.hollow import hollow
from tests.analysis.diff.edits import model_of, normal, onnx_model
from tests.support import path_of


@pytest.mark.parametrize(
    ("compute", "shapes", "macs"),
    [
        (np.matmul, [(2, 1, 3, 4), (5, 4, 6)], 2 * 5 * 3 * 4 * 6),
        (np.matmul, [(4,), (4, 6)], 24),
        (lambda a, b: np.tensordot(a, b, ([0, 2], [1, 0])), [(2, 3, 4), (4, 2, 5)], 120),
        (lambda a, b: np.einsum("...qd,...kd->...qk", a, b), [(2, 3, 4), (1, 5, 4)], 120),
        (lambda a, b: np.einsum("i,j", a, b), [(2,), (3,)], 0),
        (lambda a, b: np.concatenate([a, b], -1).max(0, keepdims=True) > 0, [(200, 90), (200, 1)], 0),
        (lambda a: a.take([[0, 1]], axis=1).astype(np.int8), [(2, 3, 4)], 0),
    ],
)
def test_hollow_arrays_get_numpys_shapes_and_types(compute, shapes, macs):
    backend, want = DryBackend(), compute(*(normal(*shape) for shape in shapes))
    with backend.activate():
        got = compute(*(hollow(shape, np.float32) for shape in shapes))
    assert (got.shape, got.dtype, backend.take_macs()) == (want.shape, want.dtype, macs)


def residual_blocks(folder, count, op="Relu"):
    nodes, weights = [("Neg", "h0", "x")], {}
    for at in range(count):
        nodes += [
            ("MatMul", f"a{at}", f"h{at} w{at}"),
            (op, f"b{at}", f"a{at}"),
            ("Add", f"h{at + 1}", f"b{at} h{at}"),
        ]
        weights[f"w{at}"] = normal(32, 32, seed=at)
    return onnx_model(folder / "m.onnx", nodes, ["batch", 32], **weights)


def test_blocks_fold_and_no_weight_is_read(tmp_path, monkeypatch):
    model = residual_blocks(tmp_path, 4)
    monkeypatch.setattr(Tensor, "numpy", None)
    flow = flow_of(model, {"batch": 3})
    assert [each.op for each in flow.layers] == ["Input", "Neg", *["MatMul + Relu", "Add"] * 4]
    assert (flow.repeats, flow.parameters, flow.macs) == ([(2, 2, 4)], 4 * 1024, 4 * 3 * 1024)
    assert flow.peak_bytes == 3 * (3 * 32 * 4)


def test_an_op_that_cannot_run_leaves_the_totals_unknown(tmp_path):
    flow = flow_of(residual_blocks(tmp_path, 1, "Unheard"))
    assert (flow.macs, flow.peak_bytes, flow.parameters) == (None, None, 1024)
    assert "Unheard" in flow.notes[0]


def test_a_training_graph_shows_only_its_model():
    with ckptscope.open(path_of("catsdogs-run")) as model:
        ops = [each.op for each in flow_of(model).layers]
    assert ops == ["Input", *["Conv2D + Relu", "MaxPool", "LRN"] * 2, "MatMul + Relu", "MatMul"]


def test_lanes():
    drawn = draw_lanes([[], [0], [0], [0], [1, 2], [3, 4]], {})
    assert [each.row for each in drawn] == ["○", "├─●", "├─│─●", "● │ │", "│ ●─╯", "●─╯"]


def test_a_layer_that_differs_stands_apart():
    arrays = {f"layers.{at}.{part}": np.zeros(2 + (at == 3)) for at in range(7) for part in "ab"}
    (layers,) = with_repeats_joined(scope_tree(entries_of(model_of(arrays)))).children
    assert [(each.name, each.totals.tensors) for each in layers.children] == [
        ("layers.{0..2,4..6}.", 12),
        ("layers.3.", 2),
    ]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_slices_that_span_blocks(axis):
    values = normal(37, 1001, 53)
    want = np.sqrt(np.square(np.moveaxis(values, axis, 0), dtype=np.float64).sum(axis=(1, 2)))
    np.testing.assert_allclose(slices_of(Tensor.from_array("t", values), axis).l2, want, 1e-12)


@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
def test_a_spectrum_read_in_bands(shape, monkeypatch):
    monkeypatch.setattr(spectrum, "_BAND_SIZE", 700)
    values = normal(shape[0], 5) @ normal(5, shape[1], seed=1)
    found = spectrum.spectrum_of(Tensor.from_array("t", values))
    np.testing.assert_allclose(found.values, np.linalg.svd(np.float64(values), compute_uv=False), atol=1e-5)
    assert found.rank == 5
