"""A checkpoint's neighbours in its training run."""

import os
import re
import sys
from collections.abc import Callable

from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.errors import NotFoundError
from ckptscope.model import Model
from ckptscope.readers.locating.locate import locate
from ckptscope.readers.locating.training_run import TrainingRun, fingerprint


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


def has_history(path: str) -> bool:
    """Whether there is another checkpoint beside it, or a logged scalar."""
    run = TrainingRun(path)
    return len(run.checkpoints()) > 1 or bool(run.logs.scalars())


class Follower:
    """Looks at a live run again and again."""

    def __init__(self) -> None:
        self._seen: tuple[object, object] | None = None

    def look(self, model: Model, opener: Callable[[str], Model]) -> Model | bool:
        """The newest checkpoint, if it is new and whole; else whether the logs have grown."""
        try:
            path = neighbour(model.path, sys.maxsize)
        except NotFoundError:
            path = model.path
        logged = {tag: len(series) for tag, series in TrainingRun(path).logs.scalars().items()}
        saved = path, fingerprint(locate(path))
        was_saved, was_logged = self._seen or (saved, logged)
        if path != model.path or saved != was_saved:
            newest = opener(path)
            if all(problem.is_warning for problem in newest.problems):
                self._seen = saved, logged
                return newest
            newest.close()
        self._seen = was_saved, logged
        return logged != was_logged
