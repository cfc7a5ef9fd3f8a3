"""Mutations of bytes, of text and of JSON, that favour the values at which parsers go wrong."""

import re
from functools import lru_cache

NUMBERS = (
    *range(-2, 36),
    *(2**power + step for power in (7, 8, 16, 20, 24, 28, 31, 32, 40, 48, 62, 63, 64) for step in (-1, 0, 1)),
    -(2**31),
    -(2**63),
)
WORDS = (
    *(
        "",
        " ",
        ":",
        "/",
        "^",
        ".",
        "..",
        "../x",
        "/x",
        "\\",
        "\0",
        "\n",
        "\x1b[2J",
        "[b]",
        "é",
        "²",
        "\ud800",
    ),
    *(":0", ":1", ":-1", ":x", ":²", ":99999999999", "-1", "1e999", "nan", "0x", "9" * 5000, "x" * 300),
    *"\"'()[]{}<>,;#=",
)
_TOKEN = re.compile(r"\"[^\"\n]*\"|\w+|\s+|.", re.S)
_ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def rounds(rng):
    """Mostly one change, since a parser stops at the first fault that it sees."""
    return range(rng.choice((1, 1, 1, 2, 2, 3, 5)))


def word_bytes(rng):
    return rng.choice(WORDS).encode(errors="surrogatepass")


def mutate_bytes(rng, data, within=None):
    """One change, in the first `within` bytes."""
    at = rng.randrange(min(within or len(data), len(data)) or 1)
    count = rng.choice((1, 1, 2, 4, 4, 8, 8, 64))
    match rng.randrange(10):
        case 0 | 1 if data:
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        case 2:
            return data[:at] + rng.choice((b"", bytes(len(data) - at), data[at + count :]))
        case 3:
            return data[:at] + rng.choice((rng.randbytes(count), word_bytes(rng))) + data[at:]
        case 4:
            start = rng.randrange(len(data) or 1)
            patch = data[start : start + count]
        case _:
            count = min(count, 8)
            at -= at % count if rng.random() < 0.7 else 0
            near = int.from_bytes(data[at : at + count], "little") + rng.choice((-8, -4, -1, 1, 4, 8))
            patch = (rng.choice((near, rng.choice(NUMBERS))) % 256**count).to_bytes(count, "little")
    return data[:at] + patch + data[at + len(patch) :]


def damage(rng, data, within=None):
    for _ in rounds(rng):
        data = mutate_bytes(rng, data, within)
    return data


def mutate_list(rng, items, fresh):
    """Drops, repeats, swaps, replaces or adds an item, in place. `fresh()` makes one."""
    at, other = rng.randrange(len(items) or 1), rng.randrange(len(items) or 1)
    match rng.randrange(7) if items else None:
        case 0:
            del items[at : at + rng.choice((1, 1, 2, 8))]
        case 1:
            items[at:at] = items[at : at + rng.choice((1, 1, 3))] * rng.choice((1, 1, 1, 1, 2, 2, 3, 40))
        case 2:
            items[at], items[other] = items[other], items[at]
        case 3 | 4 | 5:
            items[at] = fresh()
        case _:
            items.insert(at, fresh())


@lru_cache(maxsize=1024)
def _tokens(text):
    return _TOKEN.findall(text)


def mutate_text(rng, text, words=()):
    own = _tokens(text)

    def fresh():
        word = rng.choice(rng.choice((own, own, NUMBERS, WORDS, words or WORDS)))
        return f'"{word}"' if rng.random() < 0.15 else str(word)

    tokens = list(own)
    for _ in rounds(rng):
        values = (
            [at for at in rng.choices(range(len(tokens)), k=6) if _is_value(tokens[at])] if tokens else []
        )
        if (
            values and rng.random() < 0.4
        ):  # Keeps the syntax, so that the change reaches what reads the value.
            is_quoted = tokens[values[0]].startswith('"')
            tokens[values[0]] = f'"{fresh()}"' if is_quoted else str(rng.choice(NUMBERS))
        else:
            mutate_list(rng, tokens, fresh)
    return "".join(tokens)


def _is_value(token):
    return token.startswith('"') or token.isdigit()


def saved_text(rng, text):
    """As an editor might save it."""
    data = text.encode(rng.choice(_ENCODINGS) if rng.random() < 0.1 else "utf-8", "surrogatepass")
    return mutate_bytes(rng, data) if rng.random() < 0.1 else data


def mutate_json(rng, value, words=()):
    """A copy with one change."""
    if value and isinstance(value, dict | list) and rng.random() < 0.9:
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        at = rng.randrange(len(items))
        if rng.random() < 0.8:
            items[at] = (items[at][0], mutate_json(rng, items[at][1], words))
        else:
            mutate_list(rng, items, lambda: (rng.choice(WORDS + words), rng.choice(items)[1]))
        return dict(items) if isinstance(value, dict) else [item for _, item in items]
    if isinstance(value, int) and rng.random() < 0.8:
        return rng.choice((value + 1, value - 1, value * 2, rng.choice(NUMBERS), rng.choice(NUMBERS)))
    if isinstance(value, str) and rng.random() < 0.8:
        return rng.choice(("", "", value)) + rng.choice(rng.choice((WORDS, words or WORDS)))
    return rng.choice((None, True, 1.5, float("inf"), -1, 10**30, "x", [], {}, [value], {"x": value}))
