"""A comparison of weights as JSON."""

import math
from typing import Any

from ckptscope.analysis.diff.pairs import Pair
from ckptscope.analysis.diff.weights import WeightsDiff
from ckptscope.analysis.stats.distance import Distance
from ckptscope.render.diff.graph import graph_diff_json
from ckptscope.render.diff.weights import non_finite_text


def distance_json(distance: Distance | None) -> dict[str, Any]:
    sizes, counts = ("max_abs", "rel_l2", "cosine"), ("changed", "became_nan", "became_inf", "became_finite")
    described = {key: getattr(distance, key, None) for key in (*sizes, *counts)}
    # Where the finite values show no difference, a distance of 0 would hide the one that there is.
    is_hidden = distance is not None and not distance.largest and non_finite_text(distance)
    return described | dict.fromkeys(sizes, math.nan) if is_hidden else described


def diff_json(diff: WeightsDiff) -> dict[str, Any]:
    return {
        "equal": diff.equal,
        "pairs": list(map(_pair_json, diff.pairs)),
        "only_a": [item.entry.tensor.name for item in diff.only_a],
        "only_b": [item.entry.tensor.name for item in diff.only_b],
        "ignored_a": [item.entry.tensor.name for item in diff.only_a if not item.matters],
        "ignored_b": [item.entry.tensor.name for item in diff.only_b if not item.matters],
        "graph": diff.graph and graph_diff_json(diff.graph),
    }


def _pair_json(pair: Pair) -> dict[str, Any]:
    ours, theirs = pair.a.tensor, pair.b.tensor
    return {
        "a": ours.name,
        "b": theirs.name,
        "equal": pair.equal,
        "status": pair.status,
        "paired_by": pair.by,
        **distance_json(pair.distance),
        "permutation": pair.permutation,
        "expected_permutation": pair.expected,
        "shapes": [ours.shape, theirs.shape],
        "dtypes": [ours.dtype.name, theirs.dtype.name],
        "error": pair.error and pair.error.summary,
    }
