"""Tree ensembles, in the form of opsets 1 and 3 and in that of opset 5."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from ckptscope.model import Tensor
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.trees import LEAF, MEMBER, Aggregate, Forest
from ckptscope.runtime.ops.onnx.ml.scores import (
    DOMAIN,
    Transform,
    as_rows,
    both_classes,
    class_labels,
    transform,
)
from ckptscope.runtime.registry import onnx_op

_MODES = {f"BRANCH_{name}": mode for mode, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))} | {
    "LEAF": LEAF
}
_AGGREGATES: tuple[Aggregate, ...] = ("AVERAGE", "SUM", "MIN", "MAX")
_HINTS = ("nodes_hitrates", "nodes_hitrates_as_tensor")
_BRANCHES = (
    *("nodes_falsenodeids", "nodes_featureids", "nodes_missing_value_tracks_true", "nodes_modes"),
    "nodes_truenodeids",
)


def _listed_attributes(votes: str) -> tuple[str, ...]:
    return (
        *_BRANCHES,
        *("base_values", "base_values_as_tensor", "nodes_nodeids", "nodes_treeids"),
        *("nodes_values", "nodes_values_as_tensor"),
        *(f"{votes}_{name}" for name in ("ids", "nodeids", "treeids", "weights", "weights_as_tensor")),
    )


def _integers(attributes: Mapping[str, Any], name: str) -> HostArray:
    return np.array(attributes.get(name, ()), np.int64)


def _floats(attributes: Mapping[str, Any], name: str) -> HostArray:
    """A list of floats, or the tensor that stands in for it where doubles are needed."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ()), np.float32) if tensor is None else tensor.numpy().ravel()


def _missing_tracks_true(attributes: Mapping[str, Any], count: int) -> HostArray:
    return np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * count, bool)


def _listed_forest(attributes: Mapping[str, Any], votes: str, target_count: int) -> Forest:
    """Here a node is known by its tree's number and its own, and each tree's first node is its root."""
    trees = _integers(attributes, "nodes_treeids")
    keys = (trees << 32) + _integers(attributes, "nodes_nodeids")
    if not len(keys) or len(np.unique(keys)) < len(keys):
        raise OpError("it has no nodes, or two with the same number")
    order = np.argsort(keys)

    def find(in_trees: HostArray, name: str) -> HostArray:
        wanted = (in_trees << 32) + _integers(attributes, name)
        found = order.take(np.searchsorted(keys, wanted, sorter=order), mode="clip")
        return np.where(keys[found] == wanted, found, -1)

    for mode in set(attributes.get("nodes_modes", ())) - _MODES.keys():
        raise OpError(f"the mode {mode!r} is not supported")
    return Forest(
        roots=np.sort(np.unique(trees, return_index=True)[1]),
        modes=np.array([_MODES[mode] for mode in attributes.get("nodes_modes", ())], np.uint8),
        features=_integers(attributes, "nodes_featureids"),
        thresholds=_floats(attributes, "nodes_values"),
        children=np.stack([find(trees, "nodes_falsenodeids"), find(trees, "nodes_truenodeids")], 1),
        missing_tracks_true=_missing_tracks_true(attributes, len(keys)),
        vote_leaves=find(_integers(attributes, f"{votes}_treeids"), f"{votes}_nodeids"),
        vote_targets=_integers(attributes, f"{votes}_ids"),
        vote_weights=_floats(attributes, f"{votes}_weights"),
        target_count=target_count,
    )


@onnx_op(
    "TreeEnsembleRegressor", domain=DOMAIN, cpu_only=True, ignore=_HINTS, accepts=_listed_attributes("target")
)
def tree_ensemble_regressor(
    ctx: OpContext,
    x: HostArray,
    *,
    n_targets: int,
    aggregate_function: Aggregate = "SUM",
    post_transform: Transform = "NONE",
    **attributes: Any,
) -> HostArray:
    if not ctx.cache:
        ctx.cache["forest"] = _listed_forest(attributes, "target", n_targets)
    scores, _ = ctx.cache["forest"].predict(as_rows(x), aggregate_function)
    if len(base := _floats(attributes, "base_values")):
        scores += base.reshape(n_targets)
    return transform(scores, post_transform).astype(np.float32)


