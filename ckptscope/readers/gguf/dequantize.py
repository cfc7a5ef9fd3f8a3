"""ggml's blocks as float32. Each function takes blocks as rows of bytes, and gives their values in order.

Scales are multiplied together before they meet the codes, as in ggml, so the results agree to the bit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np

from ckptscope.model.storage.base import Values

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)
_DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int8)
_SIGNS_WITH_PARITY = np.array([n | n.bit_count() % 2 << 7 for n in range(128)], np.uint8)
"""Where seven signs are stored, the eighth makes the count of negative values even."""
_POWERS_OF_3 = np.array([[1], [3], [9], [27], [81]], np.uint8)
_IQ1_SHIFTS = np.array([0.125, -0.125], np.float32)


def _half(blocks: Values, at: int) -> Values:
    return blocks[:, at : at + 2].view("<f2").astype(np.float32)


def _codes(packed: Values, bits: int, run: int) -> Values:
    """Each `run` bytes hold `run` codes in their lowest bits, the next in those above, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8).reshape(-1, 1)
    codes: Values = (packed.reshape(len(packed), -1, 1, run) >> shifts) & np.uint8((1 << bits) - 1)
    return codes.reshape(len(packed), -1)


def _signed(codes: Values, zero: int) -> Values:
    return codes.view(np.int8) - np.int8(zero)


def _scaled(codes: Values, scales: Values, minimums: Values | None = None) -> Values:
    """The codes fall into as many equal groups as there are scales."""
    values: Values = codes.reshape(*scales.shape, -1).astype(np.float32)
    np.multiply(scales[..., None], values, out=values)
    if minimums is not None:
        values -= minimums[..., None]
    return values


def _five_bits(blocks: Values, at: int) -> Values:
    """4 bytes of fifth bits, then 16 of nibbles."""
    codes: Values = _codes(blocks[:, at + 4 :], 4, 16) | (_codes(blocks[:, at : at + 4], 1, 1) << 4)
    return codes


def _q4_0(blocks: Values) -> Values:
    return _scaled(_signed(_codes(blocks[:, 2:], 4, 16), 8), _half(blocks, 0))


def _q4_1(blocks: Values) -> Values:
    return _scaled(_codes(blocks[:, 4:], 4, 16), _half(blocks, 0)) + _half(blocks, 2)[..., None]


def _q5_0(blocks: Values) -> Values:
    return _scaled(_signed(_five_bits(blocks, 2), 16), _half(blocks, 0))


def _q5_1(blocks: Values) -> Values:
    return _scaled(_five_bits(blocks, 4), _half(blocks, 0)) + _half(blocks, 2)[..., None]


def _q8_0(blocks: Values) -> Values:
    return _scaled(blocks[:, 2:].view(np.int8), _half(blocks, 0))


def _q2_k(blocks: Values) -> Values:
    """16 bytes of a scale and a minimum each, 64 of codes, then the scale of each of the two."""
    scales, minimums = _half(blocks, 80) * (blocks[:, :16] & 15), _half(blocks, 82) * (blocks[:, :16] >> 4)
    return _scaled(_codes(blocks[:, 16:80], 2, 32), scales, minimums)


def _q3_k(blocks: Values) -> Values:
    """32 bytes of high bits, 64 of low bits, 12 of 6-bit scales, then their scale."""
    codes = _codes(blocks[:, 32:96], 2, 32) | (_codes(blocks[:, :32], 1, 32) << 2)
    scales = _codes(blocks[:, 96:104], 4, 8) | (_codes(blocks[:, 104:108], 2, 4) << 4)
    return _scaled(_signed(codes, 4), _half(blocks, 108) * _signed(scales, 32))


def _scales_and_minimums(blocks: Values) -> tuple[Values, Values]:
    """Two scales, then 8 + 8 numbers of 6 bits in 12 bytes; the later four of each are split in two."""
    first, second, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([first & 63, (rest & 15) | (first >> 6 << 4)])
    minimums = np.hstack([second & 63, (rest >> 4) | (second >> 6 << 4)])
    return _half(blocks, 0) * scales, _half(blocks, 2) * minimums


def _q4_k(blocks: Values) -> Values:
    return _scaled(_codes(blocks[:, 16:], 4, 32), *_scales_and_minimums(blocks))


