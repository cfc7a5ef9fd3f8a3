"""One node, or a model, in ckptscope and in onnxruntime with its graph optimizations off.

`assert_node_agrees("Softmax", x, opset=11, axis=1, device=device)` is all that most tests need.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ckptscope.runtime import onnx_backend

_OTHER_OPSETS = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}


def type_of(value):
    """The type of an array, of a list of them or of a dict of numbers."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(_code(value[0]), None))
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        return helper.make_map_type_proto(_code(key), helper.make_tensor_type_proto(_code(item), []))
    return helper.make_tensor_type_proto(_code(value), value.shape)


def _code(value):
    dtype = np.asarray(value).dtype
    return onnx.TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)


def make_model(nodes, feeds, outputs, *, opset=None, domain="", constants=None, functions=()):
    """A model whose inputs have the types of `feeds`. `opset` is the version of `domain`."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_value_info(name, type_of(value)) for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    opsets = {**_OTHER_OPSETS, domain: opset or _OTHER_OPSETS.get(domain, 1)}
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=11)


def node_model(op, *inputs, opset=None, domain="", outputs=1, constant=(), **attributes):
    """A model of one node, and its feeds.

    An input that is None is omitted, and those at the positions in `constant` are initializers.
    An attribute that is None is left out, and one that is an array becomes a tensor.
    """
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    values = [value if isinstance(value, list | dict) else np.asarray(value) for value in inputs]
    feeds = {names[at]: value for at, value in enumerate(values) if names[at] and at not in constant}
    constants = {names[at]: values[at] for at in constant if names[at]}
    attributes = {
        k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()
    }
    node = helper.make_node(op, names, [f"y{at}" for at in range(outputs)], domain=domain, **attributes)
    return make_model([node], feeds, node.output, opset=opset, domain=domain, constants=constants), feeds


def run_ours(model, feeds, device="cpu"):
    return list(onnx_backend.run_model(model, feeds, device))


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, feeds)


def run_node(op, *inputs, device="cpu", **options):
    """Our outputs for one node, as a list. The options are those of `node_model`."""
    return run_ours(*node_model(op, *inputs, **options), device)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Containers, shapes and types are equal, and so are all values but floats, which are close."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple)
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, rtol, atol)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        np.testing.assert_allclose([actual[key] for key in expected], list(expected.values()), rtol, atol)
    else:
        _assert_same_array(actual, np.asarray(expected), rtol, atol)


def _assert_same_array(actual, expected, rtol, atol):
    assert isinstance(actual, np.ndarray)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OSU":
        texts = [item.decode() if isinstance(item, bytes) else item for item in expected.flat]
        assert actual.ravel().tolist() == texts
        return
    assert actual.dtype == expected.dtype
    if expected.dtype.kind == "c" or "float" in expected.dtype.name:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_model_agrees(model, feeds, *, device="cpu", rtol=1e-4, atol=1e-5):
    assert_same(run_ours(model, feeds, device), run_onnxruntime(model, feeds), rtol, atol)


def assert_node_agrees(op, *inputs, device="cpu", rtol=1e-4, atol=1e-5, **options):
    """The options are those of `node_model`: `opset`, `domain`, `outputs`, `constant` and attributes."""
    assert_model_agrees(*node_model(op, *inputs, **options), device=device, rtol=rtol, atol=atol)
