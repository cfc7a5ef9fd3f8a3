"""What a variable's name says: its layer, its part in that layer, and how like another name it is."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

SAME_WORDS = 2.0
RESCOPED = 1.5
"""The similarity of two names of which one is the other with scopes in front."""
_WORD = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+)(?:[123][dD](?![a-z]))?|[0-9]{1,18}")
_KIND_OF_NORM = re.compile(r"(batch|layer|group|instance)_?(?=norm)", re.IGNORECASE)
_PARTS = {
    "kernel": "weight weights w kernel kernels filter filters embedding embeddings matrix",
    "bias": "bias biases b",
    "gamma": "gamma scale g",
    "beta": "beta offset shift center",
    "mean": "mean",
    "variance": "variance var",
}
_PART_OF = {word: part for part, words in _PARTS.items() for word in words.split()}
_QUALIFIERS = frozenset({"moving", "running", "pop", "population"})
_BROAD_PART = {"gamma": "kernel", "beta": "bias"}
"""PyTorch calls a normalization's scale and shift its weight and bias."""
_SYNONYMS = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), "conv"),
    **dict.fromkeys(("fc", "linear", "connected", "affine"), "dense"),
    **dict.fromkeys(("bn", "ln", "normalization"), "norm"),
}
_MAX_WORDS_COMPARED = 250_000


class Name(NamedTuple):
    layer: str
    part: str
    """One of `_PARTS`, or "" where the name does not say; the layer is then the whole name."""

    @property
    def broad_part(self) -> str:
        return _BROAD_PART.get(self.part, self.part)


def parse_name(name: str) -> Name:
    """`fc1/weights`, `fc1.weight`, `fc1_w` and `W_fc1` are all the kernel of a layer."""
    cut = name.rfind("/" if "/" in name else ".") + 1
    words = _WORD.findall(name[cut:])
    for at in (-1, 0, -2) if len(words) > 1 else range(len(words)):
        if part := _PART_OF.get(words[at].lower()):
            del words[at]
            return Name(name[:cut] + "_".join(w for w in words if w.lower() not in _QUALIFIERS), part)
    return Name(name, "")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Without the numbers, so that they are the same for `dense`, `dense_1` and `dense_2`."""
    words = (word.lower() for word in _WORD.findall(_KIND_OF_NORM.sub("", name)) if not word.isdigit())
    return tuple(_SYNONYMS.get(word, word) for word in words)


def numbers_of(name: str) -> tuple[int, ...]:
    """One or more for each scope, where a scope with none has 0: TensorFlow's first `dense` is `dense_0`."""
    scopes = (
        [int(w) for w in _WORD.findall(scope) if w.isdecimal()] for scope in re.split(r"[/.]", name) if scope
    )
    return tuple(number for numbers in scopes for number in numbers or [0])


class Vocabulary:
    """Compares names by the words that both sides use. One that only one side uses is what was renamed."""

    def __init__(self, stored: Iterable[str], wanted: Iterable[str]) -> None:
        ours, theirs = ({word for name in side for word in words_of(name)} for side in (stored, wanted))
        self._shared = {word: word for word in ours & theirs}
        ours, theirs = ours - theirs, theirs - ours
        if len(ours) * len(theirs) <= _MAX_WORDS_COMPARED:
            pairs = [(a, b) for a in sorted(ours) for b in sorted(theirs) if _abbreviates(a, b)]
            uses = [word for pair in pairs for word in pair]
            for a, b in pairs:
                if uses.count(a) == uses.count(b) == 1:
                    self._shared |= {a: a, b: a}

    def similarity(self, stored: tuple[str, ...], wanted: tuple[str, ...]) -> float:
        """From 0 to 1 by the words that they share, or else `RESCOPED` or `SAME_WORDS`."""
        if stored == wanted:
            return SAME_WORDS
        a, b = self._known(stored), self._known(wanted)
        if a == b and (count := min(len(stored), len(wanted))) and stored[-count:] == wanted[-count:]:
            return RESCOPED
        return len(a & b) / len(a | b) if a or b else 0

    def conflict(self, stored: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
        """Whether each has a word that the other side uses elsewhere, as `encoder/fc` and `decoder/fc` do."""
        a, b = self._known(stored), self._known(wanted)
        return bool(a - b and b - a)

    def _known(self, words: tuple[str, ...]) -> set[str]:
        return {self._shared[word] for word in words if word in self._shared}


def _abbreviates(a: str, b: str) -> bool:
    """As `q` does `query`, and `attn` `attention`."""
    short, long = sorted((a, b), key=len)
    letters = iter(long)
    return short[0] == long[0] and all(letter in letters for letter in short)
