"""One target for each parser.

A target is a function that prepares its seeds and returns `attempt(rng, folder)`. That makes one input,
gives it to the parser, and returns whether it was accepted. Any exception is a finding.
"""

import pkgutil
from functools import cache, partial
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from random import Random

import ckptscope
from scripts.fuzz.memory import open_in_memory
from scripts.fuzz.oracle import exercise

KEPT = "fuzz-input"
_SHARE_ON_DISK = 0.05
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


def try_on_disk(rng, folder, files):
    """Writes the files, and opens the first as a user would."""
    put(folder, files)
    return exercise(partial(ckptscope.open, folder / next(iter(files))), rng)


def try_files(rng, folder, files):
    """Mostly in memory, unless the folder is there to keep the input."""
    if rng.random() < _SHARE_ON_DISK:
        return try_on_disk(rng, folder, files)
    if folder.name == KEPT:
        put(folder, files)
    return exercise(partial(open_in_memory, files), rng)
