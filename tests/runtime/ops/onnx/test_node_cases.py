"""ONNX's own node tests, on every device. Select some with `-k`, such as `-k "resize and cpu"`."""

import re

import onnx
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.node_cases import node_cases
from tests.runtime.ops.onnx.oracle import assert_same, run_ours

REFUSED = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the cells past the padding, which onnxruntime does not."
    ),
}
"""Patterns of the cases that end in an error, each with the reason."""
RANDOM = {}
"""Those that expect particular random draws. Only their shapes and types can be checked."""


def _cases(config):
    cache = getattr(config, "cache", None)
    return node_cases(cache.mkdir("onnx-node-cases") if cache else None)


def _listed(name, patterns):
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", sorted(_cases(metafunc.config)))


def test_case(name, device, pytestconfig):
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
            assert_same(run_ours(model, inputs, device), expected, case.rtol, case.atol)
