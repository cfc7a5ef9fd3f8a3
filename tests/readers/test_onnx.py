import contextlib
import pickle
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

from ckptscope.errors import CkptscopeError, CorruptFileError, LimitError
from ckptscope.model import AttributeRef, Role, ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers import open_model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.onnx import from_proto, function_from_proto, read
from ckptscope.readers.onnx.types import ELEMENT_TYPES
from ckptscope.sources import MemorySource, location_of
from tests.support import cases_with, expected, needs_recent_onnx, path_of, sha256

CASES = [case for case in cases_with("tensors") if path_of(case).endswith(".onnx")]


def model_of(nodes=(), inputs=(), **parts):
    return helper.make_model(helper.make_graph(nodes, "g", inputs, [], **parts))


def parsed(data, folder="."):
    data = data if isinstance(data, bytes) else data.SerializeToString()
    return read(location_of(f"{folder}/m.onnx"), MemorySource(data), OpenOptions())


def external(name, dims, **entries):
    tensor = TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=dims, data_location=TensorProto.EXTERNAL
    )
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.mark.parametrize("case", CASES)
def test_tensors_and_ops_are_those_that_onnx_gives(case):
    with open_model(path_of(case)) as model:
        found = {
            name: {"dtype": tensor.dtype.name, "shape": list(tensor.shape), "sha256": sha256(tensor.numpy())}
            for name, tensor in model.tensors.items()
        }
        assert found == expected(case)["tensors"]
        assert Counter(node.op for node in model.graph.nodes) == expected(case)["graph"]["ops"]
        assert model.problems == ()


@pytest.mark.parametrize("count", [0, 7, 5001])
@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("code", sorted(set(ELEMENT_TYPES) - {TensorProto.STRING}))
def test_every_element_type_in_raw_and_typed_fields(code, raw, count):
    if code >= TensorProto.BFLOAT16:
        needs_recent_onnx("writes no arrays of the narrow types")
    dtype = helper.tensor_dtype_to_np_dtype(code)
    numbers = np.random.default_rng(code).integers(-(2**40), 2**40, count)
    if "float" in dtype.name or dtype.kind == "c":
        numbers = 2.0 ** (numbers % 3) * (1 - 2j if dtype.kind == "c" else 1)
    values = (numbers % 2 if dtype.kind == "b" else numbers).astype(dtype)
    proto = from_array(values, "w") if raw else helper.make_tensor("w", code, [count], values)
    tensor = pickle.loads(pickle.dumps(parsed(model_of(initializer=[proto])).tensors["w"]))
    assert tensor.numpy().dtype == dtype
    assert tensor.numpy().tolist() == values.tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_read_as_dense(indices):
    values = from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, from_array(np.int64(indices)), [2, 3])
    assert parsed(model_of(sparse_initializer=[sparse])).tensors["w"].numpy().tolist() == [
        [0, 7, 0],
        [0, 0, 8],
    ]


@pytest.mark.parametrize(("index", "size", "error"), [(-1, 3, CorruptFileError), (0, 1 << 40, LimitError)])
def test_bad_sparse_tensors_are_refused(index, size, error):
    sparse = helper.make_sparse_tensor(
        from_array(np.float32([7]), "w"), from_array(np.int64([index])), [size]
    )
    with pytest.raises(error):
        parsed(model_of(sparse_initializer=[sparse])).tensors["w"].numpy()


def test_a_shape_that_its_data_does_not_fill_loses_only_that_tensor():
    short = TensorProto(name="short", data_type=TensorProto.FLOAT, dims=[1 << 40], raw_data=bytes(8))
    model = parsed(model_of(initializer=[short, from_array(np.float32([1]), "whole")]))
    assert [problem.tensors for problem in model.problems] == [("short",)]
    assert model.tensors["whole"].numpy() == [1]
    with pytest.raises(CorruptFileError, match="found 8"):
        model.tensors["short"].numpy()


def test_external_data_above_2_gb_and_in_a_constant(tmp_path):
    with open(tmp_path / "data", "wb") as file:
        file.seek(3 << 30)
        file.write(np.float32([1, 2]).tobytes())
    value = external("", [2], location="data", offset=3 << 30)
    model = parsed(model_of([helper.make_node("Constant", [], ["c"], value=value)]), tmp_path)
    assert model.graph.nodes[0].attributes["value"].numpy().tolist() == [1, 2]


def test_a_file_for_each_tensor_needs_few_descriptors(tmp_path):
    for number in range(300):
        np.float32([number]).tofile(tmp_path / f"w{number}")
    model = parsed(
        model_of(initializer=[external(f"w{n}", [1], location=f"w{n}") for n in range(300)]), tmp_path
    )
    assert [tensor.numpy()[0] for tensor in model.tensors.values()] == list(range(300))
    assert Counter(type(source).__name__ for source in model.sources)["FileSource"] <= 64


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"location": "../data"}, "outside the model's folder"),
        ({"location": "data", "offset": -4}, "no byte count"),
        ({"location": "data", "length": 8}, "need 4 bytes"),
        ({}, "no location"),
    ],
)
def test_bad_external_references_are_refused(tmp_path, entries, says):
    (tmp_path / "data").write_bytes(bytes(8))
    (tmp_path / "model").mkdir()
    model = parsed(model_of(initializer=[external("w", [1], **entries)]), tmp_path / "model")
    with pytest.raises(CkptscopeError, match=says):
        model.tensors["w"].numpy()


