"""Finding the tensors that are nearly the same, from their samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Dims, Permutation, ways_to
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.model.storage.base import Values

_MARGIN = 0.6
"""A match is at most this share of the distance to the next best."""
_CHUNK_SIZE = 1 << 20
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
    back = dict(_clearly_nearest(b, a))
    return [(x, y) for x, y in _clearly_nearest(a, b) if back.get(y) == x]


def _clearly_nearest(a: Samples, b: Samples) -> Iterator[tuple[str, str]]:
    groups = grouped(b, lambda key: b[key].shape)
    others = [key for keys in groups.values() for key in keys]
    rows_b = {shape: _rows([b[key].values for key in keys]) for shape, keys in groups.items()}
    step = max(_CHUNK_SIZE // len(others), 1)
    for shape, keys in grouped(a, lambda key: a[key].shape).items():
        for first in range(0, len(keys), step):
            chunk = keys[first : first + step]
            samples = [a[key].values for key in chunk]
            distances = np.hstack(
                [_distances(samples, ways_to(shape, to), rows) for to, rows in rows_b.items()]
            )
            for key, sample, row in zip(chunk, samples, distances, strict=True):
                at = int(row.argmin())
                best, row[at] = row[at], np.inf
                if best < _MARGIN * row.min() and best <= _reach(sample):
                    yield key, others[at]


def _reach(sample: Values) -> float:
    """How far off a sample may be and still be recognised. Few values are soon alike by chance."""
    values = sample.astype(np.float64)
    spread, size = float(np.linalg.norm(values - values.mean())), float(np.linalg.norm(values))
    return max(spread * min(0.7, values.size / 32), size / 256)


def _rows(samples: Sequence[Values]) -> Values:
    return np.array([sample.reshape(-1) for sample in samples], np.float64)


def _distances(samples: Sequence[Values], ways: Sequence[Permutation], others: Values) -> Values:
    """From each sample to each of the others, by the way that brings them closest."""
    least = np.full((len(samples), len(others)), np.inf)
    for way in ways:
        rows = _rows([sample.transpose(way) for sample in samples])
        squares = np.vecdot(rows, rows)[:, None] + np.vecdot(others, others)
        # What the subtraction loses to rounding is added, so that equal candidates tie.
        np.minimum(least, np.maximum(squares - 2 * rows @ others.T, squares * 1e-14), out=least)
    np.sqrt(least, out=least)
    return least
