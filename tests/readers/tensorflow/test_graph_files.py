import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from ckptscope.errors import CkptscopeError, CorruptFileError, LimitError
from ckptscope.model import AttributeRef, FunctionRef, RawStorage, Shape, ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.tensorflow.schema import message_class
from tests.readers.tensorflow.graph_text import dims, node, read_file, read_text
from tests.support import FIXTURES, expected, path_of, sha256

GRAPH_FILES = {
    "add-graph": "graph.pbtxt",
    "add-graph-pb": "model.pb",
    "alexnet": "model-330000.meta",
    "alexnet-v1": "model-330000.meta",
    "collections": "model.ckpt.meta",
    "frozen-pb": "frozen_model.pb",
    "frozen-pbtxt": "frozen_model.pbtxt",
    "lstm-while": "model.ckpt.meta",
    "partitioned": "model.ckpt.meta",
    "savedmodel-keras3": "saved_model.pb",
    "savedmodel-tf1": "saved_model.pb",
    "savedmodel-tf2": "saved_model.pb",
    "savedmodel-tf2-loop": "saved_model.pb",
    "tf-ops": "ops.pb",
}


def graph_of(case):
    return read_file(FIXTURES / case / GRAPH_FILES[case])


def constant(folder, tensor):
    return read_text(folder, node("c", "Const", value=f"tensor {{ {tensor} }}")).tensors["c"]


@pytest.mark.parametrize("case", GRAPH_FILES)
def test_a_graph_reads_as_tensorflow_reads_it(case):
    model, want = graph_of(case), expected(case)
    assert model.problems == ()
    assert Counter(node.op for node in model.graph.nodes) == want["graph"]["ops"]
    for key, names in want.get("collections", {}).items():
        assert [item.name for item in model.get_collection(key)] == names
    for scoped in want.get("scoped", []):
        assert [item.name for item in model.get_collection(scoped["key"], scoped["scope"])] == scoped["items"]
    for name, sides in want.get("signatures", {}).items():
        assert {"inputs": model.signatures[name].inputs, "outputs": model.signatures[name].outputs} == sides
    for function in model.graph.functions.values():
        assert function.body.captures == ()


@pytest.mark.parametrize("case", GRAPH_FILES)
def test_the_content_tells_the_kind_of_file_whatever_its_name(case, tmp_path):
    (tmp_path / "renamed").write_bytes((FIXTURES / case / GRAPH_FILES[case]).read_bytes())
    model = read_file(tmp_path / "renamed")
    assert model.format == ("saved-model" if case.startswith("savedmodel") else "tf-graph")
    assert len(model.graph.nodes) == expected(case)["graph"]["nodes"]


@pytest.mark.parametrize("case", ["frozen-pb", "frozen-pbtxt", "tf-ops"])
def test_the_tensors_of_a_lone_graph_are_its_constants(case):
    tensors = pickle.loads(pickle.dumps(list(read_file(path_of(case)).tensors.values())))
    got = {
        t.name: {"dtype": t.dtype.name, "shape": list(t.shape), "sha256": sha256(t.numpy())} for t in tensors
    }
    assert got == expected(case)["tensors"]


def test_large_constants_stay_in_the_file(tmp_path):
    values = np.arange(1000, dtype="<f4")
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1000}]}, "tensor_content": values.tobytes()}
    const = {"name": "w", "op": "Const", "attr": {"value": message_class("AttrValue")(tensor=tensor)}}
    function = {"signature": {"name": "f"}, "node_def": [const]}
    graph_def = message_class("GraphDef")(node=[const], library={"function": [function]})
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    model = read_file(tmp_path / "g.pb")
    body = model.graph.functions["", "f", ""].body
    for found in (model.tensors["w"], body.nodes[0].attributes["value"]):
        assert isinstance(found.storage, RawStorage)
        assert found.storage.span.source is model.sources[0]
        np.testing.assert_array_equal(found.numpy(), values)
    assert body.details["read_function_def"]() == graph_def.library.function[0]


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ("dtype: DT_FLOAT float_val: [1, 2]", [1, 2, 2]),
        ("dtype: DT_INT8 int_val: -3", [-3, -3, -3]),
        ("dtype: DT_INT4 int_val: [-8, 7]", [-8, 7, 7]),
        ("dtype: DT_UINT64 uint64_val: [18446744073709551615, 1]", [2**64 - 1, 1, 1]),
        ("dtype: DT_HALF half_val: 0x3c00", [1, 1, 1]),
        ("dtype: DT_BFLOAT16 half_val: 0xc000", [-2, -2, -2]),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", [1 + 2j] * 3),
        ("dtype: DT_BOOL", [False] * 3),
        ("dtype: DT_STRING", [b""] * 3),
        (r'dtype: DT_STRING string_val: "a\000"', [b"a\0"] * 3),
        (r'dtype: DT_STRING tensor_content: "\001\000\002abc"', [b"a", b"", b"bc"]),
    ],
)
def test_a_short_list_repeats_its_last_value(tmp_path, fields, want):
    assert constant(tmp_path, f"{fields} tensor_shape {{ {dims(3)} }}").numpy().tolist() == want


