import json
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckptscope
from ckptscope.analysis.check.health import check_model
from ckptscope.analysis.check.screening import Screen
from ckptscope.analysis.scan.scanner import TASK_SIZE, Scanner
from ckptscope.cli.main import main
from ckptscope.model import Model, Tensor, TensorMap
from ckptscope.readers.common.roles import guess_usage
from tests.support import FIXTURES, cases_with, copy_of, expected, needs_recent_onnx, path_of

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e5m2]
CAUSAL = np.triu(np.full((4, 4), -np.inf, np.float32), 1)


def health_of(arrays, jobs=1):
    tensors = TensorMap(Tensor.from_array(name, values) for name, values in arrays.items())
    return check_model(Model("m", "test", tensors, guess_usage(tensors)), scanner=Scanner(jobs))


def found(health):
    return [(each.kind, each.tensor) for each in health.findings]


def onnx_health(folder, nodes, arrays, output_shape=(2, 300), **saving):
    ports = [
        [helper.make_tensor_value_info(n, 1, shape)] for n, shape in (("x", (2, 300)), ("y", output_shape))
    ]
    weights = [numpy_helper.from_array(values, name) for name, values in arrays.items()]
    graph = helper.make_graph(nodes, "g", *ports, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx", **saving
    )
    with ckptscope.open(folder / "m.onnx") as model:
        return check_model(model)


@pytest.mark.parametrize("case", sorted({*cases_with("train"), *cases_with("signatures"), "converted-pair"}))
def test_a_healthy_model_raises_no_alarm(case):
    health = check_model(ckptscope.open(path_of(case)))
    assert health.passes and not health.findings
    assert health.verified == len(expected(case)["tensors"])


