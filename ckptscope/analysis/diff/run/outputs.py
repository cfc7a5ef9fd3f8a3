"""Which output of one model stands for which of the other's."""

from __future__ import annotations

from typing import NamedTuple

from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.pairing.axes import Dims, Permutation, identity, layouts, moved_axes


class OutputNames(NamedTuple):
    pairs: list[tuple[str, str]]
    only_a: list[str]
    only_b: list[str]


def paired_outputs(a: Runner, b: Runner) -> OutputNames | None:
    """By name or key, and then by position. None where a model's outputs are guessed or not chosen."""
    if is_open(a, b) or is_open(b, a):
        return None
    pairs = [(name, b.keys[key]) for key, name in a.keys.items() if key in b.keys]
    ours, theirs = ([name for key, name in x.keys.items() if key not in y.keys] for x, y in ((a, b), (b, a)))
    count = min(len(ours), len(theirs))
    return OutputNames([*pairs, *zip(ours, theirs, strict=False)], ours[count:], theirs[count:])


def is_open(runner: Runner, other: Runner) -> bool:
    """Whether any of its activations may be what the other's outputs stand for."""
    return runner.is_guessed or (bool(other.known_fetches) and not runner.known_fetches)


def usual_ways(shape: Dims, *, may_transpose: bool) -> list[Permutation]:
    """As it is, or with its channels moved. Of three axes that is any swap, which the formats must need."""
    is_image = len(shape) > 3 or may_transpose
    ways = layouts(len(shape)) if is_image else [identity(len(shape))]
    return list({moved_axes(shape, way): way for way in reversed(ways)}.values())[::-1]
