import io
import os
import subprocess
import sys

import onnx
import pytest

import ckptscope
from ckptscope.errors import UsageError
from ckptscope.readers.locating.training_run import TrainingRun
from tests.support import assert_true_values, path_of


def test_a_model_proto_opens_with_its_values():
    model = ckptscope.open(onnx.load(path_of("onnx-external-data")))
    assert (model.format, model.problems, model.checker.run()) == ("onnx", (), [])
    assert_true_values(model, "onnx-external-data")


def test_external_data_that_is_not_loaded_is_a_problem():
    model = ckptscope.open(onnx.load(path_of("onnx-external-data"), load_external_data=False))
    problem = model.problems[0]
    assert "its external data is not loaded" in problem.message
    with pytest.raises(ckptscope.CkptscopeError, match="Open the model by its path"):
        model.tensors[problem.tensors[0]].numpy()


def test_values_that_are_only_marked_to_be_saved_externally_are_read():
    proto = onnx.load(path_of("onnx-external-data"))
    onnx.external_data_helper.convert_model_to_external_data(proto, size_threshold=0)
    assert_true_values(ckptscope.open(proto), "onnx-external-data")


def test_a_model_proto_is_shown_to_the_checker():
    proto = onnx.load(path_of("onnx-resnet-tiny"))
    proto.graph.node[0].op_type = "NoSuchOp"
    assert [problem.kind for problem in ckptscope.open(proto).checker.run()] == ["invalid-graph"]


def test_an_empty_model_proto_is_refused():
    with pytest.raises(UsageError, match="holds no graph"):
        ckptscope.open(onnx.ModelProto())


@pytest.mark.parametrize("function", [ckptscope.open, ckptscope.NewCheckpointReader, TrainingRun])
@pytest.mark.parametrize(
    "wrong", [None, 3, ["a"], io.BytesIO(), b"\x08\0content", onnx.GraphProto(), onnx.ModelProto]
)
def test_what_is_no_path_is_a_usage_error(function, wrong):
    with pytest.raises(UsageError, match=f"must be named by a path or URL; got {type(wrong).__name__}"):
        function(wrong)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": 3}, "the graph must be named by a path"),
        ({"graph": onnx.ModelProto()}, "the graph must be named by a path"),
        ({"graph": path_of("onnx-helper")}, "is no TensorFlow graph"),
        ({"follow_links": "no"}, "follow_links must be True or False"),
    ],
)
def test_a_wrong_option_is_a_usage_error(options, message):
    with pytest.raises(UsageError, match=message):
        ckptscope.open(path_of("saver-v1v2"), **options)


def test_a_model_proto_takes_no_other_graph():
    with pytest.raises(UsageError, match="has a graph of its own"):
        ckptscope.open(onnx.load(path_of("onnx-helper")), graph=path_of("add-graph-pb"))


def test_a_path_may_be_bytes():
    assert_true_values(ckptscope.open(os.fsencode(path_of("safetensors"))), "safetensors")


@pytest.mark.parametrize(("case", "unneeded"), [("safetensors", "google.protobuf"), ("saver-v1v2", "onnx")])
def test_opening_imports_only_what_the_format_needs(case, unneeded):
    code = "import sys, ckptscope; ckptscope.open(sys.argv[1]); print(*sys.modules)"
    found = subprocess.run([sys.executable, "-c", code, path_of(case)], capture_output=True, check=True)
    assert not {"numpy", unneeded} & set(found.stdout.decode().split())