def _q5_k(blocks: Values) -> Values:
    codes = _codes(blocks[:, 48:], 4, 32) | (_codes(blocks[:, 16:48], 1, 32) << 4)
    return _scaled(codes, *_scales_and_minimums(blocks))


def _q6_k(blocks: Values) -> Values:
    """128 bytes of low bits, 64 of high bits, 16 signed scales, then their scale."""
    codes = _codes(blocks[:, :128], 4, 64) | (_codes(blocks[:, 128:192], 2, 32) << 4)
    return _scaled(_signed(codes, 32), _half(blocks, 208) * blocks[:, 192:208].view(np.int8))


def _iq4_nl(blocks: Values) -> Values:
    return _scaled(_IQ4_LEVELS.take(_codes(blocks[:, 2:], 4, 16)), _half(blocks, 0))


def _iq4_xs(blocks: Values) -> Values:
    """A scale, the high 2 and the low 4 bits of eight more, then the nibbles."""
    scales = _codes(blocks[:, 4:8], 4, 1) | (_codes(blocks[:, 2:4], 2, 1) << 4)
    return _scaled(_IQ4_LEVELS.take(_codes(blocks[:, 8:], 4, 16)), _half(blocks, 0) * _signed(scales, 32))


def _mxfp4(blocks: Values) -> Values:
    """An exponent, then the nibbles."""
    halved = np.ldexp(np.float32(1), blocks[:, :1].astype(np.int32) - 128)
    return _scaled(_DOUBLED_E2M1.take(_codes(blocks[:, 1:], 4, 16)), halved)


def _nvfp4(blocks: Values) -> Values:
    """Four scales as E4M3 with no sign, then the nibbles. ggml takes the code of NaN for 0."""
    exponents, fractions = (blocks[:, :4] >> 3 & 15).astype(np.int32), blocks[:, :4] & 7
    digits = np.where(exponents > 0, fractions | 8, fractions) * (blocks[:, :4] != 0x7F)
    halved = np.ldexp(digits.astype(np.float32), np.maximum(exponents, 1) - 11)
    return _scaled(_DOUBLED_E2M1.take(_codes(blocks[:, 4:], 4, 8)), halved)


def _trits(packed: Values, count: int) -> Values:
    """A byte is a fraction of 256, whose first `count` digits in base 3 are codes."""
    shifted = packed[:, None] * _POWERS_OF_3[:count]
    return (shifted.astype(np.uint16) * 3 >> 8).astype(np.uint8).reshape(len(packed), -1)


def _tq1_0(blocks: Values) -> Values:
    codes = np.hstack([_trits(blocks[:, :32], 5), _trits(blocks[:, 32:48], 5), _trits(blocks[:, 48:52], 4)])
    return _scaled(_signed(codes, 1), _half(blocks, 52))


def _tq2_0(blocks: Values) -> Values:
    return _scaled(_signed(_codes(blocks[:, :64], 2, 32), 1), _half(blocks, 64))


@cache
def _grid(name: str) -> Values:
    """The vectors of 4 or 8 values that an index stands for, from `scripts/tabulate_ggml_grids.py`."""
    with (files("ckptscope.readers.gguf") / "grids.npz").open("rb") as file, np.load(file) as grids:
        points: Values = grids[name]
    return points


def _fields(words: Values, bits: int) -> Values:
    """The four lowest fields of each word."""
    fields: Values = words[..., None] >> np.arange(0, 4 * bits, bits, dtype=words.dtype) & (1 << bits) - 1
    return fields.reshape(len(words), -1)


def _indices(low_bytes: Values, high_bits: Values) -> Values:
    indices: Values = low_bytes | high_bits.astype(np.uint16) << 8
    return indices


def _on_grid(name: str, indices: Values, signs: Values, scales: Values) -> Values:
    """`signs` has a bit for each value, which is set for a negative one."""
    points = _grid(name).take(indices, axis=0).reshape(len(indices), -1)
    factors = 1 - 2 * np.unpackbits(signs, axis=1, bitorder="little").view(np.int8)
    return _scaled(points * factors, scales)


def _odd_multiples(scale: Values, codes: Values, unit: float = 1) -> Values:
    multiples: Values = scale * (2 * codes.astype(np.float32) + 1) * np.float32(unit)
    return multiples


def _signs_and_scales(blocks: Values, words: Values, unit: float) -> tuple[Values, Values]:
    """A word has 4 times 7 signs, and a scale of 4 bits."""
    return _SIGNS_WITH_PARITY.take(_fields(words, 7)), _odd_multiples(_half(blocks, 0), words >> 28, unit)


