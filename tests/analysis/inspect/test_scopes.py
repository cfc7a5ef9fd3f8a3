import numpy as np

from ckptscope.analysis.inspect.entries import entries_of, matching, totals_by_role
from ckptscope.analysis.inspect.scopes import scope_tree
from ckptscope.model import Model, Role, Tensor, TensorMap, Usage


def entries(sizes, usage=None, aliases=None):
    tensors = [Tensor.from_array(name, np.zeros(size, "f4")) for name, size in sizes.items()]
    return entries_of(Model("m", "test", TensorMap(tensors, aliases), usage or {}))


def names(items):
    return [item.name for item in items]


def test_scopes_are_in_natural_order_and_a_lone_child_replaces_its_scope():
    tree = scope_tree(entries({"net/l10/w": 1, "net/l2/w": 2, "net/l2/b": 3, "h.1.w": 9, "h.0.w": 1}))
    assert names(tree.children) == ["h.", "net/"]
    assert names(tree.children[1].children) == ["net/l2/", "net/l10/w"]
    assert (tree.children[1].totals.parameters, tree.totals.nbytes) == (6, 64)


def test_sorting_by_size_puts_the_largest_first_in_each_scope():
    tree = scope_tree(entries({"a/x": 1, "a/y": 2, "b": 9}), "size")
    assert names(tree.entries()) == ["b", "a/y", "a/x"]


def test_a_slot_sits_with_its_owner_and_counts_as_bytes_but_not_as_parameters():
    found = entries({"opt/m": 5, "fc/w": 5}, {"opt/m": Usage(Role.OPTIMIZER, "fc/w")})
    (leaf,) = scope_tree(found).children
    assert (names(leaf.slots), leaf.totals.parameters, leaf.totals.nbytes) == (["opt/m"], 5, 40)
    assert list(totals_by_role(found)) == [Role.PARAMETER, Role.OPTIMIZER]
    assert names(scope_tree(matching(found, ["opt"])).entries()) == ["opt/m"]


def test_a_variable_name_is_shown_only_where_it_is_unambiguous():
    found = entries({"k1": 1, "k2": 1, "k3": 1}, aliases={"k1": "dense/kernel", "k2": "bias", "k3": "bias"})
    assert names(found) == ["dense/kernel", "k2", "k3"]
    assert names(matching(found, ["bias"])) == ["k2", "k3"]


def test_a_glob_matches_names_and_whole_scopes():
    found = entries({"fc1/W": 1, "fc10/W": 1, "x[0]": 1})
    assert names(matching(found, ["fc1"])) == ["fc1/W"]
    assert names(matching(found, ["*/W:0"])) == ["fc1/W", "fc10/W"]
    assert names(matching(found, ["x[0]", "fc??"])) == ["fc10/W", "x[0]"]


def test_odd_and_very_deep_names_are_all_kept():
    odd = ["", "/", "a/", "a//b", "a", "x/" * 5000, "9" * 5000]
    assert sorted(names(scope_tree(entries(dict.fromkeys(odd, 1))).entries())) == sorted(odd)
