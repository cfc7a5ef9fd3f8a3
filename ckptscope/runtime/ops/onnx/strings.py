"""Strings, and counting the n-grams of tokens."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, Literal

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.patterns import compile_pattern
from ckptscope.runtime.registry import onnx_op


def texts(x: HostArray) -> list[str]:
    if x.dtype != object:
        raise OpError("its input must be strings")
    return [item.decode(errors="surrogateescape") for item in x.flat]


def strings(items: Iterable[str]) -> HostArray:
    return np.array(list(map(_stored, items)), object)


def _padded(rows: Sequence[Sequence[str]], shape: tuple[int, ...], filler: str = "") -> HostArray:
    """One row of tokens for each element of `shape`, along a new last axis."""
    width = max(map(len, rows), default=0)
    return strings(t for row in rows for t in (*row, *[filler] * (width - len(row)))).reshape(*shape, width)


def _matches(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the longest matches that are not empty start and stop, in the bytes of `text`."""
    found = compile_pattern(_stored(pattern), longest=True).finditer(_stored(text))
    return (match.span() for match in found if match.start() < match.end())


def _stored(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _pieces(text: str, spans: Iterable[tuple[int, int]]) -> list[str]:
    data = _stored(text)
    return [data[start:stop].decode(errors="surrogateescape") for start, stop in spans]


def _split(pattern: str, text: str) -> list[str]:
    if not pattern:
        return list(text)
    edges = [0, *chain.from_iterable(_matches(pattern, text)), len(_stored(text))]
    return _pieces(text, zip(edges[::2], edges[1::2], strict=True))


@onnx_op("StringConcat", since=20, cpu_only=True)
def string_concat(ctx: OpContext, a: HostArray, b: HostArray) -> HostArray:
    return a + b


@onnx_op("RegexFullMatch", since=20, cpu_only=True)
def regex_full_match(ctx: OpContext, x: HostArray, *, pattern: str) -> HostArray:
    matches = map(compile_pattern(_stored(pattern)).fullmatch, map(_stored, texts(x)))
    return np.array([match is not None for match in matches], bool).reshape(x.shape)


@onnx_op("StringSplit", since=20, cpu_only=True)
def string_split(
    ctx: OpContext, x: HostArray, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[HostArray, HostArray]:
    rows = [
        (text if delimiter else text.strip()).split(delimiter or None, maxsplit) if text else []
        for text in texts(x)
    ]
    return _padded(rows, x.shape), np.array([len(row) for row in rows], np.int64).reshape(x.shape)


@onnx_op("StringNormalizer", since=10, cpu_only=True)
def string_normalizer(
    ctx: OpContext,
    x: HostArray,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: Sequence[str] = (),
) -> HostArray:
    if x.shape[:-1] not in ((), (1,)) or not x.ndim:
        raise OpError("its input must be a vector or a single row")
    if locale.startswith(("tr", "az", "lt")):  # The languages with case rules of their own.
        raise OpError(f"the locale {locale!r} is not supported")
    folding = "NONE" if is_case_sensitive else "LOWER"
    dropped = {_change_case(word, folding) for word in stopwords}
    kept = [_change_case(t, case_change_action) for t in texts(x) if _change_case(t, folding) not in dropped]
    return strings(kept or [""]).reshape(*x.shape[:-1], -1)


def _change_case(text: str, action: str) -> str:
    """Letter by letter, as C does it: `ß` has no capital, and a final sigma is like any other."""
    if action == "NONE":
        return text
    if action == "LOWER":
        return "".join(letter.lower()[0] for letter in text)
    return "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in text)


@onnx_op("Tokenizer", domain="com.microsoft", cpu_only=True)
def tokenizer(
    ctx: OpContext,
    x: HostArray,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> HostArray:
    """scikit-learn's text vectorizers are exported with this."""
    if bool(separators) == bool(tokenexp):
        raise OpError("it needs either separators or tokenexp")
    rows = []
    for text in texts(x):
        found = _pieces(text, _matches(tokenexp, text)) if tokenexp else [text]
        for separator in separators:
            found = [part for piece in found for part in _split(separator, piece)]
        found = [piece for piece in found if len(piece) >= max(mincharnum, 1)]
        rows.append(["\x02", *found, "\x03"] if mark else found)
    return _padded(rows, x.shape, pad_value)


@onnx_op("TfIdfVectorizer", since=9, cpu_only=True)
def tf_idf_vectorizer(
    ctx: OpContext,
    x: HostArray,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> HostArray:
    if x.ndim > 2 or min(ngram_indexes) < 0 or min_gram_length < 1:
        raise OpError("it takes at most a matrix, and needs positive lengths and indexes")
    if not ctx.cache:
        grams = _pooled_grams(pool_strings or pool_int64s, ngram_counts)
        ctx.cache.update(zip(grams, ngram_indexes, strict=True))
    tokens = np.array(texts(x), object).reshape(x.shape) if pool_strings else x
    rows = np.atleast_2d(tokens).tolist()
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    sizes = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    for row, totals in zip(rows, counts, strict=True):
        found = map(ctx.cache.get, _grams(row, sizes, max_skip_count))
        np.add.at(totals, [column for column in found if column is not None], 1)
    if mode == "IDF":
        counts = np.minimum(counts, 1)
    if mode != "TF" and weights:
        counts[:, ngram_indexes] *= np.array(weights, np.float32)
    return counts if x.ndim == 2 else counts[0]


def _pooled_grams(pool: Sequence[Any], starts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """The pool has all 1-grams, then all 2-grams, and so on."""
    for size, (start, stop) in enumerate(pairwise((*starts, len(pool))), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % size:
            raise OpError("ngram_counts does not fit the pool")
        yield from (tuple(pool[at : at + size]) for at in range(start, stop, size))


def _grams(row: list[Any], sizes: range, most_skipped: int) -> Iterator[tuple[Any, ...]]:
    for size in sizes:
        for step in range(1, 2 if size == 1 else min(most_skipped, len(row)) + 2):
            yield from zip(*(row[at * step :] for at in range(size)), strict=False)
