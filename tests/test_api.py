"""The Python API. `tests/released` pins its names, parameters and JSON keys."""

import json

import pytest

import ckptscope
from ckptscope.cli.main import main
from tests.support import FIXTURES, expected, path_of


def test_objects_keep_their_attributes():
    model = ckptscope.open(path_of("alexnet"))
    tensor = model.tensors["fc1/W"]
    for thing, names in [
        (model, "path format step global_step metadata tensors collections graph problems close"),
        (model.graph.nodes[0], "name op inputs outputs"),
        (tensor, "name dtype shape ndim size nbytes numpy"),
        (ckptscope.stats(tensor), "count nan inf zeros min max mean std l2 quantiles histogram"),
        (ckptscope.Session(model), "variables device"),
    ]:
        assert [name for name in names.split() if not hasattr(thing, name)] == []


PAIR = [str(FIXTURES / "converted-pair" / name) for name in ("model.ckpt-10", "bad-weight.onnx")]


@pytest.mark.parametrize(
    ("call", "command"),
    [
        (lambda: ckptscope.check(path_of("cut-shard")), ["check", path_of("cut-shard")]),
        (lambda: ckptscope.diff(*PAIR, pair="auto"), ["diff", *PAIR, "--pair", "auto"]),
        (lambda: ckptscope.diff_run(*PAIR), ["diff", *PAIR, "--run", "--random-inputs"]),
        (lambda: ckptscope.timeline(path_of("frozen-layer-run")), ["timeline", path_of("frozen-layer-run")]),
    ],
    ids=["check", "diff", "diff_run", "timeline"],
)
def test_an_analysis_returns_its_commands_json(call, command, capsys):
    assert main([*command, "--json"]) in (0, 1)
    assert call() == json.loads(capsys.readouterr().out.replace('"Infinity"', "Infinity"))


def test_a_model_that_is_passed_in_stays_open(tmp_path):
    model = ckptscope.open(path_of("alexnet"))
    written = ckptscope.export(
        model, tmp_path / "fc.npz", match="fc1/W", drop_optimizer=True, rename="W$=kernel"
    )
    assert [tensor["name"] for tensor in written["tensors"]] == ["fc1/kernel"]
    assert list(model.tensors["fc1/W"].numpy().shape) == expected("alexnet")["tensors"]["fc1/W"]["shape"]
