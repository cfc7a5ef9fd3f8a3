"""The Python API. `tests/released` pins its names, parameters and JSON keys."""

import inspect
import json
import re
import typing

import numpy as np
import onnxruntime
import pytest

import ckptscope
from ckptscope.cli.main import main
from ckptscope.model import Tensor, TensorMap
from ckptscope.render.layout.text import as_flags
from ckptscope.runtime import onnx_backend
from tests.released.surface import flags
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


def test_a_closed_model_is_not_called_damaged():
    with ckptscope.open(path_of("alexnet")) as model:
        pass
    with pytest.raises(ckptscope.CkptscopeError, match="is closed"):
        ckptscope.check(model)


SHOWING_ONLY = {"all", "help", "interactive", "interval", "json", "model", "run", "top", "watch"}


@pytest.mark.parametrize("command", ["check", "diff", "export", "extract", "timeline"])
def test_every_option_is_a_keyword(command):
    functions = [getattr(ckptscope, name) for name in ckptscope.__all__ if name.startswith(command)]
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    options = {flag[2:].replace("-", "_") for flag in flags(command) if flag.startswith("--")}
    assert options - SHOWING_ONLY - keywords == set()


def assert_of_type(value, kind):
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= hints.keys()
        for key, item in value.items():
            assert_of_type(item, hints[key])
    elif typing.get_origin(kind) is list:
        assert type(value) is list
        for item in value:
            assert_of_type(item, *typing.get_args(kind))
    elif kind in (str, bool, int):
        assert type(value) is kind


def test_results_are_of_their_declared_types(tmp_path):
    tuned = FIXTURES / "finetuned-pair"
    for name, arguments, keywords in [
        ("check", [tuned / "pretrained"], {"restore_into": tuned / "finetune"}),
        ("diff", PAIR, {"pair": "auto"}),
        ("diff_run", PAIR, {}),
        ("timeline", [path_of("diverged-run")], {}),
        ("export", [PAIR[0], tmp_path / "a.npz"], {}),
        ("extract", [path_of("onnx-extract"), tmp_path / "a.onnx"], {"output": "28"}),
    ]:
        function = getattr(ckptscope, name)
        assert_of_type(function(*arguments, **keywords), typing.get_type_hints(function)["return"])