def test_a_vast_repeated_constant_gives_slices_but_is_never_built(tmp_path):
    tensor = constant(tmp_path, f"dtype: DT_FLOAT float_val: [1, 2] tensor_shape {{ {dims(10**6, 10**6)} }}")
    assert tensor[0, :3].tolist() == [1, 2, 2]
    for read in (tensor.numpy, lambda: next(tensor.blocks())):
        with pytest.raises(LimitError, match="repeats one value"):
            read()


def test_a_constant_of_the_wrong_size_is_listed_and_refused(tmp_path):
    tensor = constant(tmp_path, f'dtype: DT_FLOAT tensor_content: "abcd" tensor_shape {{ {dims(3)} }}')
    with pytest.raises(CorruptFileError, match=r"node 'c': expected 12 bytes for float32 \[3\], found 4"):
        tensor.numpy()


def test_inputs_and_outputs_are_spelled_out(tmp_path):
    text = (
        node("x", "Placeholder")
        + node("parts", "Unpack", "x", num="i: 3", T="type: DT_HALF")
        + node("odd", "SomeonesOp", "parts:2", "^x")
        + node("sum", "Add", "odd", "odd:2")
        + node("done", "NoOp", "^sum")
    )
    graph = read_text(tmp_path, text).graph
    assert [len(node.outputs) for node in graph.nodes] == [1, 3, 3, 1, 0]
    assert (graph.by_name["odd"].inputs, graph.by_name["odd"].control_inputs) == (("parts:2",), ("x",))
    assert graph.by_name["sum"].inputs == ("odd:0", "odd:2")
    assert graph.inputs == ("x:0",)
    assert (graph.types["parts:2"].dtype, graph.types["odd:1"]) == (DTYPES["float16"], ValueType())


def test_attributes_decode_to_plain_values(tmp_path):
    given = {
        "s": r's: "\377a"',
        "ints": "list { i: [1, -2] }",
        "none": "list { }",
        "type": "type: DT_FLOAT_REF",
        "shape": f"shape {{ {dims(-1, 0)} }}",
        "any": "shape { unknown_rank: true }",
        "f": 'func { name: "g" attr { key: "n" value { placeholder: "N" } } }',
    }
    assert read_text(tmp_path, node("n", "Op", **given)).graph.nodes[0].attributes == {
        "s": "\udcffa",
        "ints": (1, -2),
        "none": (),
        "type": DTYPES["float32"],
        "shape": Shape((None, 0)),
        "any": Shape(None),
        "f": FunctionRef("g", {"n": AttributeRef("N")}),
    }


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_old_placeholder_with_an_empty_shape_is_no_scalar(tmp_path, producer, shape):
    text = node("x", "Placeholder", shape="shape {}") + f"versions {{ producer: {producer} }}"
    graph = read_text(tmp_path, text).graph
    assert (graph.opsets[""], graph.types["x:0"].shape) == (producer, shape)


def test_a_type_attribute_that_is_left_out_has_its_default(tmp_path):
    assert read_text(tmp_path, node("best", "ArgMax")).graph.types["best:0"].dtype == DTYPES["int64"]