def test_nameless_and_repeated_nodes_get_names_that_nothing_else_has():
    made = [("", "Relu_0"), ("twin", "b"), ("twin", "c"), ("twin_2", "d")]
    nodes = [helper.make_node("Relu", ["x"], [value], name, domain="ai.onnx") for name, value in made]
    graph = from_proto(model_of(nodes)).graph
    assert [node.name for node in graph.nodes] == ["Relu_0_", "twin", "twin_2_", "twin_2"]
    assert {node.domain for node in graph.nodes} == {""}


def test_names_that_are_not_utf8_keep_their_bytes():
    data = model_of(initializer=[from_array(np.float32([1]), "wXY")]).SerializeToString()
    assert list(parsed(data.replace(b"wXY", b"w\xff\xfe")).tensors) == ["w\udcff\udcfe"]


def test_dynamic_dimensions_and_containers():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", None, 0, -1])
    nested = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, tensor))
    found = from_proto(model_of(inputs=[helper.make_value_info("x", nested)])).graph.types["x"]
    assert (found.container, found.element.container, found.element.dtype.name) == (
        "sequence",
        "map",
        "int64",
    )
    assert found.element.element == ValueType(DTYPES["float32"], ("batch", None, 0, None))


def test_functions_keep_overloads_defaults_references_and_empty_lists():
    node = helper.make_node("Op", ["x"], ["y"], "n")
    node.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    node.attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    defaults = [helper.make_attribute("slope", 0.5)]
    proto = helper.make_function("my", "F", ["x"], ["y"], [node], [], ["size"], defaults, overload="v2")
    function = function_from_proto(proto)
    assert (function.key, function.attributes) == (("my", "F", "v2"), {"size": None, "slope": 0.5})
    assert function.body.nodes[0].attributes == {"alpha": AttributeRef("slope", 1), "axes": ()}
    assert function.body.details["empty_lists"] == {("n", "axes"): onnx.AttributeProto.INTS}


def test_statistics_and_shapes_are_not_parameters():
    weights = [from_array(np.float32([1]), name) for name in ("scale", "bias", "mean", "var")]
    nodes = [
        helper.make_node("BatchNormalization", ["x", "scale", "bias", "mean", "var"], ["y"]),
        helper.make_node("Reshape", ["y", "shape"], ["z"]),
    ]
    model = from_proto(model_of(nodes, initializer=[*weights, from_array(np.int64([-1]), "shape")]))
    assert list(map(model.role, model.tensors)) == [Role.PARAMETER] * 2 + [Role.STATISTIC] * 2 + [Role.OTHER]


def test_types_are_inferred_without_the_weights():
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 30])]
    weights = [from_array(np.ones((30, 40), np.float32), "w")]
    model = parsed(model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], inputs, initializer=weights))
    assert model.graph.type_of("y") == ValueType(DTYPES["float32"], (2, 40))


def test_types_are_inferred_past_a_long_list_of_integers():
    inputs = [helper.make_tensor_value_info("x", TensorProto.INT64, [None, 512])]
    weights = [from_array(np.arange(512, dtype=np.int64), "positions")]
    nodes = [helper.make_node("Cast", ["positions"], ["p"], to=7), helper.make_node("Add", ["x", "p"], ["y"])]
    model = parsed(model_of(nodes, inputs, initializer=weights))
    assert model.graph.type_of("y") == ValueType(DTYPES["int64"], (None, 512))


@pytest.mark.parametrize("case", ["onnx-control-flow", "onnx-dtypes", "onnx-functions", "onnx-external-data"])
def test_damaged_copies_open_or_raise_our_own_error(case):
    place = location_of(path_of(case))
    with open(path_of(case), "rb") as file:
        whole = file.read()
    chance, opened = random.Random(0), 0
    for _ in range(100):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        with contextlib.suppress(CkptscopeError), parsed(bytes(data), place.parent) as model:
            opened += 1
            for tensor in model.tensors.values():
                assert tensor.size > 1 << 20 or tensor.numpy().shape == tensor.shape
    assert opened


def test_opening_imports_neither_onnx_nor_numpy_and_onnx_works_afterwards():
    program = """if True:
        import sys
        from ckptscope.readers import open_model
        model = open_model(sys.argv[1])
        assert not {"onnx", "numpy", "ml_dtypes"} & set(sys.modules)
        import onnx
        assert isinstance(onnx.load(sys.argv[1]).graph, onnx.GraphProto)
    """
    subprocess.run([sys.executable, "-c", program, path_of("onnx-resnet-tiny")], check=True)