def test_an_extracted_part_runs_in_onnxruntime_as_in_a_session(tmp_path):
    found = ckptscope.extract(
        path_of("onnx-old-opset"), tmp_path / "part.onnx", output=graph_of("onnx-old-opset").outputs
    )
    session, oracle = ckptscope.Session(found["output"]), onnxruntime.InferenceSession(found["output"])
    graph = session.model.graph
    assert list(graph.inputs) == [each.name for each in oracle.get_inputs()]
    assert list(graph.outputs) == [each.name for each in oracle.get_outputs()]
    feeds = {each.name: np.ones(each.shape, np.float32) for each in oracle.get_inputs()}
    for ours, theirs in zip(session.run(None, feeds), oracle.run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def graph_of(case):
    return ckptscope.open(path_of(case)).graph


def test_a_saved_models_inputs_and_outputs_are_its_signatures():
    model = ckptscope.open(path_of("savedmodel-keras3"))
    signature = model.signatures["serving_default"]
    assert model.graph.outputs == tuple(signature.outputs.values())
    assert set(signature.inputs.values()) <= set(model.graph.inputs)
    assert not any("filename" in name for name in model.graph.inputs)


def test_the_default_outputs_take_feeds_by_the_signatures_keys():
    session, feeds = ckptscope.Session(path_of("savedmodel-tf2")), {"image": np.ones((1, 12, 12, 3))}
    want = session.run_signature("serving_default", feeds)
    np.testing.assert_array_equal(session.run(None, feeds), list(want.values()))


def test_names_may_be_an_array_and_a_feeds_file_a_path(tmp_path):
    model = ckptscope.open(path_of("alexnet"))
    found = ckptscope.diff(model, model, match=np.array(["fc1/b/*", "fc2/b/*"]))
    assert [pair["a"] for pair in found["pairs"]] == ["fc1/b/Momentum", "fc2/b/Momentum"]
    np.save(tmp_path / "keep.npy", 1.0)
    assert ckptscope.diff_run(model, model, feed={"keep_prob": tmp_path / "keep.npy"})["equal"]


@pytest.mark.parametrize(
    "call",
    """
    check(5) | check(m, jobs=0) | check(m, jobs="2") | check(m, restore_into=[]) | check(m, scheduler=1) |
    diff(m, None) | diff(m, m, match=5) | diff(m, m, match=[1]) | diff(m, m, rtol="a") |
    diff(m, m, pair=None) | diff_run(m, m, [1]) | diff_run(m, m, seed=-1) |
    diff_run(m, m, dim={"batch": "x"}) | diff_run(m, m, device=0) | timeline(m) | export(m, 1) |
    export(m, "a.npz", dtype=np.float16) | export(m, "a.npz", rename={"a": "b"}) |
    extract(m, "a.pb", output=[]) | extract(m, "a.pb", output="prob", type="x") | stats(None) |
    stats([[1], [2, 3]]) | stats(m) | Session(5) | Session(m, 0) | Session(m, seed="a") |
    Session(m).run(5) | Session(m).run([m]) | Session(m).run("prob", [1]) |
    Session(m).run_signature(None, {}) | m.get_collection([]) | m.get_collection("variables", 1) |
    m.tensors[0] | m.with_tensor(None, 1) | m.tensors["fc1/W"]["a"] | NewCheckpointReader(None) |
    m.tensors[["fc1/W"]] | Session(m).variables[0] | NewCheckpointReader(m.path).get_tensor(0) |
    export(m, "a.npz", force="no") | export(m, "a\\0.npz") | Session(m, init=np.ones(2)) |
    check(m, graph="other.meta") | onnx_backend.prepare("model.onnx")
    """.split("|"),  # noqa: SIM905
)
def test_a_wrong_argument_is_our_own_error(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {name: getattr(ckptscope, name) for name in ckptscope.__all__}
    with pytest.raises(ckptscope.CkptscopeError) as caught:
        eval(
            call.strip(),
            names | {"m": ckptscope.open(path_of("alexnet")), "np": np, "onnx_backend": onnx_backend},
        )
    assert "--" not in str(caught.value)


def test_a_hint_names_a_keyword_in_python_and_a_flag_in_a_shell(tmp_path, capsys):
    (tmp_path / "a.npz").touch()
    with pytest.raises(ckptscope.CkptscopeError, match="Pass `force=True`"):
        ckptscope.export(PAIR[0], tmp_path / "a.npz")
    assert main(["export", PAIR[0], "-o", str(tmp_path / "a.npz"), "--json"]) == 2
    printed = capsys.readouterr()
    assert "Pass --force" in printed.err
    assert json.loads(printed.out)["error"]["hint"].startswith("Pass --force")


@pytest.mark.parametrize(("command", "key"), [("check", "findings"), ("inspect", "problems")])
def test_a_hint_inside_a_commands_json_names_a_flag(command, key, capsys):
    main([command, str(path_of("tf2-object")), "--graph", f"{PAIR[0]}.meta", "--json"])
    assert json.loads(capsys.readouterr().out)[key][0]["hint"].endswith("--restore-into GRAPH.")


@pytest.mark.parametrize(
    ("keyword", "flag"),
    [
        ("`max_iterations=`", "--max-iterations"),
        ("`follow_links=True`", "--follow-links"),
        ("`device='cpu'`", "--device cpu"),
        ("`rtol=1e-3`", "--rtol 1e-3"),
        ("`dim={'x:0[1]': 32}`", "--dim 'x:0[1]=32'"),
        ("`type={'x': 'float32[batch,?]'}`", "--type 'x=float32[batch,?]'"),
    ],
)
def test_a_keyword_and_its_value_are_worded_as_a_shell_takes_them(keyword, flag):
    assert as_flags(f"Use {keyword}.") == f"Use {flag}."


def test_notebooks_show_names_as_text():
    tensor = Tensor.from_array("<b>w</b>", np.arange(200.0).reshape(2, 10, 10))
    model = ckptscope.Model("<i>.pt", "pytorch", TensorMap([tensor]))
    for shown in (model._repr_html_(), tensor._repr_html_()):
        assert "&lt;b&gt;w" in shown
        assert not re.search("<[bi]>", shown)
    assert ">77<" in tensor._repr_html_()
    assert ">99.5<" in ckptscope.stats(tensor)._repr_html_()
