import numpy as np
import pytest

import ckptscope
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.request import Inputs, RunRequest
from ckptscope.dialects.onnx import ONNX
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.errors import NodeError, UnknownNameError
from ckptscope.model import Graph, Model, ValueType
from ckptscope.model.dtypes import DTYPES
from tests.runtime.graphs import tf_const, tf_node
from tests.support import cases_with, path_of


def chosen(model, *fetches, **inputs):
    model = ckptscope.open(path_of(model)) if isinstance(model, str) else model
    report = run_model(model, RunRequest(fetches, Inputs(random=True, **inputs)))
    return {item.name: item.value for item in report.random_inputs}


def with_input(shape, *nodes):
    types = {"x:0": ValueType(DTYPES["float32"], shape)}
    graph = Graph(TENSORFLOW, (tf_node("x", "Placeholder"), *nodes), inputs=("x:0",), types=types)
    return Model("graph.pb", "tf-graph", graph=graph)


@pytest.mark.parametrize("case", cases_with("runs"))
def test_every_model_runs_on_random_inputs_with_nothing_to_find(case):
    report = run_model(ckptscope.open(path_of(case)), RunRequest(inputs=Inputs(random=True), first_nan=True))
    assert report.outputs
    assert report.failure is None
    assert not report.has_finding


def test_dropout_and_training_are_off():
    assert chosen("alexnet", "logits")["keep_prob:0"] == 1
    assert not chosen("batchnorm-cond", "logits")["is_training:0"]


def test_ids_cover_their_table_and_no_more():
    ids = chosen("embedding", "nearest", dims={"batch": 500})["token_ids:0"]
    assert (ids.min(), ids.max()) == (0, 49)


def test_the_seed_alone_decides_an_inputs_values():
    first, again, other = (
        chosen("alexnet", f, seed=s)["input:0"] for f, s in [("pool2", 1), ("logits", 1), ("pool2", 2)]
    )
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_a_given_feed_sets_the_batch_of_the_others():
    assert len(chosen("alexnet", "loss", values={"input": np.zeros((3, 99, 99, 3))})["labels:0"]) == 3


@pytest.mark.parametrize("shape", [None, (None, None)])
def test_the_first_layer_gives_a_size_that_is_not_declared(shape):
    model = with_input(shape, tf_const("w", np.ones((7, 2), np.float32)), tf_node("y", "MatMul", "x", "w"))
    assert chosen(model, "y")["x:0"].shape == (1, 7)


def test_a_batch_size_that_is_built_in_is_found():
    model = with_input(
        (None, 3), tf_const("shape", np.int32([5, 3, 1])), tf_node("y", "Reshape", "x", "shape")
    )
    assert chosen(model, "y")["x:0"].shape == (5, 3)


def test_when_no_size_suits_the_error_says_how_to_give_one():
    model = with_input(
        (1, None), tf_const("shape", np.int32([11, 13])), tf_node("y", "Reshape", "x", "shape")
    )
    with pytest.raises(NodeError, match=r"`dim=\{'x:0\[1\]': 32\}`"):
        chosen(model, "y")
    assert chosen(model, "y", dims={"x[1]": 143})["x:0"].shape == (1, 143)


def test_an_unknown_dimension_lists_the_free_ones():
    with pytest.raises(UnknownNameError, match="'batch'"):
        chosen("alexnet", "pool2", dims={"n": 2})


@pytest.mark.parametrize("total", ["total_length", "past_length + 1", "past_length + length"])
def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(total):
    dims = {"ids": "length", "cache": "past_length", "mask": total}
    types = {name: ValueType(DTYPES["int64"], (1, dim)) for name, dim in dims.items()}
    model = Model("model.onnx", "onnx", graph=Graph(ONNX, (), inputs=tuple(types), types=types))
    assert chosen(model, *types, dims={"length": 5})["mask"].shape == (1, 5)
    assert chosen(model, *types, dims={"length": 5, "past_length": 3})["mask"].shape == (1, 8)


def test_words_come_from_the_table_that_they_are_looked_up_in():
    nodes = (
        tf_node("x", "Placeholder"),
        tf_node("table", "HashTableV2", key_dtype=DTYPES["string"], value_dtype=DTYPES["int64"]),
        tf_const("keys", np.array(["won", "lost"])),
        tf_const("ids", np.arange(2)),
        tf_const("default", np.array(-1)),
        tf_node("fill", "InitializeTableV2", "table", "keys", "ids", outputs=0),
        tf_node("label", "LookupTableFindV2", "table", "x", "default"),
    )
    types = {"x:0": ValueType(DTYPES["string"], (40,))}
    graph = Graph(TENSORFLOW, nodes, inputs=("x:0",), types=types)
    model = Model("graph.pb", "tf-graph", graph=graph, setup_ops=("fill",))
    assert set(chosen(model, "label")["x:0"]) == {b"won", b"lost"}
