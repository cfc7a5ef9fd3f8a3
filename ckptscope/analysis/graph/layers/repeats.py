"""Runs of layers that come several times in a row, wired alike."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

_MAX_LENGTH = 256


class Repeat(NamedTuple):
    start: int
    length: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.length * self.times


def find_repeats(
    keys: Sequence[Hashable], sources: Sequence[Sequence[int]], names: Sequence[str]
) -> Iterator[Repeat]:
    """A layer repeats another if it has its key, and reads the same layers or those as far before it.

    What the first block reads from outside, the second may read from the first.
    """

    def is_like(at: int, start: int, length: int) -> bool:
        ours, theirs = sources[at], sources[at + length]
        if keys[at] != keys[at + length] or len(ours) != len(theirs):
            return False
        is_chained = any(start <= each < start + length for each in theirs)
        return all(
            each in theirs or each + length in theirs or (each < start and is_chained) for each in ours
        )

    def longest(start: int, lengths: Iterable[int]) -> Repeat:
        best = Repeat(start, 1, 1)
        for length in lengths:
            end = start
            while end + length < len(keys) and is_like(end, start, length):
                end += 1
            found = Repeat(start, length, (end - start) // length + 1)
            # A block leads into the next by its last layer. Rows side by side, as queries are, do not.
            second = range(start + length, start + 2 * length) if found.times > 1 else ()
            read = {each for at in second for each in sources[at] if start <= each < start + length}
            if read == {start + length - 1} and found.stop - length > best.stop - best.length:
                best = found
        return best

    def shared_letters(repeat: Repeat) -> int:
        own = [name for name in names[repeat.start : repeat.start + repeat.length] if "/" in name]
        return len(list(takewhile(lambda letters: len({*letters}) == 1, zip(*own, strict=False))))

    at = 0
    while at < len(keys):
        found = longest(at, range(1, min(_MAX_LENGTH, (len(keys) - at) // 2) + 1))
        if found.length * (found.times - 1) > 1:
            # It may begin at any of several layers. The author's block is the one that has one scope.
            shifted = (longest(start, [found.length]) for start in range(at, at + found.length))
            yield (found := max((each for each in shifted if each.times == found.times), key=shared_letters))
            at = found.stop
        else:
            at += 1
