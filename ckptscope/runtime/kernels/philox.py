"""The Philox 4x32-10 generator, and the way in which TensorFlow turns its words into samples.

The generator is a function from a counter to a block of four words, so any part of it is drawn at once.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import HostArray

Stream: TypeAlias = Callable[[HostArray], HostArray]
"""From a vector of uint64 positions to a uint32 matrix, with a block in each row."""

BLOCKS_RESERVED = 256
"""For each sample that an op draws, its counter advances by this."""

_WORD = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23}


def philox(key: int, counter: int) -> Stream:
    """The stream of a 64-bit key, from a 128-bit counter on."""

    def blocks(positions: HostArray) -> HostArray:
        low = positions + np.uint64(counter % 2**64)
        high = (low < positions) + np.uint64((counter >> 64) % 2**64)
        a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
        for turn in range(10):
            first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a = (second >> 32) ^ b ^ ((key + turn * _KEY_STEPS[0]) & _WORD)
            c = (first >> 32) ^ d ^ (((key >> 32) + turn * _KEY_STEPS[1]) & _WORD)
            b, d = second & _WORD, first & _WORD
        return np.stack([a, b, c, d], axis=1).astype(np.uint32)

    return blocks


def scramble(first_seed: int, second_seed: int) -> tuple[int, int]:
    """The key and the counter for a stateless op's pair of seeds."""
    stream = philox(_SCRAMBLING_KEY, first_seed % 2**64 | (second_seed % 2**64) << 64)
    key, counter = bits(stream, 2, np.dtype(np.uint64)).tolist()
    return key, counter << 64


def _words(stream: Stream, count: int) -> HostArray:
    return stream(np.arange(-(-count // 4), dtype=np.uint64)).reshape(-1)[:count]


def bits(stream: Stream, count: int, dtype: np.dtype[Any]) -> HostArray:
    """Integers of 32 or 64 bits, from their type's whole range."""
    return _words(stream, count * dtype.itemsize // 4).view(dtype)


def integers(stream: Stream, count: int, low: HostArray, high: HostArray) -> HostArray:
    offsets = bits(stream, count, np.dtype(f"u{low.itemsize}")) % (int(high) - int(low))
    return offsets.astype(low.dtype) + low


def _words_per_sample(dtype: np.dtype[Any]) -> int:
    return 2 if dtype == np.float64 else 1


def _fractions(words: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """A fraction has only a mantissa's bits. So 1 + u is exact, and dropout's floor(1 + u) is never 2."""
    if dtype == np.float64:
        return ((words[0::2] & 0xFFFFF).astype(np.uint64) << 32 | words[1::2]) / 2**52
    steps = 1 << _MANTISSA_BITS[dtype.name]
    return (words & (steps - 1)).astype(np.float32) / steps


def uniform(stream: Stream, count: int, dtype: np.dtype[Any]) -> HostArray:
    return _fractions(_words(stream, count * _words_per_sample(dtype)), dtype).astype(dtype, copy=False)


def _box_muller(words: HostArray, dtype: np.dtype[Any]) -> HostArray:
    fractions = _fractions(words, np.dtype(np.float64 if dtype == np.float64 else np.float32))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(fractions[0::2], 1e-7))), 2 * np.pi * fractions[1::2]
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], axis=1).reshape(-1)


def normal(stream: Stream, count: int, dtype: np.dtype[Any]) -> HostArray:
    words = _words(stream, (count + count % 2) * _words_per_sample(dtype))
    return _box_muller(words, dtype)[:count].astype(dtype, copy=False)


def truncated_normal(stream: Stream, count: int, dtype: np.dtype[Any]) -> HostArray:
    """Each block's worth of samples takes the first ones within two deviations from its own stretch."""
    width = 4 // _words_per_sample(dtype)
    samples = np.empty((-(-count // width), width), dtype)
    pending, blocks = np.arange(len(samples), dtype=np.uint64), 1
    while len(pending):
        positions = pending[:, None] * (width * BLOCKS_RESERVED // 4) + np.arange(blocks, dtype=np.uint64)
        drawn = _box_muller(stream(positions.reshape(-1)).reshape(-1), dtype).reshape(len(pending), -1)
        inside = abs(drawn) < 2
        found = inside.cumsum(axis=1, dtype=np.int16)
        enough = found[:, -1] >= width
        samples[pending[enough]] = drawn[inside & (found <= width) & enough[:, None]].reshape(-1, width)
        pending, blocks = pending[~enough], 2 * blocks
    return samples.reshape(-1)[:count]
