"""ggml's blocks as float32. Each function takes blocks as rows of bytes, and gives their values in order.

Scales are multiplied together before they meet the codes, as in ggml, so the results agree to the bit.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ckptscope.model.storage.base import Values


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
}
