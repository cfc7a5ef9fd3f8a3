"""CRCs that are computed in pieces, in any process, and then joined."""

from __future__ import annotations

import zlib
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from fastcrc import crc32

from ckptscope.sources.base import Span

_TOP_BIT = 1 << 31
_CHUNK_NBYTES = 1 << 20


class Crc(IntEnum):
    """A 32-bit CRC. The value is its polynomial, with the bits reversed."""

    CASTAGNOLI = 0x82F63B78
    """CRC-32C, as in TensorFlow's files."""
    ZIP = 0xEDB88320

    def of(self, data: bytes | bytearray | memoryview, so_far: int = 0) -> int:
        """The CRC of `data`, following bytes whose CRC was `so_far`."""
        if self is Crc.ZIP:
            return zlib.crc32(data, so_far)
        return crc32.iscsi(data, so_far)

    def of_span(self, span: Span) -> int:
        crc = 0
        buffer = memoryview(bytearray(min(span.nbytes, _CHUNK_NBYTES)))
        for at in range(0, span.nbytes, _CHUNK_NBYTES):
            chunk = buffer[: span.nbytes - at]
            span.source.read_into(span.offset + at, chunk)
            crc = self.of(chunk, crc)
        return crc

    def join(self, first: int, second: int, second_nbytes: int) -> int:
        """The CRC of two byte strings laid end to end, from the CRC of each."""
        return _multiply(self, first, _shift(self, second_nbytes)) ^ second


def _multiply(polynomial: int, a: int, b: int) -> int:
    """a * b modulo the polynomial, over GF(2), where the top bit is x**0."""
    product = 0
    while a:
        if a & _TOP_BIT:
            product ^= b
        a = (a << 1) & 0xFFFFFFFF
        b = (b >> 1) ^ polynomial if b & 1 else b >> 1
    return product


@lru_cache(maxsize=1024)
def _shift(polynomial: int, nbytes: int) -> int:
    """x**(8 * nbytes) modulo the polynomial."""
    power, square = _TOP_BIT, _TOP_BIT >> 8
    while nbytes:
        if nbytes & 1:
            power = _multiply(polynomial, power, square)
        square = _multiply(polynomial, square, square)
        nbytes >>= 1
    return power


class Checksum(NamedTuple):
    """The CRC that a file states for some bytes."""

    crc: Crc
    value: int


class Digest:
    """The running CRC of each checksummed piece that a series of reads went through.

    Most tensors are one piece. One that is stored in parts gives each part a digest of its own.
    """

    def __init__(self) -> None:
        self.crc: Crc | None = None
        self.value = 0
        self.nbytes = 0
        self._parts: dict[int, Digest] = {}

    def update(self, crc: Crc, data: bytes | memoryview) -> None:
        """Add the bytes that come next."""
        self.crc = crc
        self.value = crc.of(data, self.value)
        self.nbytes += len(data)

    def part(self, number: int) -> Digest:
        return self._parts.setdefault(number, Digest())

    def extend(self, later: Digest) -> None:
        """Add the digest of the reads that come right after these."""
        if later.crc is not None:
            self.crc = later.crc
            self.value = later.crc.join(self.value, later.value, later.nbytes) if self.nbytes else later.value
            self.nbytes += later.nbytes
        for number, part in later._parts.items():
            self.part(number).extend(part)
