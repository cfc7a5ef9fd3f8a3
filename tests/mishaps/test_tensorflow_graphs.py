"""A checkpoint whose graph file had an accident: the cause is named, and the weights still open."""

import pytest

import ckptscope
from tests.support import copy_of, expected, sha256

CASE = "mlp-adam-train"


def open_with_meta(folder, change):
    meta = copy_of(CASE, folder) / "model.ckpt-3.meta"
    meta.write_bytes(change(meta.read_bytes()))
    model = ckptscope.open(str(meta.with_suffix("")))
    hashes = {name: sha256(tensor.numpy()) for name, tensor in model.tensors.items()}
    assert hashes == {name: want["sha256"] for name, want in expected(CASE)["tensors"].items()}
    (problem,) = model.problems
    assert meta.name in problem.message
    return model, problem.message


@pytest.mark.parametrize("share", [0.3, 0.6, 0.99])
def test_a_cut_meta_graph_keeps_its_whole_nodes(tmp_path, share):
    model, message = open_with_meta(tmp_path, lambda data: data[: int(len(data) * share)])
    whole = ckptscope.open(str(copy_of(CASE, tmp_path / "whole"))).graph.nodes
    assert "cut short" in message
    assert model.graph.nodes
    assert [node[:3] for node in model.graph.nodes] == [node[:3] for node in whole[: len(model.graph.nodes)]]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        pytest.param(lambda data: data[:100], "cut short", id="before-the-first-node"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n"), "text-mode transfer", id="line-ends"),
        pytest.param(lambda data: data.decode(errors="replace").encode(), "text-mode transfer", id="decoded"),
        pytest.param(lambda data: b"", "empty file", id="empty"),
    ],
)
def test_an_unusable_meta_graph_is_explained(tmp_path, change, says):
    model, message = open_with_meta(tmp_path, change)
    assert says in message
    assert model.graph is None


@pytest.mark.parametrize("nbytes", [100, 400, 1000, 2000, 3000])
def test_a_frozen_graph_that_ends_in_zeros_serves_no_zeroed_weight(tmp_path, nbytes):
    file = copy_of("frozen-pb", tmp_path) / "frozen_model.pb"
    data = file.read_bytes()
    file.write_bytes(data[:-nbytes] + bytes(nbytes))
    model = ckptscope.open(file)
    assert model.problems and model.tensors
    for name, tensor in model.tensors.items():
        assert sha256(tensor.numpy()) == expected("frozen-pb")["tensors"][name]["sha256"]
