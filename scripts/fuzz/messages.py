"""Mutation of protobuf messages, field by field and with no schema, that keeps their lengths right."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import accumulate

from ckptscope.readers.common.wire import (
    LENGTH,
    VARINT,
    WireError,
    encode_varint,
    fields,
    length_header,
    read_varint,
)
from scripts.fuzz.mutation import NUMBERS, mutate_bytes, mutate_list, rounds, word_bytes

_NAME = re.compile(rb"[\w^][ -~]*")
_PATH_DEPTH = 3
"""Fields whose last few numbers agree are taken to be of one kind."""


@lru_cache(maxsize=50_000)
def split(data):
    """Each field as (number, wire type, content, all its bytes); none if `data` is no message."""
    if _NAME.fullmatch(data):
        return ()
    try:
        return tuple(
            (f.number, f.wire_type, data[f.offset : f.end], data[f.start : f.end]) for f in fields(data)
        )
    except WireError:
        return ()


def nested(number, content):
    return length_header(number, len(content)) + content


def number_bytes(rng, near=0):
    return encode_varint(rng.choice((near + 1, near - 1, *rng.choices(NUMBERS, k=4))) % 2**64)


@lru_cache(maxsize=50_000)
def _weights(data):
    """A field with more fields inside has more to break; the size of a payload adds nothing."""
    return list(
        accumulate(
            1 + (_weights(content)[-1] ** 0.8 if split(content) else 0) for *_, content, _ in split(data)
        )
    )


@lru_cache(maxsize=50_000)
def _names(data):
    if _NAME.fullmatch(data):
        return (data,)
    return tuple(
        dict.fromkeys(
            name for _, kind, content, _ in split(data) if kind == LENGTH for name in _names(content)
        )
    )


class Mutator:
    """Changes messages like `examples`, partly by grafting on fields from the same place in those."""

    def __init__(self, examples):
        found = defaultdict(dict)
        pending = [((), example) for example in examples]
        while pending:
            path, data = pending.pop()
            for number, kind, content, whole in split(data):
                if whole not in found[path] and len(whole) < 2000:
                    found[path][whole] = number
                elif len(whole) < 2000:
                    continue
                if kind == LENGTH:
                    pending.append(((*path, number)[-_PATH_DEPTH:], content))
        self._grafts = {path: self._by_number(each) for path, each in found.items()}

    @staticmethod
    def _by_number(found):
        groups = defaultdict(list)
        for whole, number in found.items():
            groups[number].append(whole)
        return list(groups.values())

    def mutate(self, rng, data):
        names = _names(data) or (b"x",)
        for _ in rounds(rng):
            data = self._message(rng, data, (), names)
        return mutate_bytes(rng, data) if rng.random() < 0.06 else data

    def _message(self, rng, data, path, names):
        parts = split(data)
        wholes = [whole for *_, whole in parts]
        if parts and rng.random() < 0.88:
            (at,) = rng.choices(range(len(parts)), cum_weights=_weights(data))
            wholes[at] = self._field(rng, parts[at], path, names)
        else:
            mutate_list(rng, wholes, lambda: self._fresh(rng, path, names))
        return b"".join(wholes)

    def _fresh(self, rng, path, names):
        if self._grafts.get(path) and rng.random() < 0.7:
            return rng.choice(rng.choice(self._grafts[path]))
        number = rng.randrange(1, rng.choice((5, 12, 26)))
        if rng.random() < 0.5:
            return encode_varint(number << 3 | VARINT) + number_bytes(rng)
        return nested(number, rng.choice((b"", rng.choice(names), number_bytes(rng), bytes(1024))))

    def _field(self, rng, field, path, names):
        number, kind, content, whole = field
        if kind == VARINT:
            return whole[: -len(content)] + number_bytes(rng, read_varint(content, 0)[0])
        if kind != LENGTH:
            return whole[: -len(content)] + rng.choice((rng.randbytes(len(content)), b"\xff" * len(content)))
        if split(content) or not content:
            return nested(number, self._message(rng, content, (*path, number)[-_PATH_DEPTH:], names))
        if _NAME.fullmatch(content):
            stem = rng.choice((content, content.partition(b":")[0], b""))
            options = (rng.choice(names), rng.choice(names), b"^" + rng.choice(names), stem + word_bytes(rng))
            if rng.random() < 0.8:
                return nested(number, rng.choice(options))
            return self._fresh(rng, path, names)
        return nested(
            number, number_bytes(rng) + content[1:] if rng.random() < 0.2 else mutate_bytes(rng, content)
        )
