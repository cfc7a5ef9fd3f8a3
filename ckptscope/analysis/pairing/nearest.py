"""Finding the tensors that are nearly the same, from their samples."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Dims, Permutation, ways_to
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.model.storage.base import Values

_MARGIN = 0.6
"""A match is at most this share of the distance to the next best."""
_FEW, _GLANCE, _FLOAT32_SLACK = 64, 30, 1e-4
_CHUNK_SIZE = 1 << 21
"""Distances that are held at once."""


class Sample(NamedTuple):
    shape: Dims
    """Of the tensor."""
    values: Values


Samples = Mapping[str, Sample]


def sample_distances(a: Values, b: Values, ways: Sequence[Permutation]) -> list[float]:
    """For each way to transpose sample `a`, how far it then is from sample `b`, whatever their scales."""
    ours, theirs = (
        wide / (np.linalg.norm(wide) or 1) for wide in (a.astype(np.float64), b.astype(np.float64))
    )
    return [float(np.linalg.norm(ours.transpose(way).reshape(-1) - theirs.reshape(-1))) for way in ways]


def mutually_nearest(a: Samples, b: Samples) -> list[tuple[str, str]]:
    """Among tensors of one class of shapes, those that are alike, and much more so than any others are."""
    forth = dict(_clearly_nearest(a, b))
    back = dict(_clearly_nearest({y: b[y] for y in forth.values()}, a))
    return [(x, forth[x]) for x in a if x in forth and back.get(forth[x]) == x]


def _clearly_nearest(a: Samples, b: Samples) -> Iterator[tuple[str, str]]:
    reaches = {key: _reach(each.values) for key, each in a.items()}

    def is_clear(key: str, best: float, second: float) -> bool:
        return best < _MARGIN * second and best <= reaches[key]

    return _search(a, b, reaches, is_clear)


def any_within(a: Samples, b: Samples, reaches: Mapping[str, float]) -> set[str]:
    """Those of `a` that one of `b` is nearer to than their reach."""
    return {key for key, _ in _search(a, b, reaches, lambda key, best, second: best < reaches[key])}


def _search(
    a: Samples, b: Samples, reaches: Mapping[str, float], accepts: Callable[[str, float, float], bool]
) -> Iterator[tuple[str, str]]:
    """Each with its nearest, where `accepts` takes the distances to that and to the next.

    Every pair must be looked at, but a bound from a few values, or in float32, settles most of them.
    """
    groups = grouped(b, lambda key: b[key].shape)
    others = [key for keys in groups.values() for key in keys]
    rows_b = {shape: _rows([b[key].values for key in keys]) for shape, keys in groups.items()}
    step = max(_CHUNK_SIZE // max(len(others), 1), 1)
    for shape, keys in grouped(a, lambda key: a[key].shape).items() if others else ():
        for width in (_GLANCE, sys.maxsize, None) if len(others) > _FEW else (None,):
            terms = {
                to: rows if width is None else _terms(rows[:, :width], -2) for to, rows in rows_b.items()
            }
            unsettled = []
            for first in range(0, len(keys), step):
                chunk = keys[first : first + step]
                samples = [a[key].values for key in chunk]
                parts = [_squares(samples, ways_to(shape, to), rows, width) for to, rows in terms.items()]
                for key, at, least, second in zip(chunk, *_two_least(parts), strict=True):
                    best = least if width is None else _distance(a[key], b[others[at]])
                    if accepts(key, best, second):
                        yield key, others[at]
                    elif not least > reaches[key]:
                        unsettled.append(key)
            keys = unsettled


def _two_least(parts: Sequence[Values]) -> tuple[list[int], list[float], list[float]]:
    """Of each row: where its least square is, and the roots of that and of the next."""
    squares = np.hstack(parts) if parts[1:] else parts[0]
    rows, places = np.arange(len(squares)), squares.argmin(axis=1)
    least = squares[rows, places]
    squares[rows, places] = np.inf
    return places.tolist(), *(np.sqrt(each.clip(0)).tolist() for each in (least, squares.min(axis=1)))


def _distance(a: Sample, b: Sample) -> float:
    theirs = b.values.reshape(-1).astype(np.float64)
    apart = (a.values.transpose(way).reshape(-1) - theirs for way in ways_to(a.shape, b.shape))
    return math.sqrt(min(each @ each for each in apart))


def _reach(sample: Values) -> float:
    """How far off a sample may be and still be recognised. Few values are soon alike by chance."""
    values = sample.astype(np.float64)
    spread, size = float(np.linalg.norm(values - values.mean())), float(np.linalg.norm(values))
    return max(spread * min(0.7, values.size / 32), size / 256)


def _rows(samples: Sequence[Values]) -> Values:
    return np.array([sample.reshape(-1) for sample in samples], np.float64)


def _terms(rows: Values, factor: int) -> Values:
    """With factors of 1 and -2, the product of two such rows is a little under their squared distance."""
    squares, ones = np.vecdot(rows, rows) * (1 - _FLOAT32_SLACK), np.ones(len(rows))
    with np.errstate(over="ignore"):
        return np.column_stack([rows * factor, *(squares, ones)[:: 1 if factor > 0 else -1]]).astype(
            np.float32
        )


def _squares(
    samples: Sequence[Values], ways: Sequence[Permutation], others: Values, width: int | None
) -> Values:
    """From each sample to each of the others, by the way that brings them closest.

    With a `width`, the others are `_terms` of so many values, and these are lower bounds.
    """

    def by(way: Permutation) -> Values:
        rows = _rows([sample.transpose(way) for sample in samples])
        if width is not None:
            return np.asarray(_terms(rows[:, :width], 1) @ others.T)
        squares = np.vecdot(rows, rows)[:, None] + np.vecdot(others, others)
        # What the subtraction loses to rounding is added, so that equal candidates tie.
        return np.asarray(np.maximum(squares - 2 * rows @ others.T, squares * 1e-14))

    with np.errstate(all="ignore"):
        return reduce(lambda least, each: np.minimum(least, each, out=least), map(by, ways))
