"""Variables and tables: their first values, their names, and what observers see of them."""

import numpy as np
import pytest

import ckptscope
from ckptscope import Session
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.request import RunRequest
from ckptscope.errors import RunError
from ckptscope.model import Tensor, Variable
from ckptscope.model.dtypes import DTYPES
from tests.runtime.graphs import tf_const, tf_model, tf_node
from tests.support import FIXTURES

FLOAT = DTYPES["float32"]


def unsaved(first_values, *nodes):
    """A model whose variables have no stored values. `first_values` names what each is initialized from."""
    for name, source in first_values.items():
        nodes += (tf_node(name, "VariableV2"), tf_node(f"{name}/init", "Assign", name, source))
    variables = tuple(Variable(f"{name}:0", FLOAT, None, initializer=f"{name}/init") for name in first_values)
    return tf_model(*nodes, variables=variables)


def test_a_first_value_depends_on_the_seed_and_not_on_what_else_is_fetched():
    draws = (tf_node(name, "RandomUniform", "shape", dtype=FLOAT) for name in ("u", "w"))
    model = unsaved({"a": "u", "b": "w"}, tf_const("shape", np.array([3])), *draws)
    a, b = Session(model, init=True).run(["a", "b"])
    assert np.array_equal(b, Session(model, init=True).run("b"))
    assert not np.array_equal(a, b)
    assert not np.array_equal(b, Session(model, init=True, seed=1).run("b"))


def test_a_variable_that_is_read_and_then_assigned_is_initialized():
    nodes = tf_const("two", 2.0), tf_node("squared", "Square", "v"), tf_node("step", "Assign", "v", "squared")
    assert Session(unsaved({"v": "two"}, *nodes), init=True).run("step:0") == 4


def test_a_long_chain_of_initializers_needs_no_recursion():
    chain = {"v0": "two"} | {f"v{at + 1}": f"v{at}" for at in range(1100)}
    assert Session(unsaved(chain, tf_const("two", 2.0)), init=True).run("v1100") == 2


def test_initializers_that_need_each_other_are_refused():
    with pytest.raises(RunError, match="no value"):
        Session(unsaved({"a": "b", "b": "a"}), init=True).run("a")


def test_a_mutable_table_that_the_checkpoint_lacks_starts_empty_only_with_init():
    model = tf_model(
        tf_node("table", "MutableHashTableV2", key_dtype=DTYPES["int64"], value_dtype=DTYPES["int64"]),
        tf_const("one", np.array(1)),
        tf_const("default", np.array(-1)),
        tf_node("fill", "LookupTableInsertV2", "table", "one", "one", outputs=0),
        tf_node("found", "LookupTableFindV2", "table", "one", "default"),
    )
    session = Session(model)
    with pytest.raises(RunError, match="the checkpoint lacks its table's contents"):
        session.run("found")
    session.run("fill")
    assert session.run("found") == 1
    assert Session(model, init=True).run("found") == -1


def test_a_partitioned_variables_key_gives_the_whole():
    model = ckptscope.open(FIXTURES / "partitioned")
    keys = {variable.key for variable in model.variables if variable.full_shape}
    assert keys
    for key in keys:
        assert np.array_equal(Session(model).variables[key], model.tensors[key].numpy())


def test_a_saved_models_variables_go_by_key_and_by_their_own_names():
    model = ckptscope.open(FIXTURES / "savedmodel-tf2")
    variables = Session(model).variables
    assert model.tensors.aliases
    for key, name in model.tensors.aliases.items():
        assert np.array_equal(variables[key], model.tensors[key].numpy())
        assert np.array_equal(variables[name], variables[key])
    assert "nothing" not in variables


def test_an_update_that_overflows_is_blamed_with_the_variable_as_it_was():
    huge = np.float32(3e38)
    model = tf_model(
        tf_node("v", "VarHandleOp"),
        tf_const("change", huge),
        tf_node("step", "AssignAddVariableOp", "v", "change", outputs=0),
        variables=(Variable("v:0", FLOAT, (), tensor=Tensor.from_array("v", huge)),),
    )
    culprit = run_model(model, RunRequest(targets=["step"], steps=2, first_nan=True)).non_finite.first_inf
    assert (culprit.node, culprit.tensor, culprit.origin, culprit.step) == ("step", "v:0", "computed", 1)
    assert [operand.stats.inf for operand in culprit.inputs] == [0, 0]