def test_every_tensor_with_nan_is_listed(capsys):
    assert main(["check", path_of("diverged-run"), "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    _, names = expected("diverged-run")["truth"]["nan_tensors_by_step"][-1]
    assert not result["ok"] and [each["tensor"] for each in result["findings"]] == names


def test_every_tensor_of_a_cut_shard_is_listed():
    health = check_model(ckptscope.open(path_of("cut-shard")))
    assert found(health) == [("cut-file", None), ("lost", "c"), ("lost", "d")]


def test_variables_that_the_checkpoint_lacks_are_a_fault(tmp_path):
    folder = copy_of("finetuned-pair", tmp_path)
    model = ckptscope.open(folder / "pretrained", graph=folder / "finetune" / "model.ckpt-0.meta")
    health = check_model(model)
    assert not health.passes
    assert {each.tensor for each in health.findings} - {None} == set(
        expected("finetuned-pair")["truth"]["not_found_by_name"]
    )


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_is_counted_and_placed(dtype, nan):
    values = np.linspace(-2, 2, 12).reshape(3, 4)
    values[1, 2] = values[2, 0] = nan
    (finding,) = health_of({"w": values.astype(dtype)}).findings
    assert (finding.kind, finding.count, finding.first) == ("nan", 2, (1, 2))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "values", [[-3, 0.5, 2], [-3, -1], [1, 6], [0, -0.0], [-np.inf, -4, 3, np.inf, np.nan]]
)
def test_the_reach_on_each_side_of_zero_is_exact(dtype, values):
    result = Scanner().reduce(
        pickle.loads(pickle.dumps(Screen(True))), Tensor.from_array("w", np.array(values, dtype))
    )
    finite = [0, *filter(np.isfinite, values)]
    assert (result.low, result.high) == (min(finite), max(finite))
    assert (result.inf.count, result.negative.count) == (np.isinf(values).sum(), sum(v < 0 for v in values))


@pytest.mark.parametrize("jobs", [1, 2])
def test_positions_hold_across_tasks(jobs):
    values = np.ones((2, TASK_SIZE // 2 + 500), np.float16)
    values[1, -3:] = np.inf
    (finding,) = health_of({"w": values}, jobs).findings
    assert (finding.kind, finding.count, finding.first) == ("inf", 3, (1, values.shape[1] - 3))


def test_a_negative_variance_is_a_fault_but_a_negative_mean_is_not():
    values = np.array([1, -0.5, 2], np.float32)
    health = health_of({"bn/moving_variance": values, "bn/moving_mean": values, "log_var": values})
    assert not health.passes and found(health) == [("negative-variance", "bn/moving_variance")]


def test_zero_and_huge_weights_are_only_warnings():
    zeros, huge = np.zeros((3, 3), np.float32), np.array([0.5, -3e12], np.float32)
    health = health_of({"a/kernel": zeros, "a/bias": zeros[0], "a/kernel/Adam": zeros, "b/kernel": huge})
    assert health.passes and found(health) == [("all-zero", "a/kernel"), ("huge", "b/kernel")]


def test_masks_and_bounds_are_no_fault():
    masks = {"attn.bias": CAUSAL, "c": CAUSAL.astype(np.float16), "best_loss": np.float32(np.inf)}
    health = health_of(masks | {"attention_mask": np.nan_to_num(CAUSAL)})
    assert not health.findings and health.deliberate == list(masks)


@pytest.mark.parametrize("values", [[0, -np.inf, 0], [[0.3, -np.inf], [-0.2, 0.1]], [[0, np.inf], [0, 0]]])
def test_inf_in_a_weight_is_not_taken_for_a_mask(values):
    assert found(health_of({"fc.bias": np.array(values, np.float32)})) == [("inf", "fc.bias")]


def test_a_mask_in_a_graph_is_no_fault_but_inf_among_constant_weights_is(tmp_path):
    mask, weights = np.zeros((2, 300), np.float32), np.linspace(-1, 2, 300, dtype=np.float32)
    mask[0, 1:] = weights[7] = -np.inf
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(weights)),
        helper.make_node("Sum", ["x", "c", "12"], ["y"]),
    ]
    health = onnx_health(tmp_path, nodes, {"12": mask})
    assert found(health) == [("inf", "c")] and health.deliberate == ["12"]


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "data"}])
def test_the_onnx_checker_judges_without_the_weights(tmp_path, saving):
    weights = {"w": np.ones((300, 300), np.float32)}
    health = onnx_health(tmp_path, [helper.make_node("MatMul", ["x", "w"], ["y"])], weights, **saving)
    assert not health.findings and health.accepted_by
    health = onnx_health(tmp_path, [helper.make_node("MatMul", ["x", "w"], ["y"], oops=1)], weights, **saving)
    assert not health.passes and "Unrecognized attribute: oops" in health.findings[0].message


def test_shapes_that_disagree_are_a_warning(tmp_path):
    health = onnx_health(tmp_path, [helper.make_node("Relu", ["x"], ["y"])], {}, output_shape=(2, 7))
    assert health.passes and found(health) == [("nonstandard-graph", None)]


def test_constant_nodes_and_nameless_variances_are_checked(tmp_path):
    ones = np.ones(300, np.float32)
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(ones * np.nan)),
        helper.make_node("BatchNormalization", ["x", "c", "1", "1", "2"], ["y"]),
    ]
    health = onnx_health(tmp_path, nodes, {"1": -ones, "2": -ones})
    assert found(health) == [("negative-variance", "2"), ("nan", "c")]


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("*/*.onnx")), ids=lambda file: f"{file.parent.name}/{file.name}"
)
def test_the_onnx_checker_accepts_what_it_accepts_whole(file):
    if file.parent.name == "onnx-dtypes":
        needs_recent_onnx("refuses the file's IR version")
    onnx.checker.check_model(file)
    assert not ckptscope.open(file).checker.run()


@pytest.mark.parametrize("name", ["fc.weight", "12"])
def test_a_stray_inf_among_ones_is_not_taken_for_a_mask(name):
    values = np.ones((4, 4), np.float32)
    values[1, 2] = -np.inf
    assert found(health_of({name: values})) == [("inf", name)]
