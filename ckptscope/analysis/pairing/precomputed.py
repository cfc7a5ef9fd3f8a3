"""Weights that a converter worked out ahead of time, where the source computes them at each call."""

from __future__ import annotations

import re

import numpy as np

from ckptscope.analysis.pairing.axes import shape_class
from ckptscope.analysis.pairing.engine import Found
from ckptscope.analysis.pairing.samples import SampleIndex, without_likes
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family, Tensor

_MAX_SIZE = 1 << 26
_WEIGHT_NORM = re.compile(r"(.*)(?:_v|(?<=\.original)1)")
_SPECTRAL_NORM = re.compile(r"(.*)(?:_orig|\.(original))")
_CLIPPED_STEPS = 2


def normalized_weights(source: Weights, converted: Weights) -> Found:
    """PyTorch's weight norm, which stores a direction and a length, and its spectral norm."""
    keys = {item.label: key for key, item in source.items.items()}
    found = {}
    for label, key in keys.items():
        if match := _WEIGHT_NORM.fullmatch(label):
            found[key] = [keys.get(match[1] + ("0" if label.endswith("1") else "_g"), "")]
        elif match := _SPECTRAL_NORM.fullmatch(label):
            found[key] = [keys.get(match[1] + ".0." * bool(match[2]) + end, "") for end in ("_u", "_v")]
    found = {key: parts for key, parts in found.items() if all(parts) and source.is_converted}
    known = converted.fingerprints() if found else set()
    for key, parts in found.items():
        tensor = source.entries[key].tensor
        if tensor.size > _MAX_SIZE or (key in source.sketches and source.sketches[key].fingerprint in known):
            continue
        if any(source.items[each].label == item.label for each in parts for item in converted.items.values()):
            continue
        values = tensor.numpy().astype(np.float64)
        first, *second = (source.entries[each].tensor.numpy().astype(np.float64) for each in parts)
        if second and (first.size, first.size * second[0].size) == (len(values), values.size):
            gain = 1 / (first.reshape(-1) @ values.reshape(first.size, -1) @ second[0].reshape(-1))
        elif not second and (first.shape == () or first.ndim == values.ndim):
            axes = tuple(at for at in range(values.ndim) if not first.ndim or first.shape[at] == 1)
            gain = first / np.sqrt(np.square(values).sum(axis=axes, keepdims=True))
        else:
            continue
        gain = np.reshape(gain, np.shape(gain) or [1] * values.ndim)
        if all(n in (1, size) for n, size in zip(gain.shape, tensor.shape, strict=True)):
            block = [size // n for n, size in zip(gain.shape, tensor.shape, strict=True)]
            scaled = tensor.dequantized(Tensor.from_array(key, gain.reshape(-1)), None, block)
            text = f"with its {'spectral' if second else 'weight'} norm applied"
            source.derive(key, scaled, text, is_lossless=False, terms=0.0)
            source.folded |= {*parts}
            source.taken |= {*parts}
    return ()


def negated_slopes(source: Weights, converted: Weights) -> Found:
    """Keras's PReLU adds `-alpha * relu(-x)`, and a converter that spells this out stores `-alpha`."""
    slopes = [key for key in source.free() if re.search(r"p_?re_?lu", source.items[key].label, re.I)]
    factors = [
        key
        for key in (converted.free() if slopes else ())
        if (use := converted.use(key)) and use.facts.family is Family.MULTIPLY
    ]
    index = SampleIndex(converted, factors)
    for key in slopes if factors else ():
        tensor, use = source.entries[key].tensor, source.use(key)
        if not (use and use.facts.family is Family.MULTIPLY):
            is_flat = key in source.sketches and source.sketches[key].is_flat
            kin = index.classes.get(shape_class(tensor.shape), ())
            sample = -source.sample(key)
            is_alike = any(np.array_equal(sample.flat, converted.sample(each).flat) for each in kin)
            if (is_alike and sample.any()) if is_flat else index.has_like(tensor.shape, sample):
                source.derive(key, Tensor.from_array(key, -tensor.numpy()), "negated", is_lossless=False)
    return ()


def clipped_tables(source: Weights, converted: Weights) -> Found:
    """A table that is quantized with its lookup's output has the range of the rows that calibration read."""
    tables = [
        entry.tensor
        for key, entry in converted.entries.items()
        if entry.scheme and entry.quantization and entry.tensor.size <= _MAX_SIZE
        if (use := converted.use(key)) and use.facts.family is Family.LOOKUP
    ]
    index, unlike = SampleIndex(source, source.free()), None
    for table in tables:
        like = index.nearest(table.shape, converted.sample(table.name))
        unlike = {*without_likes(source, converted)} if unlike is None else unlike
        if like is None or like.key in unlike or source.entries[like.key].scheme:
            continue
        ours, theirs = source.entries[like.key].tensor.numpy(), table.numpy()
        clipped = np.clip(ours, theirs.min(), theirs.max()).astype(ours.dtype)
        if np.abs(ours - clipped).max() > _CLIPPED_STEPS * np.ptp(theirs) / 255:
            text = f"clipped to the calibrated range, {theirs.min():.3g} to {theirs.max():.3g}"
            source.derive(like.key, Tensor.from_array(like.key, clipped), text, is_lossless=False)
    return ()