def _iq2_xxs(blocks: Values) -> Values:
    """A scale, then for each 32 values, 4 indices and a word."""
    indices = blocks[:, 2:].reshape(len(blocks), 8, 8)[..., :4]
    return _on_grid("IQ2_XXS", indices, *_signs_and_scales(blocks, blocks[:, 2:].view("<u4")[:, 1::2], 1 / 8))


def _iq2_xs(blocks: Values) -> Values:
    """A scale, 32 words of an index and 7 signs, then 16 scales."""
    words, scales = blocks[:, 2:66].view("<u2"), _codes(blocks[:, 66:], 4, 1)
    signs = _SIGNS_WITH_PARITY.take(words >> 9)
    return _on_grid("IQ2_XS", words & 511, signs, _odd_multiples(_half(blocks, 0), scales, 1 / 8))


def _iq2_s(blocks: Values) -> Values:
    """A scale, 32 bytes of indices, 32 of signs, 8 of the indices' high bits, then 16 scales."""
    indices = _indices(blocks[:, 2:34], _codes(blocks[:, 66:74], 2, 1))
    scales = _odd_multiples(_half(blocks, 0), _codes(blocks[:, 74:], 4, 1), 1 / 8)
    return _on_grid("IQ2_S", indices, blocks[:, 34:66], scales)


def _iq3_xxs(blocks: Values) -> Values:
    """A scale, 64 indices, then a word for each 32 values."""
    return _on_grid("IQ3_XXS", blocks[:, 2:66], *_signs_and_scales(blocks, blocks[:, 66:].view("<u4"), 1 / 4))


def _iq3_s(blocks: Values) -> Values:
    """A scale, 64 bytes of indices, 8 of their high bits, 32 of signs, then 8 scales."""
    indices = _indices(blocks[:, 2:66], _codes(blocks[:, 66:74], 1, 1))
    scales = _odd_multiples(_half(blocks, 0), _codes(blocks[:, 106:], 4, 1))
    return _on_grid("IQ3_S", indices, blocks[:, 74:106], scales)


def _shifted_on_grid(indices: Values, is_down: Values, scales: Values) -> Values:
    """IQ1's ternary vectors, which move up or down by an eighth in as many groups as `is_down` has."""
    points = _grid("IQ1_S").take(indices, axis=0).reshape(*is_down.shape, -1)
    return _scaled(points + _IQ1_SHIFTS.take(is_down)[..., None], scales)


def _iq1_s(blocks: Values) -> Values:
    """A scale, 32 bytes of indices, then 8 words: 4 times 3 high bits, a scale of 3 bits, and the shift."""
    words = blocks[:, 34:].view("<u2")
    scales = _odd_multiples(_half(blocks, 0), words >> 12 & 7)
    return _shifted_on_grid(_indices(blocks[:, 2:34], _fields(words, 3)), words >> 15, scales)


def _iq1_m(blocks: Values) -> Values:
    """32 bytes of indices, a nibble for each with 3 high bits and the shift, then 4 words.

    A word has four scales of 3 bits and, above them, a nibble of their float16 scale.
    """
    nibbles, words = _codes(blocks[:, 32:48], 4, 1), blocks[:, 48:].view("<u2")
    scale = np.bitwise_or.reduce(words >> 12 << np.arange(0, 16, 4, dtype=np.uint16), axis=1, keepdims=True)
    scales = _odd_multiples(scale.view(np.float16).astype(np.float32), _fields(words, 3))
    return _shifted_on_grid(_indices(blocks[:, :32], nibbles & 7), nibbles >> 3, scales)


DEQUANTIZERS: dict[str, Callable[[Values], Values]] = {
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q8_0": _q8_0,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
    "IQ1_S": _iq1_s,
    "IQ1_M": _iq1_m,
    "IQ2_XXS": _iq2_xxs,
    "IQ2_XS": _iq2_xs,
    "IQ2_S": _iq2_s,
    "IQ3_XXS": _iq3_xxs,
    "IQ3_S": _iq3_s,
    "IQ4_NL": _iq4_nl,
    "IQ4_XS": _iq4_xs,
    "TQ1_0": _tq1_0,
    "TQ2_0": _tq2_0,
    "MXFP4": _mxfp4,
    "NVFP4": _nvfp4,
}
