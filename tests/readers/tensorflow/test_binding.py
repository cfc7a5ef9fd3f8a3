import pickle

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import CorruptFileError
from ckptscope.model import Model, Role, Tensor, TensorMap, Usage
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.tensorflow.binding import attach
from ckptscope.readers.tensorflow.schema import message_class
from tests.readers.tensorflow.graph_text import node, read_text, saver, variable
from tests.support import copy_of, expected, path_of

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def joined(folder, text, **arrays):
    tensors = TensorMap(Tensor.from_array(name, values) for name, values in arrays.items())
    return attach(Model("model", "tf-checkpoint", tensors, guess_usage(tensors)), read_text(folder, text))


def variables_of(case):
    return {variable.node: variable for variable in ckptscope.open(path_of(case)).variables}


def test_the_saver_counts_over_the_name(tmp_path):
    model = joined(tmp_path, variable("a", 3, 4) + variable("b", 3, 4) + saver("a", "b"), a=GRID, b=-GRID)
    a, b = model.variables
    assert (a.key, a.tensor, b.key, b.tensor) == ("b", model.tensors["b"], None, None)


def test_with_no_saver_the_name_counts(tmp_path):
    model = joined(tmp_path, variable("a", 3, 4) + variable("b", 1), a=GRID)
    assert [v.tensor for v in model.variables] == [model.tensors["a"], None]
    assert [(p.kind, p.is_warning) for p in model.problems] == [("missing-variable", True)]


def test_of_several_savers_the_one_that_fits_counts(tmp_path):
    text = variable("a", 3, 4) + saver("a", "pretrained/a") + saver("a", "mine", scope="save_1")
    assert joined(tmp_path, text, mine=GRID).variables[0].key == "mine"


def test_a_part_views_its_box(tmp_path):
    (part,) = joined(
        tmp_path, variable("w/part_1", 3, 2) + saver("w/part_1", "w", "3 4 -:1,2"), w=GRID
    ).variables
    assert (part.key, part.full_shape) == ("w", (3, 4))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(part.tensor)).numpy(), GRID[:, 1:3])


def test_a_reshaping_saver_reshapes(tmp_path):
    (found,) = joined(tmp_path, variable("w", 2, 6) + saver("w", "w", reshape=True), w=GRID).variables
    np.testing.assert_array_equal(found.tensor.numpy(), GRID.reshape(2, 6))


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        (variable("w", 4, 3), GRID),
        (variable("w", 3, 4), GRID.astype(np.float64)),
        (variable("w", 3, 2) + saver("w", "w", "3 6 -:4,2"), GRID),
    ],
)
def test_values_that_do_not_fit_are_refused(tmp_path, text, stored):
    model = joined(tmp_path, text, w=stored)
    assert [(p.kind, p.tensors) for p in model.problems] == [("graph-mismatch", ("w",))]
    with pytest.raises(CorruptFileError, match=r"\[3, 4\], but the graph's variable 'w' needs float32"):
        model.variables[0].tensor.numpy()


def test_what_the_graph_does_counts_over_names(tmp_path):
    text = "".join(variable(name, 3, 4) for name in ("Momentum", "history", "seen")) + variable("speed")
    text += node("rate", "Identity", "speed") + node("step", "ApplyMomentum", "Momentum", "history", "rate")
    text += node("bn/AssignMovingAvg", "AssignSub", "seen", "rate")
    model = joined(tmp_path, text, Momentum=GRID, history=GRID, seen=GRID, speed=GRID[0, 0])
    assert model.usage == {
        "history": Usage(Role.OPTIMIZER, "Momentum"),
        "speed": Usage(Role.OPTIMIZER),
        "seen": Usage(Role.STATISTIC),
    }


@pytest.mark.parametrize(
    "case",
    [
        "alexnet-v1",
        "partitioned",
        "resource-variables",
        "saver-renamed",
        "savedmodel-tf1",
        "savedmodel-tf2",
        "savedmodel-keras3",
    ],
)
def test_every_variable_of_a_saved_model_has_values(case):
    variables = variables_of(case).values()
    assert all(variable.tensor.numpy().shape == variable.shape for variable in variables)
    assert {v.key for v in variables} == set(expected(case)["tensors"]) - {"_CHECKPOINTABLE_OBJECT_GRAPH"}


def test_collections_hold_the_bound_variables():
    model = ckptscope.open(path_of("collections"))
    assert all(item.tensor is model.tensors[item.key] for item in model.get_collection("variables"))
    for local in model.get_collection("local_variables"):
        assert (local.key, local.tensor, local.initializer) == (None, None, f"{local.node}/Assign")


def test_a_mutable_table_gets_its_stored_keys_and_values(tmp_path):
    names = 'tensor { dtype: DT_STRING tensor_shape { dim { size: 2 } } string_val: ["values", "keys"] }'
    text = (
        node("table", "MutableHashTableV2")
        + node("names", "Const", value=names)
        + node("read", "RestoreV2", "names", "names", dtypes="list { type: [DT_FLOAT, DT_INT64] }")
        + node("fill", "LookupTableImportV2", "table", "read:1", "read")
        + node("save/restore_all", "NoOp", "^fill")
    )
    model = joined(tmp_path, text, keys=np.arange(3), values=GRID)
    assert model.tables == {"table": (model.tensors["keys"], model.tensors["values"])}
    assert model.setup_ops == ()


def test_a_saved_model_with_no_saver_binds_through_its_object_graph(tmp_path):
    file = copy_of("savedmodel-keras3", tmp_path) / "saved_model.pb"
    saved = message_class("SavedModel").FromString(file.read_bytes())
    saved.meta_graphs[0].ClearField("saver_def")
    file.write_bytes(saved.SerializeToString())
    bound = {v.node: v.key for v in ckptscope.open(str(file.parent)).variables if v.tensor is not None}
    assert "conv2d/kernel" in bound
    assert bound.items() <= {(name, v.key) for name, v in variables_of("savedmodel-keras3").items()}
