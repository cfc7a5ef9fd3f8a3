"""A checkpoint's neighbours in its training run."""

import os
import re

from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.errors import NotFoundError
from ckptscope.readers.locating.training_run import TrainingRun


def neighbour(path: str, steps: int) -> str:
    """What to open the checkpoint by that is so many saves later or earlier, or as far as the run goes."""
    try:
        paths = _saves(path)
    except NotFoundError:  # A run that is still going deletes its oldest saves, even one that is open.
        left = (each for each in _saves(os.path.dirname(path) or os.curdir) if _series(each) == _series(path))
        paths = sorted([path, *left], key=lambda each: natural_key(os.path.basename(each)))
    if path not in paths or len(paths) == 1:
        raise NotFoundError("There is no other checkpoint beside this model.")
    found = paths[max(min(paths.index(path) + steps, len(paths) - 1), 0)]
    if found == path and steps:
        raise NotFoundError(f"This is the run's {'last' if steps > 0 else 'first'} checkpoint.")
    return found


def _saves(path: str) -> list[str]:
    return [each.path for each in TrainingRun(path).checkpoints() if each.files]


def _series(path: str) -> str:
    return re.sub(r"[0-9]+", "", os.path.basename(path))
