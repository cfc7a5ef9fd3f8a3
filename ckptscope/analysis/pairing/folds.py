"""Kernels into which a converter folded a normalization or a factor. Their values tell which went where."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Permutation, inverse, permuted, shape_class
from ckptscope.analysis.pairing.engine import Found
from ckptscope.analysis.pairing.norms import Norm, norms_of, own_norms
from ckptscope.analysis.pairing.offsets import Vectors
from ckptscope.analysis.pairing.samples import SampleIndex
from ckptscope.analysis.pairing.side import Weights
from ckptscope.analysis.pairing.sketch import sampled_positions
from ckptscope.model import Family, Model, Tensor
from ckptscope.model.nesting import scopes
from ckptscope.model.storage.base import Values
from ckptscope.model.walk import small_numbers
from ckptscope.readers.settings import input_factors

_EPSILONS = (1e-5, 1e-3, 1e-4, 1e-6, 2e-5)
"""The usual ones, for a model that states none. One serves for all its layers."""
_QUERY = re.compile(r"query|(^|[/._])q([/._]|$)", re.I)
_MAX_SINE = 0.6
_CLEARLY = 0.3
_SLAB_SIZE = 1 << 18
_MAX_COMPARISONS = 200_000_000


class _Fold(NamedTuple):
    kernel: str
    partner: str
    norm: Norm | None
    axis: int
    factor: float
    gain: float
    """How much nearer it brings the kernel to its partner, as a share of the distance before."""
    by_epsilon: Sequence[float] = ()
    """The distance that each of the usual epsilons leaves."""


def folds(source: Weights, converted: Weights) -> Found:
    with np.errstate(all="ignore"):
        norms = norms_of(source)
        gone = _gone([norm for norm in norms if norm.is_batch], converted)
        rewrites = converted.model.graph is not None and source.is_converted
        if not (gone or rewrites):
            return []
        optional = [norm for norm in norms if rewrites and not norm.is_batch]
        candidates = list(_candidates(source, converted, [*gone, *optional], rewrites))
        found = _chosen(candidates)
        _assume_epsilon(gone, found, Vectors(source, converted))
        doubts = dict(_misplaced(source, found, candidates))
        pairs = _applied(source, Vectors(source, converted, optional), gone, found)
        return [(pair[0], pair[1], doubts.get(pair[0])) for pair in pairs]


def _gone(norms: Sequence[Norm], converted: Weights) -> list[Norm]:
    """The batch norms that the other side does not have as such."""
    theirs = [norm for norm in norms_of(converted) if norm.is_batch] if norms else []
    spare = Counter(norm.size for norm in norms) - Counter(norm.size for norm in theirs)
    index = SampleIndex(converted, converted.free())

    def is_kept(norm: Norm) -> bool:
        key = norm.keys["variance"]
        found = index.nearest(norm.side.shape(key), norm.side.sample(key))
        return found is not None and found.apart < 0.01

    return [norm for norm in norms if spare[norm.size] and not is_kept(norm)]


def _along(values: Values, axis: int, rank: int) -> Values:
    return values.reshape([-1 if at == axis else 1 for at in range(rank)])


def _candidates(
    source: Weights, converted: Weights, norms: Sequence[Norm], rewrites: bool
) -> Iterator[_Fold]:
    """Samples say which kernels are each other's. More of their values then say what was folded in."""
    index, room, likes = SampleIndex(converted, converted.free()), _MAX_COMPARISONS, []
    exact = converted.fingerprints()
    for key in source.free():
        shape = source.shape(key)
        if len(shape) < 2 or (key in source.sketches and source.sketches[key].fingerprint in exact):
            continue
        if not (count := len(index.classes.get(shape_class(shape), ()))):
            continue
        sample, picks = source.sample(key), sampled_positions(shape)
        gains = (
            _along(norm.gain[picks[axis]], axis, len(shape))
            for axis, size in enumerate(shape)
            for norm in norms
            if norm.size == size
        )
        options = np.array([sample, *(sample * gain for gain in gains)])
        if (room := room - len(options) * count) < 0:
            source.gave_up = "the search for folded normalizations ran out of its budget"
            break
        likes += [
            (like, key) for like in sorted(index.parallel(shape, options))[:4] if like.apart < _MAX_SINE
        ]
    factors = _factors(source.model) - _factors(converted.model) if rewrites and likes else set()
    ours, theirs = set[str](), set[str]()
    for like, key in sorted(likes):
        if key not in ours and like.key not in theirs:
            ours.add(key)
            theirs.add(like.key)
            own = {*factors, *(_query_factors(source, key) if rewrites else ())}
            yield from _explanations(source, converted, key, like.key, like.way, norms, own)


