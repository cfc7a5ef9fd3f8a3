"""One target for each parser.

A target is a function that prepares its seeds and returns `attempt(rng, folder)`. That makes one input,
gives it to the parser, and returns whether it was accepted. Any exception is a finding.
"""

import pkgutil
from functools import cache
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from random import Random

from scripts.fuzz.oracle import exercise

_TARGETS = {}


def target(prepare):
    _TARGETS[prepare.__name__.replace("_", "-")] = cache(prepare)
    return prepare


def all_targets():
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _TARGETS


def try_input(attempt, number, folder):
    """An input is fixed by its number, as long as the target and its fixtures stay the same."""
    return attempt(Random(number), Path(folder))


def chooser(seeds, cost=len):
    """Picks seeds so that each gets about the same share of the time."""
    weights = list(accumulate(1 / max(cost(seed), 100) for seed in seeds))
    return lambda rng: rng.choices(seeds, cum_weights=weights)[0]


def put(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)


def try_files(rng, folder, files):
    """Writes the files, and opens the first."""
    put(folder, files)
    return exercise(folder / next(iter(files)), rng)