@onnx_op(
    "TreeEnsembleClassifier", domain=DOMAIN, cpu_only=True, ignore=_HINTS, accepts=_listed_attributes("class")
)
def tree_ensemble_classifier(
    ctx: OpContext,
    x: HostArray,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: Transform = "NONE",
    **attributes: Any,
) -> tuple[HostArray, HostArray]:
    labels, base = class_labels(classlabels_int64s, classlabels_strings), _floats(attributes, "base_values")
    if not ctx.cache:
        ctx.cache["forest"] = _listed_forest(attributes, "class", len(labels))
    forest = ctx.cache["forest"]
    scores, voted = forest.predict(as_rows(x), "SUM")
    if len(labels) == 2 and not forest.vote_targets.any() and len(base) < 2:
        # Exporters file the second class's score under the first, and leave the other out.
        score = scores[:, :1] + base.sum()
        is_margin = bool((forest.vote_weights < 0).any())
        winners = labels.take(score[:, 0] > (0 if is_margin else 0.5))
        return winners, both_classes(score, post_transform, is_margin=is_margin).astype(np.float32)
    if len(labels) == 2 and (len(base) or forest.vote_targets.all()):
        raise OpError("two classes with these votes and base values are not supported, as runtimes disagree")
    if len(base):
        scores += base.reshape(len(labels))
    winners = labels[(scores if len(base) else np.where(voted, scores, -np.inf)).argmax(axis=1)]
    return winners, transform(scores, post_transform).astype(np.float32)


@onnx_op(
    "TreeEnsemble",
    since=5,
    domain=DOMAIN,
    cpu_only=True,
    ignore=_HINTS,
    accepts=(*_BRANCHES, "nodes_falseleafs", "nodes_trueleafs", "leaf_targetids", "tree_roots"),
)
def tree_ensemble(
    ctx: OpContext,
    x: HostArray,
    *,
    leaf_weights: Tensor,
    n_targets: int,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    membership_values: Tensor | None = None,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    **attributes: Any,
) -> HostArray:
    """Here branches and leaves are numbered apart. In the forest, the leaves come after the branches."""
    if not ctx.cache:
        modes, leaves = nodes_modes.numpy(), leaf_weights.size
        children = [
            _integers(attributes, f"nodes_{side}nodeids")
            + len(modes) * _integers(attributes, f"nodes_{side}leafs")
            for side in ("false", "true")
        ]
        ctx.cache["forest"] = Forest(
            roots=_integers(attributes, "tree_roots"),
            modes=np.pad(modes, (0, leaves), constant_values=LEAF),
            features=np.pad(_integers(attributes, "nodes_featureids"), (0, leaves)),
            thresholds=np.pad(nodes_splits.numpy(), (0, leaves)),
            children=np.pad(np.stack(children, 1), ((0, leaves), (0, 0))),
            missing_tracks_true=np.pad(_missing_tracks_true(attributes, len(modes)), (0, leaves)),
            vote_leaves=len(modes) + np.arange(leaves),
            vote_targets=_integers(attributes, "leaf_targetids"),
            vote_weights=leaf_weights.numpy(),
            target_count=n_targets,
            members=_members(modes, np.empty(0) if membership_values is None else membership_values.numpy()),
        )
    scores, _ = ctx.cache["forest"].predict(as_rows(x), _AGGREGATES[aggregate_function])
    return transform(scores, get_args(Transform)[post_transform]).astype(x.dtype)


def _members(modes: HostArray, values: HostArray) -> HostArray:
    """`values` has the set of each membership test in turn, with NaN between them."""
    owners, is_gap = np.flatnonzero(modes == MEMBER), np.isnan(values)
    numbers = is_gap.cumsum()[~is_gap]
    if numbers.max(initial=-1) >= len(owners) or is_gap.sum() + bool(len(values)) < len(owners):
        raise OpError(f"membership_values does not have {len(owners)} sets")
    return owners[numbers] + 1j * values[~is_gap]