def _factors(model: Model) -> set[float]:
    """The constants that the model multiplies by. One that only the source has may have been folded."""
    found = set(input_factors(model))
    for graph in dict.fromkeys(scope.graph for scope in scopes(model.graph)) if model.graph else ():
        for node in graph.nodes:
            if (family := graph.family(node)) in (Family.MULTIPLY, Family.DIVIDE):
                numbers = [small_numbers(graph.constant(value)) for value in node.inputs]
                found |= {
                    n[0] if family is Family.MULTIPLY else 1 / n[0] for n in numbers if len(n) == 1 and n[0]
                }
    return {float(np.float32(each)) for each in found}


def _query_factors(side: Weights, key: str) -> list[float]:
    """Attention divides by the root of a head's size."""
    width = max(side.shape(key)) if _QUERY.search(side.items[key].label) else 0
    return [
        size**-0.5 for size in range(2, min(width, 1024) + 1) if any(n % size == 0 for n in side.shape(key))
    ]


def _explanations(
    source: Weights,
    converted: Weights,
    key: str,
    partner: str,
    way: Permutation,
    norms: Sequence[Norm],
    factors: set[float],
) -> Iterator[_Fold]:
    ours = source.entries[key].tensor
    theirs = converted.entries[partner].tensor.reshaped(permuted(ours.shape, way)).transposed(inverse(way))
    axes = [axis for axis, size in enumerate(ours.shape) if any(norm.size == size for norm in norms)]
    for axis in axes or ([0] if factors else []):
        x, y = (_slab(each, axis) for each in (ours, theirs))
        xx, xy, yy = np.vecdot(x, x), np.vecdot(x, y), np.vecdot(y, y).sum()
        fitted = np.where(xx > 0, xy / xx, 0)
        rest = np.square(y - fitted[:, None] * x).sum() + 1e-14 * yy

        def apart(
            gain: Values | float, xx: Values = xx, fitted: Values = fitted, rest: float = rest
        ) -> float:
            return math.sqrt(np.nan_to_num(rest + (xx * np.square(gain - fitted)).sum(), nan=math.inf))

        for norm in (None, *(norm for norm in norms if norm.size == ours.shape[axis])):
            gain, by_epsilon = 1.0 if norm is None else norm.gain, []
            if norm is not None and norm.epsilon is None:
                variance = norm.values["variance"]
                by_epsilon = [apart(norm.values["gamma"] / np.sqrt(variance + each)) for each in _EPSILONS]
            left, factor = min(
                [(min([apart(gain), *by_epsilon]), 1.0), *((2 * apart(gain * f), f) for f in factors)]
            )
            if (norm or factor != 1) and apart(1.0):
                yield _Fold(key, partner, norm, axis, factor, left / apart(1.0), by_epsilon)


