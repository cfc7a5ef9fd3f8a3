"""The 64-bit string hashes that feature columns use. A model's weights depend on their exact values."""

import struct

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR = 0xC6A4A7935BD1E995


def _word(data: bytes, at: int, size: int = 8) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _rotate(value: int, shift: int) -> int:
    """To the right. Sums and products are cut to 64 bits only where their high bits would matter."""
    value &= _MASK
    return (value >> shift | value << (64 - shift)) & _MASK


def _fold(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _mix(u: int, v: int, factor: int) -> int:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor & _MASK


def fingerprint(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    size = len(data)
    factor = _K2 + 2 * size
    if size > 64:
        return _fingerprint_long(data)
    if size > 16:
        return _fingerprint_medium(data, factor)
    if size >= 8:
        a, b = _word(data, 0) + _K2, _word(data, size - 8)
        return _mix(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)
    if size >= 4:
        return _mix(size + (_word(data, 0, 4) << 3), _word(data, size - 4, 4), factor)
    if size:
        return _fold((data[0] + (data[size >> 1] << 8)) * _K2 ^ (size + (data[-1] << 2)) * _K0) * _K2 & _MASK
    return _K2


def _fingerprint_medium(data: bytes, factor: int) -> int:
    size = len(data)
    a, b = _word(data, 0) * (_K1 if size <= 32 else _K2), _word(data, 8)
    c, d = _word(data, size - 8) * factor, _word(data, size - 16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _mix(y, a + _rotate(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f = _word(data, 16) * factor, _word(data, 24)
    g, h = (y + _word(data, size - 32)) * factor, (z + _word(data, size - 24)) * factor
    return _mix(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


def _absorb(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    inner = a + words[1] + words[2]
    return (inner + words[3]) & _MASK, (_rotate(b + a + words[3], 21) + _rotate(inner, 44) + a) & _MASK


def _fingerprint_long(data: bytes) -> int:
    """Blocks of 64 bytes. The last one overlaps the one before, and has multipliers of its own."""
    size, seed = len(data), 81
    x, y = seed * _K2 + _word(data, 0), seed * _K1 + 113
    z = _fold(y * _K2 + 113) * _K2
    v, w, factor, weight = (0, 0), (0, 0), _K1, 1
    for at in (*range(0, size - 64, 64), size - 64):
        if at == size - 64:
            factor, weight, first = _K1 + ((z & 0xFF) << 1), 9, w[0] + (size - 1) % 64
            v, w = (v[0] + first, v[1]), (v[0] + 2 * first, w[1])
        words = struct.unpack_from("<8Q", data, at)
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v, w = _absorb(words[:4], v[1] * factor, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _mix(_mix(v[0], w[0], factor) + _fold(y) * _K0 + z, _mix(v[1], w[1], factor) + x, factor)


def concatenate_fingerprints(first: int, second: int) -> int:
    return _fold(_fold((first ^ _MURMUR ^ _fold(second * _MURMUR) * _MURMUR) * _MURMUR) * _MURMUR)


def murmur(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    state, whole = 0xDECAFCAFFE ^ len(data) * _MURMUR, len(data) // 8 * 8
    for at in range(0, whole, 8):
        state = (state ^ _fold(_word(data, at) * _MURMUR) * _MURMUR) * _MURMUR & _MASK
    if whole < len(data):
        state = (state ^ _word(data, whole)) * _MURMUR
    return _fold(_fold(state) * _MURMUR)


def _sip_rounds(a: int, b: int, c: int, d: int, count: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = (a + b) & _MASK, (c + d) & _MASK
        b, d = _rotate(b, 51) ^ a, _rotate(d, 48) ^ c
        a, c = (_rotate(a, 32) + d) & _MASK, (c + b) & _MASK
        b, d, c = _rotate(b, 47) ^ c, _rotate(d, 43) ^ a, _rotate(c, 32)
    return a, b, c, d


def sip_hash(data: bytes, key: tuple[int, ...]) -> int:
    """SipHash-2-4."""
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (constant ^ key[at % 2] & _MASK for at, constant in enumerate(constants))
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _sip_rounds(a, b, c, d ^ word, 2)
        a ^= word
    a, b, c, d = _sip_rounds(a, b, c ^ 0xFF, d, 4)
    return a ^ b ^ c ^ d
