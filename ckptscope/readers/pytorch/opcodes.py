"""Taking a pickle's opcodes many at a time, since one at a time takes a microsecond each."""

from __future__ import annotations

import io
import pickletools
import re
import struct
from functools import cache
from typing import Any

from ckptscope.limits import MAX_PICKLE_STEPS, check_limit
from ckptscope.sources import Source
from ckptscope.sources.stream import SourceStream

OPCODES = {each.code.encode("latin-1"): each for each in pickletools.opcodes}
LENGTH_NBYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_NUMBER_FORMS = {ord("G"): ">xd", ord("J"): "<xi", ord("K"): "<xB", ord("M"): "<xH"}
_NUMBERS = re.compile(rb"(?:G.{8})++|(?:J.{4})++|(?:K.)++|(?:M..)++", re.DOTALL)
_LIST_BATCH = 1000
"""What picklers put after one mark."""
_COUNTED_AT_ONCE = 64
_BEFORE_COUNTING = 1 << 18


def numbers_ahead(stream: io.BufferedReader[Any]) -> list[Any]:
    """Take the numbers that follow a mark: a log of losses has millions."""
    numbers: list[Any] = []
    while len(numbers) < _LIST_BATCH and (run := _NUMBERS.match(stream.peek(1))):
        form = _NUMBER_FORMS[run[0][0]]
        numbers += [number for (number,) in struct.iter_unpack(form, stream.read(run.end()))]
    return numbers


class StepLimit:
    """Once a pickle proves long, counts the rest ahead, to refuse too long a one before it is built."""

    def __init__(self, source: Source, stream: io.BufferedReader[Any]) -> None:
        self._source, self._stream = source, stream
        self._steps, self._next_check = 0, _BEFORE_COUNTING

    def count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > self._next_check:
            self._next_check = MAX_PICKLE_STEPS
            total = self._steps + _steps_ahead(
                self._source, self._stream.tell(), MAX_PICKLE_STEPS - self._steps
            )
            check_limit("the count of its pickle's opcodes", total, MAX_PICKLE_STEPS, where=self._source.path)


def _steps_ahead(source: Source, at: int, most: int) -> int:
    """0 where there cannot be more than `most`. The count ends soon after that, or at damage."""
    if source.size - at <= most:
        return 0
    stream, steps = io.BufferedReader(SourceStream(source, at), 1 << 20), 0
    while steps <= most and (window := stream.peek(1)):
        end = 0
        while steps <= most and (run := _short_opcodes().match(window, end)):
            end, steps = run.end(), steps + _COUNTED_AT_ONCE
        stream.read(end)
        for _ in range(_COUNTED_AT_ONCE * 16):
            if not _skip(stream, source.size):
                return steps
            steps += 1
    return steps


def _skip(stream: io.BufferedReader[Any], size: int) -> bool:
    opcode = OPCODES.get(stream.read(1))
    if opcode is None or opcode.name == "STOP":
        return False
    nbytes = opcode.arg.n if opcode.arg else 0
    if nbytes == pickletools.UP_TO_NEWLINE:
        return all(stream.readline(1 << 20).endswith(b"\n") for _ in range(_line_count(opcode)))
    if nbytes < 0:
        nbytes = int.from_bytes(stream.read(LENGTH_NBYTES[nbytes]), "little")
    return stream.seek(min(stream.tell() + nbytes, size)) < size


def _line_count(opcode: pickletools.OpcodeInfo) -> int:
    return 2 if opcode.name in ("GLOBAL", "INST") else 1


@cache
def _short_opcodes() -> re.Pattern[bytes]:
    codes: dict[bytes, bytes] = {}
    for code, opcode in OPCODES.items():
        nbytes = opcode.arg.n if opcode.arg else 0
        if nbytes >= 0:
            argument = b".{%d}" % nbytes if nbytes else b""
        elif nbytes == pickletools.UP_TO_NEWLINE:
            argument = rb"[^\n]*+\n" * _line_count(opcode)
        else:
            lengths = (
                re.escape(n.to_bytes(LENGTH_NBYTES[nbytes], "little")) + b".{%d}" % n for n in range(256)
            )
            argument = b"(?:%s)" % b"|".join(lengths)
        if opcode.name != "STOP":
            codes[argument] = codes.get(argument, b"") + re.escape(code)
    choices = b"|".join(b"[%s]%s" % (codes[argument], argument) for argument in sorted(codes, key=len))
    return re.compile(b"(?>%s){%d}+" % (choices, _COUNTED_AT_ONCE), re.DOTALL)