def test_a_function_body_gets_flat_indices(tmp_path):
    text = (
        'library { function { signature { name: "f" input_arg { name: "x" type: DT_FLOAT }'
        ' output_arg { name: "b" } output_arg { name: "a" } }'
        + node("top", "TopKV2", "x", "x", field="node_def")
        + node("parts", "Unpack", "top:indices:0", num="i: 2", field="node_def")
        + node("sum", "AddN", "parts:output", field="node_def")
        + node("check", "Assert", "x", field="node_def")
        + 'ret { key: "a" value: "x" } ret { key: "b" value: "parts:output:1" } } }'
        + node("call", "f")
    )
    graph = read_text(tmp_path, text).graph
    function = graph.functions["", "f", ""]
    assert graph.nodes[0].outputs == ("call:0", "call:1")
    assert (function.body.inputs, function.body.outputs) == (("x:0",), ("parts:1", "x:0"))
    assert [node.inputs for node in function.body.nodes[1:3]] == [("top:1",), ("parts:0", "parts:1")]
    assert function.control_outputs == ("check",)


def test_bad_edges_open_with_problems(tmp_path):
    model = read_text(
        tmp_path, node("a", "Neg", "gone", "^lost") + node("a", "Abs", "a:3") + node("a_1", "NoOp")
    )
    assert len(model.graph.by_name) == 3
    assert model.graph.by_name["a"].op == "Neg"
    assert [problem.kind for problem in model.problems] == ["duplicate-node", "dangling-input"]
    assert "'gone:0', 'a:3', '^lost'" in model.problems[1].message


def test_a_name_that_is_not_utf8_keeps_its_bytes(tmp_path):
    model = read_text(tmp_path, node(r"caf\351", "Placeholder") + node("y", "Neg", r"caf\351"))
    assert (model.graph.nodes[1].inputs, model.problems) == (("caf\udce9:0",), ())


def test_an_absurd_output_count_is_refused(tmp_path):
    with pytest.raises(LimitError, match="number of node outputs"):
        read_text(tmp_path, node("parts", "Unpack", num=f"i: {2**40}"))


def test_of_several_meta_graphs_the_serving_one_opens(tmp_path):
    text = "".join(
        f"meta_graphs {{ meta_info_def {{ tags: {tags} }} graph_def {{ {node(name, 'NoOp')} }} }}"
        for name, tags in [("a", '"train"'), ("b", '["serve", "gpu"]'), ("c", '"serve"')]
    )
    model = read_text(tmp_path, text, "saved_model.pbtxt")
    assert model.graph.nodes[0].name == "c"
    assert "opened 'serve'" in model.notes[0]


def test_assets_must_lie_inside_the_model(tmp_path):
    assets = "".join(
        f'value {{ [type.googleapis.com/tensorflow.AssetFileDef] {{ tensor_info {{ name: "{name}:0" }}'
        f' filename: "{file}" }} }}'
        for name, file in [("good", "words.txt"), ("bad", "../../words.txt")]
    )
    text = (
        f"meta_graphs {{ graph_def {{ {node('fill', 'InitializeTableFromTextFileV2')} }}"
        f' collection_def {{ key: "saved_model_assets" value {{ any_list {{ {assets} }} }} }} }}'
    )
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "words.txt").write_text("a")
    model = read_text(tmp_path, text, "saved_model.pbtxt")
    assert {name: str(file) for name, file in model.assets.items()} == {
        "good:0": str(tmp_path / "assets" / "words.txt")
    }
    assert model.setup_ops == ("fill",)
    assert ["outside the model's folder" in problem.message for problem in model.problems] == [True]


@pytest.mark.parametrize("case", ["savedmodel-tf1", "frozen-pbtxt", "savedmodel-keras3"])
def test_damage_gives_a_model_or_an_error_of_ours(case, tmp_path):
    data = (FIXTURES / case / GRAPH_FILES[case]).read_bytes()
    random, opened = np.random.default_rng(0), 0
    for at in random.integers(len(data), size=40):
        damaged = bytearray(data)
        damaged[at] ^= 1 << random.integers(8)
        (tmp_path / GRAPH_FILES[case]).write_bytes(damaged)
        try:
            graph = read_file(tmp_path / GRAPH_FILES[case]).graph
        except CkptscopeError:
            continue
        opened += 1
        for body in (graph, *(function.body for function in graph.functions.values())):
            assert set(body.types) >= set(body.producers)
            assert all(isinstance(key, str) for node in body.nodes for key in node.attributes)
            assert all(isinstance(stated, ValueType) for stated in body.types.values())
    assert opened


def test_a_meta_graph_opens_without_numpy():
    code = "import sys, ckptscope; ckptscope.open(sys.argv[1]).require_graph(); exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, path_of("alexnet")], check=True)
