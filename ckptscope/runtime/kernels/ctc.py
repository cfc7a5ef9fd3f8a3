"""Connectionist temporal classification of one sequence, from log probabilities `[time, classes]`."""

import heapq
import itertools
import math
from dataclasses import dataclass

import numpy as np

from ckptscope.runtime.arrays import HostArray

Labels = tuple[int, ...]


def ctc_loss(
    logs: HostArray, labels: list[int], blank: int, *, merge_repeated: bool
) -> tuple[float, HostArray]:
    """The negative log probability of `labels`, and its gradient for the logits."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    emissions = logs[:, states]
    arriving = _forward_pass(emissions, states, merge_repeated)
    leaving = _forward_pass(emissions[::-1, ::-1], states[::-1], merge_repeated)[::-1, ::-1]
    paths = arriving + emissions + leaving
    total = float(np.logaddexp.reduce(paths[0]))
    gradient = np.exp(logs)
    if total > -math.inf:
        np.subtract.at(gradient.T, states, np.exp(paths - total).T)
    return -total, gradient


def _forward_pass(emissions: HostArray, states: HostArray, merge_repeated: bool) -> HostArray:
    """The log probability of being in each state at each time, before that time's emission."""
    is_label = np.arange(len(states)) % 2 == 1
    may_stay = ~is_label | merge_repeated
    may_skip = is_label[2:] & ((states[2:] != states[:-2]) | (not merge_repeated))
    table = np.full(emissions.shape, -math.inf)
    table[0, :2] = 0
    for time in range(1, len(table)):
        before = table[time - 1] + emissions[time - 1]
        now = np.where(may_stay, before, -math.inf)
        now[1:] = np.logaddexp(now[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], np.where(may_skip, before[:-2], -math.inf))
        table[time] = now
    return table


@dataclass(frozen=True)
class _Score:
    """The log probability of the paths that spell a prefix, by what they end in."""

    blank: float
    label: float

    @property
    def total(self) -> float:
        return float(np.logaddexp(self.blank, self.label))


def beam_search(logs: HostArray, width: int) -> list[tuple[Labels, float]]:
    """The likeliest labellings with their log probabilities, the best first. The last class is the blank."""
    beam: dict[Labels, _Score] = {(): _Score(0, -math.inf)}
    for step in logs:
        beam = _advance(beam, step, width)
    return [(prefix, score.total) for prefix, score in beam.items()]


def _advance(old: dict[Labels, _Score], step: HostArray, width: int) -> dict[Labels, _Score]:
    extensions = {prefix: _extensions(prefix, score, step) for prefix, score in old.items()}
    new, children = {}, {prefix: set[int]() for prefix in old}
    for prefix, score in old.items():
        label = score.label + step[prefix[-1]] if prefix else -math.inf
        if prefix and prefix[:-1] in old:
            label = np.logaddexp(label, extensions[prefix[:-1]][prefix[-1]])
            children[prefix[:-1]].add(prefix[-1])
        new[prefix] = _Score(score.total + step[-1], label)
    worst_first = sorted((score.total, prefix) for prefix, score in new.items())
    # As in TensorFlow, a prefix is not extended if it has left the beam by its parent's turn.
    dropped = set()
    for prefix, totals in extensions.items():
        if prefix in dropped:
            continue
        floor = worst_first[0][0] if len(new) >= width else -math.inf
        for last in sorted(children[prefix].union(np.flatnonzero(totals > floor).tolist())):
            if (child := (*prefix, last)) in new:
                continue
            if len(new) >= width and totals[last] <= worst_first[0][0]:
                dropped.add(child)
                continue
            if len(new) >= width:
                del new[heapq.heappop(worst_first)[1]]
            new[child] = _Score(-math.inf, totals[last])
            heapq.heappush(worst_first, (totals[last], child))
    return {prefix: new[prefix] for _, prefix in sorted(worst_first, reverse=True)}


def _extensions(prefix: Labels, score: _Score, step: HostArray) -> HostArray:
    """The log probability of adding each label now. Repeating the last one takes a blank in between."""
    totals = step[:-1] + score.total
    if prefix:
        totals[prefix[-1]] = step[prefix[-1]] + score.blank
    return totals


def without_repeats(labels: Labels | list[int]) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)]
