"""ONNX's own node tests, on every device. Select some with `-k`, such as `-k "resize and cpu"`."""

import re

import numpy as np
import onnx
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.node_cases import node_cases
from tests.runtime.ops.onnx.oracle import assert_same, run_ours
from tests.support import needs_recent_onnx

REFUSED = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the cells past the padding, which onnxruntime does not."
    ),
    "dequantizepacked_.*": "GGUF's block formats are not decoded.",
}
"""Patterns of the cases that end in an error, each with the reason."""
RANDOM = {"bernoulli.*": "It expects the draws of numpy's old generator."}
"""Those that expect particular random draws. Only their shapes and types can be checked."""
TOO_PRECISE = {
    "logsoftmax_small_log_probability_.*_expanded.*": "In its expansion, 1 plus a tiny number rounds to 1.",
    "attention_4d_causal_fp16_expanded": "Its expansion rounds to float16 at every node.",
}
"""Those that expect more precision than their own expansion has. Each is right to within a rounding at 1."""
OUTDATED = {
    r"(cast|castlike|quantizelinear|dequantizelinear)_(?i:.*(bfloat16|float8|float4|int4|e4m3|e5m2)).*": (
        "gives narrow types as arrays of other types"
    ),
    r"attention_[^.]*(?<!_expanded)": "defines Attention otherwise than onnxruntime, so it is refused",
    r"adam_multiple|cast(like)?_FLOAT_to_STRING.*|maxunpool_export_with_output_shape|qlinearmatmul_.D_int8_.*"
    r"|resize_downsample_scales_(cubic|linear)_align_corners": "expects values that later releases corrected",
}
"""What is skipped beside an old onnx."""
_BFLOAT16_RTOL = 2**-6
"""What ONNX's own runner allows for this type, whatever the case says."""


def _cases(config):
    cache = getattr(config, "cache", None)
    return node_cases(cache.mkdir("onnx-node-cases") if cache else None)


def _listed(name, patterns):
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", sorted(_cases(metafunc.config)))


def test_case(name, device, pytestconfig):
    for pattern, reason in OUTDATED.items():
        if re.fullmatch(pattern, name):
            needs_recent_onnx(reason)
    case = _cases(pytestconfig)[name]
    model = onnx.load_from_string(case.model)
    for inputs, expected in case.data_sets:
        if _listed(name, REFUSED):
            with pytest.raises(CkptscopeError, match="not supported"):
                run_ours(model, inputs, device)
        elif _listed(name, RANDOM):
            outputs = run_ours(model, inputs, device)
            assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in expected]
        else:
            for actual, wanted in zip(run_ours(model, inputs, device), expected, strict=True):
                dtype = getattr(wanted, "dtype", None)
                rtol = _BFLOAT16_RTOL if str(dtype) == "bfloat16" else case.rtol
                atol = np.finfo(dtype).eps if _listed(name, TOO_PRECISE) else case.atol
                assert_same(actual, wanted, rtol, atol)


def test_at_least_97_percent_pass_and_every_pattern_is_in_use(pytestconfig):
    names, patterns = _cases(pytestconfig), REFUSED | RANDOM | TOO_PRECISE
    assert sum(_listed(name, patterns) for name in names) <= 0.03 * len(names)
    needs_recent_onnx("lacks the newer cases")
    assert [p for p in patterns if not any(_listed(name, [p]) for name in names)] == []
