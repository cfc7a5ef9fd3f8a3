"""Ensembles of decision trees, in which all samples descend all trees together, a level at a time."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError

Aggregate: TypeAlias = Literal["SUM", "AVERAGE", "MIN", "MAX"]

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MAX_BLOCK_VOTES = 1 << 18


@dataclass
class Forest:
    """The nodes of all trees, numbered together, and the votes that the leaves cast."""

    roots: HostArray
    modes: HostArray
    features: HostArray
    thresholds: HostArray
    children: HostArray
    """[nodes, 2]: where to go if the test fails, and if it holds."""
    missing_tracks_true: HostArray
    """Whether the test holds for NaN."""
    vote_leaves: HostArray
    vote_targets: HostArray
    vote_weights: HostArray
    target_count: int
    members: HostArray | None = None
    """For `MEMBER` tests: each pair of a node and a value in its set, as one complex number."""

    def __post_init__(self) -> None:
        self._is_branch = self.modes != LEAF
        self._check()
        self._tests = [mode for mode in np.unique(self.modes).tolist() if mode != LEAF]
        self._has_missing = bool(self.missing_tracks_true.any())
        self._width = self.features[self._is_branch].max(initial=-1) + 1
        self._vote_order = np.argsort(self.vote_leaves, kind="stable")
        self._vote_counts = np.bincount(self.vote_leaves, minlength=len(self.modes))
        self._vote_ends = self._vote_counts.cumsum()

    def predict(self, x: HostArray, aggregate: Aggregate) -> tuple[HostArray, HostArray]:
        """Each sample's score for each target, and whether that got a vote. Sums are taken tree by tree."""
        if x.shape[1] < self._width:
            raise OpError(f"the trees read {self._width} features, but the input has {x.shape[1]}")
        x = np.ascontiguousarray(x, np.result_type(x.dtype if x.dtype.kind == "f" else "f", self.thresholds))
        combine, neutral = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(
            aggregate, (np.add, 0)
        )
        scores = np.full((len(x), self.target_count), neutral, x.dtype)
        voted = np.zeros(scores.shape, bool)
        weights = self.vote_weights.astype(x.dtype, copy=False)
        step = max(1, _MAX_BLOCK_VOTES // max(1, len(self.roots) * self._vote_counts.max(initial=1)))
        for start in range(0, len(x), step):
            samples, votes = self._votes(self._descend(x[start : start + step]))
            cells = (start + samples) * self.target_count + self.vote_targets[votes]
            combine.at(scores.reshape(-1), cells, weights[votes])
            voted.reshape(-1)[cells] = True
        scores[~voted] = 0
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, voted

    def _descend(self, x: HostArray) -> HostArray:
        """The leaf that each sample reaches in each tree, flat."""
        reached = np.tile(self.roots, len(x))
        moving = np.flatnonzero(self._is_branch[reached])
        nodes, rows = reached[moving], moving // len(self.roots) * x.shape[1]
        while len(nodes):
            holds = self._test(nodes, x.take(rows + self.features.take(nodes)))
            nodes = self.children.take(2 * nodes + holds)
            going_on = self._is_branch.take(nodes)
            if not going_on.all():
                reached[moving] = nodes
                moving, nodes, rows = moving[going_on], nodes[going_on], rows[going_on]
        return reached

    def _test(self, nodes: HostArray, values: HostArray) -> HostArray:
        thresholds, holds = self.thresholds.take(nodes), np.zeros(len(nodes), bool)
        for mode in self._tests:
            if mode == MEMBER:
                result = np.isin(nodes + 1j * values, () if self.members is None else self.members)
            else:
                result = _COMPARISONS[mode](values, thresholds)
            holds |= result if len(self._tests) == 1 else result & (self.modes.take(nodes) == mode)
        return (
            holds | (np.isnan(values) & self.missing_tracks_true.take(nodes)) if self._has_missing else holds
        )

    def _votes(self, leaves: HostArray) -> tuple[HostArray, HostArray]:
        """For each vote of these leaves: the sample that it is for, and its own number."""
        counts = self._vote_counts[leaves]
        owners = np.repeat(np.arange(len(leaves)), counts)
        places = np.arange(len(owners)) + (self._vote_ends[leaves] - counts.cumsum())[owners]
        return owners // len(self.roots), self._vote_order[places]

    def _check(self) -> None:
        count = len(self.modes)
        per_node = (self.features, self.thresholds, self.children, self.missing_tracks_true)
        per_vote = (self.vote_targets, self.vote_weights)
        if any(len(a) != count for a in per_node) or any(len(a) != len(self.vote_leaves) for a in per_vote):
            raise OpError("the attributes that describe its trees differ in length")
        edges = self.children[self._is_branch]
        ranges = (self.roots, count), (edges, count), (self.vote_leaves, count), (self.modes, LEAF + 1)
        for values, limit in (
            *ranges,
            (self.vote_targets, self.target_count),
            (self.features[self._is_branch], 2**31),
        ):
            if ((values < 0) | (values >= limit)).any():
                raise OpError("its trees refer to a node, feature or target that does not exist")
        # Peel off the nodes that nothing leads to. Any that remain are in a cycle.
        parents = np.bincount(edges.ravel(), minlength=count)
        free = np.flatnonzero(parents == 0)
        while len(free):
            below = self.children[free[self._is_branch[free]]].ravel()
            np.subtract.at(parents, below, 1)
            free = np.unique(below[parents[below] == 0])
        if parents.any():
            raise OpError("one of its trees has a cycle")