def _slab(tensor: Tensor, axis: int) -> Values:
    """A row for each position of the axis, with as many of the other values as are soon read."""
    box, size = [slice(None)] * tensor.ndim, tensor.size
    for at in (at for at in range(tensor.ndim) if at != axis and size > _SLAB_SIZE):
        length = max(tensor.shape[at] * _SLAB_SIZE // size, min(tensor.shape[at], 8))
        box[at], size = slice(length), size // tensor.shape[at] * length
    values = np.nan_to_num(tensor[tuple(box)].astype(np.float64), nan=0, posinf=0, neginf=0)
    rows: Values = np.moveaxis(values, axis, 0).reshape(tensor.shape[axis], -1)
    return rows


def _chosen(candidates: list[_Fold]) -> list[_Fold]:
    """A batch norm that is gone went to one kernel, even if its factors are too near one to show."""
    chosen: dict[str, _Fold] = {}
    used: set[Norm] = set()
    for fold in sorted(candidates, key=lambda each: (each.gain, each.norm is not None)):
        is_needed = fold.norm is not None and fold.norm.is_batch
        if fold.kernel not in chosen and fold.norm not in used and fold.gain < (1.02 if is_needed else 0.6):
            chosen[fold.kernel] = fold
            used |= {fold.norm} if fold.norm and is_needed else set()
    return list(chosen.values())


def _misplaced(
    source: Weights, found: Sequence[_Fold], candidates: Sequence[_Fold]
) -> Iterator[tuple[str, str]]:
    """The kernels into which another layer's batch norm clearly went, in place of their own."""
    folded = {fold.kernel: fold.norm for fold in found if fold.norm and fold.norm.is_batch}
    own = own_norms(source, folded, {fold.norm for fold in candidates if fold.norm})
    gains = {(fold.kernel, fold.norm, fold.axis): fold.gain for fold in candidates}
    for kernel, _, norm, axis, _, gain, _ in found:
        is_output = (axes := source.axes(kernel)) is None or axes[axis] == "o"
        if (
            norm
            and kernel in own
            and is_output
            and gain < _CLEARLY * gains.get((kernel, own[kernel], axis), 0)
        ):
            yield kernel, f"with {norm.name} folded in, where {own[kernel].name} follows it"


def _assume_epsilon(gone: Sequence[Norm], found: Sequence[_Fold], vectors: Vectors) -> None:
    unstated = [norm for norm in gone if norm.epsilon is None]
    folded = {fold.norm: fold.by_epsilon for fold in found if fold.by_epsilon}
    votes = Counter[int]()
    for norm in unstated:
        gains = (norm.values["gamma"] / np.sqrt(norm.values["variance"] + each) for each in _EPSILONS)
        apart = folded.get(norm) or [vectors.nearest(gain)[0] for gain in gains]
        votes[next((at for at, each in enumerate(apart) if each <= 1.5 * min(apart)), 0)] += 1
    for norm in unstated:
        norm.assumed_epsilon = _EPSILONS[max(sorted(votes), key=votes.__getitem__)]
        if norm.assumed_epsilon != _EPSILONS[0]:
            norm.side.notes[f"{norm.side.model.path} states no epsilon; {norm.assumed_epsilon:g} fits"] = None


def _applied(source: Weights, vectors: Vectors, gone: Sequence[Norm], found: Sequence[_Fold]) -> Found:
    absorbed = set[str]()
    for key, partner, norm, axis, factor, *_ in found:
        kernel = source.entries[key].tensor
        gain = np.full(kernel.shape[axis], factor) * (norm.gain if norm else 1)
        block = [1 if at == axis else size for at, size in enumerate(kernel.shape)]
        is_lossless = factor == 1 and norm is not None and norm.is_batch
        what = [f"a {'batch' if norm.is_batch else 'layer'} normalization"] if norm else []
        text = f"with {' and '.join(what + [f'a factor of {factor:.4g}'] * (factor != 1))} folded in"
        yield from vectors.of_fold(key, norm, axis, factor, text, is_lossless)
        scaled = kernel.dequantized(Tensor.from_array(key, gain), None, block)
        yield source.derive(key, scaled, text, is_lossless=is_lossless, terms=0.0), partner
        absorbed |= {*norm.keys.values()} if norm else set()
    for norm in (norm for norm in gone if all(fold.norm is not norm for fold in found)):
        if pairs := vectors.of_norm(norm):
            absorbed |= {*norm.keys.values()}
            yield from pairs
    for key in (key for key in source.free() if len(source.shape(key)) > 1):
        yield from vectors.of_shift(key)
    source.folded |= (absorbed | vectors.absorbed) - vectors.derived
    source.taken |= source.folded - {
        key for fold in found if fold.norm not in gone and fold.norm for key in fold.norm.keys.values()
    }
