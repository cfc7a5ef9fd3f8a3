"""The public API. A name or a parameter here may be added to, but never removed or renamed."""

import inspect
import json

import pytest

import ckptscope
from ckptscope.cli.main import main
from tests.support import FIXTURES, expected, path_of

PARAMETERS = {
    "open": "path * graph follow_links",
    "stats": "values",
    "check": "model * restore_into jobs scheduler",
    "diff": "a b * match pair rtol atol jobs scheduler",
    "diff_run": "a b feeds * seed rtol atol device",
    "timeline": "folder * match jobs scheduler",
    "export": "model output * match rename drop_optimizer dtype dry_run force",
    "NewCheckpointReader": "filepattern",
    "Session": "model device * init seed max_iterations keep_weights device_memory",
    "Session.run": "self fetches feeds",
    "Session.run_signature": "self name feeds",
    "Model.get_collection": "self key scope",
    "runtime.onnx_backend.prepare": "model device",
}


def test_the_public_names():
    assert set(ckptscope.__all__) == {
        *("CkptscopeError", "Model", "NewCheckpointReader", "Session", "Tensor"),
        *("check", "diff", "diff_run", "export", "open", "stats", "timeline"),
    }
    assert all(callable(getattr(ckptscope, name)) for name in ckptscope.__all__)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_keep_their_names_and_places(name):
    function = ckptscope
    for part in name.split("."):
        function = getattr(function, part)
    positional, _, keywords = (part.split() for part in PARAMETERS[name].partition("*"))
    parameters = inspect.signature(function).parameters
    assert list(parameters)[: len(positional)] == positional
    assert set(keywords) <= set(parameters)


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
