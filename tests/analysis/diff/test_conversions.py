"""Conversions that are right by arithmetic, each beside a twin with one fault."""

import numpy as np
import pytest

from ckptscope.analysis.diff.pairs import Status
from ckptscope.analysis.diff.weights import diff_weights
from ckptscope.dialects.keras import KERAS
from ckptscope.model import Family
from tests.analysis.diff.edits import model_of, normal, onnx_model


def faithful(source, export):
    source, export = (model_of(each) if isinstance(each, dict) else each for each in (source, export))
    return diff_weights(source, export, pairing="auto", faithful=True)


def faults(diff):
    return {pair.a.name: pair.status for pair in diff.pairs if not pair.faithful}


def export(folder, nodes, shape, **weights):
    return onnx_model(folder / "export.onnx", nodes, shape, **weights)


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3, 3)])
def test_a_weight_that_keeps_its_name_must_keep_its_layout(shape):
    kernel = normal(*shape)
    diff = faithful({"fc.weight": kernel}, {"fc.weight": kernel.swapaxes(0, 1).copy()})
    assert faults(diff) == {"fc.weight": Status.TRANSPOSED}


def test_a_port_may_transpose_all_its_matrices_under_the_same_names():
    source = {"a.weight": normal(8, 8), "b.weight": normal(4, 8, seed=1)}
    assert faithful(source, {name: each.T.copy() for name, each in source.items()}).passes


def test_every_pattern_of_a_dialect_is_reached():
    assert [KERAS.op_facts(op).family for op in ("Conv2D", "Conv1DTranspose")] == [Family.CONV] * 2


def test_a_bias_of_one_value_is_a_weight(tmp_path):
    kernel, bias = normal(8, 1), np.float32([0.3])
    held = export(tmp_path, [("Gemm", "y", "x w b")], (1, 8), w=kernel, b=bias)
    assert faithful({"fc.kernel": kernel, "fc.bias": bias}, held).passes
    assert faithful({"fc.kernel": kernel}, held).has_fault


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_batch_norm_must_be_folded_into_its_own_layer(order, tmp_path):
    source, folded = {}, {}
    for at in (1, 2):
        source[f"conv{at}.weight"] = normal(8, 8, 3, 3, seed=at)
        for seed, part in enumerate(("weight", "bias", "running_mean", "running_var"), 10 * at):
            source[f"bn{at}.{part}"] = 0.5 + np.abs(normal(8, seed=seed))
    for at, norm in zip((1, 2), order, strict=True):
        gain = source[f"bn{norm}.weight"] / np.sqrt(source[f"bn{norm}.running_var"] + np.float32(1e-5))
        folded[f"w{at}"] = source[f"conv{at}.weight"] * gain[:, None, None, None]
        folded[f"b{at}"] = source[f"bn{norm}.bias"] - source[f"bn{norm}.running_mean"] * gain
    nodes = [("Conv", "h", "x w1 b1"), ("Conv", "y", "h w2 b2")]
    diff = faithful(source, export(tmp_path, nodes, (1, 8, 9, 9), **folded))
    assert faults(diff) == dict.fromkeys(["conv1.weight", "conv2.weight"] * (order[0] - 1), Status.MISPLACED)
    assert diff.passes == (order == (1, 2))


def test_query_and_key_may_not_change_places_in_a_layer_that_was_numbered_anew():
    query, key = normal(8, 8), normal(8, 8, seed=1)
    source = {"attention/query/kernel": query, "attention/key/kernel": key}
    assert faithful(source, {"attention_2/query/MatMul": query, "attention_2/key/MatMul": key}).passes
    assert faithful(source, {"attention_2/query/MatMul": key, "attention_2/key/MatMul": query}).has_fault


@pytest.mark.parametrize("error", [1, 1.1])
@pytest.mark.parametrize("names", [("weight_g", "weight_v"), ("weight.original0", "weight.original1")])
def test_a_weight_norm_is_applied(names, error, tmp_path):
    length, direction = normal(8, 1, 1, seed=1), normal(8, 4, 3)
    kernel = error * length * direction / np.linalg.norm(direction, axis=(1, 2), keepdims=True)
    source = {f"conv.{name}": each for name, each in zip(names, (length, direction), strict=True)}
    diff = faithful(source, export(tmp_path, [("Conv", "y", "x w")], (1, 4, 9), w=kernel))
    assert (diff.passes, diff.has_fault) == (error == 1, error != 1)


def test_a_slope_is_negated_only_where_it_is_spelled_out(tmp_path):
    source = {"p_re_lu/alpha": normal(16)}
    for op, passes in (("Mul", True), ("PRelu", False)):
        held = onnx_model(tmp_path / op, [(op, "y", "x w")], (1, 16), w=-source["p_re_lu/alpha"])
        assert faithful(source, held).passes == passes


def test_what_only_the_export_holds(tmp_path):
    angles = np.arange(6)[:, None] * 0.5 ** np.arange(6)
    tables = {"mask": np.triu(np.full((6, 6), -1e9), 1), "cos": np.cos(angles), "other": normal(6, 6, seed=3)}
    verdicts = {}
    for name, table in tables.items():
        nodes = [("MatMul", "h", "x w"), ("Add", "y", "h t")]
        held = onnx_model(tmp_path / name, nodes, (6, 4), w=normal(4, 6), t=np.float32(table))
        verdicts[name] = faithful({"fc.kernel": normal(4, 6)}, held).json()["verdict"]
    assert verdicts == {"mask": "pass", "cos": "pass", "other": "unknown"}


@pytest.mark.parametrize(("sign", "factor", "verdict"), [(1, 1, "pass"), (1, 0.25, "pass"), (-1, 1, "fail")])
def test_a_layer_norms_shift_may_be_folded_into_a_bias_alone(tmp_path, sign, factor, verdict):
    """(x + beta) W + b = x W + (beta W + b), as TFLite has it where a residual reads the norm too."""
    gamma, beta, bias = (normal(size, seed=seed) for seed, size in enumerate((32, 32, 48)))
    kernel = normal(32, 48, seed=3)
    source = {"norm/gamma": gamma, "norm/beta": beta, "query/kernel": kernel, "query/bias": bias}
    stored = {"1": gamma, "2": beta, "3": factor * kernel, "4": factor * (bias + sign * beta @ kernel)}
    nodes = [("Mul", "a", "x 1"), ("Add", "z", "a 2"), ("MatMul", "b", "a 3"), ("Add", "y", "b 4")]
    export = onnx_model(tmp_path / "m.onnx", nodes, [1, 32], **stored)
    assert faithful(source, export).verdict == verdict
    if verdict == "pass":  # This error is small beside the kernel, and larger beside the bias.
        wrong = faithful(source | {"query/kernel": kernel + 0.02 * beta[:, None] / 4}, export)
        assert (wrong.verdict, wrong.worst.a.name) == ("fail", "query/kernel")
