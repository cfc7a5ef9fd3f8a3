from itertools import count

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

ML = "ai.onnx.ml"
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = np.random.default_rng(0).normal(0, 1, (40, 3)).round(1).astype(np.float32)
WORDS = np.array([["b", "x"], ["é", "a"]], object)


def agrees(op, *inputs, **options):
    assert_node_agrees(op, *inputs, domain=ML, **options)


def numbers(rng, size):
    return rng.normal(0, 1, size).tolist()


def forest(rng, votes, targets, weight):
    """The attributes of four random trees, whose leaves each vote for all `targets`."""
    nodes, cast = [], []

    def grow(tree, ids, depth):
        node = next(ids)
        nodes.append(row := [tree, node, "LEAF", 0, 0.0, 0, 0, 0])
        if depth and rng.random() < 0.8:
            test = [rng.choice(MODES), int(rng.integers(3)), round(rng.normal(), 1), int(rng.integers(2))]
            row[2:] = [*test, grow(tree, ids, depth - 1), grow(tree, ids, depth - 1)]
        else:
            cast.extend((tree, node, target, weight()) for target in range(targets))
        return node

    for tree in range(4):
        grow(tree, count(), 4)
    of_nodes = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in of_nodes.split()]
    names += [f"{votes}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*cast, strict=True)]), strict=True))


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(aggregate, targets, device):
    rng = np.random.default_rng(targets)
    options = forest(rng, "target", targets, rng.normal) | {"base_values": numbers(rng, targets)}
    x = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    agrees(
        "TreeEnsembleRegressor", x, n_targets=targets, aggregate_function=aggregate, device=device, **options
    )


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC"])
def test_tree_classifier(transform):
    rng = np.random.default_rng(1)
    options = forest(rng, "class", 3, rng.normal) | {"classlabels_strings": list("abcd")}
    agrees("TreeEnsembleClassifier", X, outputs=2, post_transform=transform, **options)
    agrees(
        "TreeEnsembleClassifier",
        X,
        outputs=2,
        post_transform=transform,
        base_values=numbers(rng, 4),
        **options,
    )


@pytest.mark.parametrize("base", [None, [0.1]])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("lowest", [0, -0.25])
def test_tree_classifier_with_one_score_for_two_classes(lowest, transform, base):
    rng = np.random.default_rng(2)
    options = forest(rng, "class", 1, lambda: rng.uniform(lowest, 0.25)) | {"classlabels_int64s": [5, 7]}
    agrees("TreeEnsembleClassifier", X, outputs=2, post_transform=transform, base_values=base, **options)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "has a cycle"),
        ("nodes_truenodeids", 999, "does not exist"),
        ("nodes_featureids", -1, "does not exist"),
        ("nodes_featureids", 3, "read 4 features, but the input has 3"),
        ("target_ids", 1, "does not exist"),
    ],
)
def test_damaged_trees_are_errors(name, value, message):
    rng = np.random.default_rng(0)
    options = forest(rng, "target", 1, rng.normal)
    options[name][0] = value
    with pytest.raises(CkptscopeError, match=message):
        run_node("TreeEnsembleRegressor", X, domain=ML, n_targets=1, **options)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("rows", "classes"), [(1, 2), (2, 2), (4, 4)])
def test_linear_classifier(rows, classes, transform):
    rng = np.random.default_rng(0)
    options = {
        "coefficients": numbers(rng, 3 * rows),
        "intercepts": numbers(rng, rows),
        "post_transform": transform,
    }
    agrees("LinearClassifier", X, outputs=2, classlabels_ints=list(range(5, 5 + classes)), **options)


def test_linear_regressor_and_probit():
    agrees("LinearRegressor", X, coefficients=[1.0, 2, 3, 4, 5, 6], intercepts=[1.0, 2.0], targets=2)
    probabilities = np.float32([[0.5], [0.975]])
    (y,) = run_node("LinearRegressor", probabilities, domain=ML, coefficients=[1.0], post_transform="PROBIT")
    assert y.ravel() == pytest.approx([0, 1.959964])


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[2, 4], [1, 2, 2, 1]])
def test_support_vector_machines(counts, kernel):
    rng, classes = np.random.default_rng(0), len(counts)
    pairs = classes * (classes - 1) // 2
    shared = {"support_vectors": numbers(rng, 18), "kernel_type": kernel, "kernel_params": [0.3, 0.1, 3.0]}
    agrees(
        "SVMRegressor",
        X,
        n_supports=6,
        coefficients=numbers(rng, 6),
        rho=[0.2],
        one_class=classes // 4,
        **shared,
    )
    shared |= {"vectors_per_class": counts, "classlabels_strings": list("abcd"[:classes]), "outputs": 2}
    shared |= {"coefficients": numbers(rng, 6 * (classes - 1)), "rho": numbers(rng, pairs)}
    agrees("SVMClassifier", X, **shared)
    agrees("SVMClassifier", X, post_transform="LOGISTIC", **shared)
    agrees("SVMClassifier", X, prob_a=numbers(rng, pairs), prob_b=numbers(rng, pairs), **shared)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Scaler", [X], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
        ("Scaler", [X.astype(np.int64)], {"offset": [1.5], "scale": [0.5]}),
        *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", [X], {"threshold": 0.3}),
        (
            "Imputer",
            [np.where(X > 1, np.nan, X)],
            {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan},
        ),
        ("Imputer", [X.astype(np.int64)], {"imputed_value_int64s": [7]}),
        ("ArrayFeatureExtractor", [X[0], np.array([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [WORDS, np.array([1])], {}),
        ("FeatureVectorizer", [X, X], {"inputdimensions": [2, 4]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", "é"]}),
        ("OneHotEncoder", [X], {"cats_int64s": [1, -1, 0]}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "é"], "cats_int64s": [4, 9]}),
        ("CategoryMapper", [np.array([9, 1])], {"cats_strings": ["a", "é"], "cats_int64s": [4, 9]}),
        ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "default_int64": 5, "opset": 1}),
        ("LabelEncoder", [X], {"keys_floats": [0.1, -0.5], "values_strings": ["a", "b"]}),
        ("LabelEncoder", [WORDS], {"keys_strings": ["x"], "values_floats": [0.5]}),
        ("DictVectorizer", [{"b": np.float32(2), "z": np.float32(1)}], {"string_vocabulary": ["a", "b"]}),
        ("CastMap", [{3: np.float32(2.5), 1: np.float32(4)}], {"cast_to": "TO_INT64"}),
        ("CastMap", [{3: np.float32(2.5), 1: np.float32(4)}], {"map_form": "SPARSE", "max_map": 5}),
        ("ZipMap", [X], {"classlabels_strings": ["a", "b", "é"]}),
        ("ZipMap", [X[0]], {"classlabels_int64s": [3, 1, 2]}),
    ],
)
def test_preprocessing(op, inputs, options, device):
    agrees(op, *inputs, device=device, **options)


def test_unknown_category_is_an_error_unless_zeros_are_allowed():
    with pytest.raises(CkptscopeError, match="'x' is not one of its categories"):
        run_node("OneHotEncoder", WORDS, domain=ML, cats_strings=["b"], zeros=0)
