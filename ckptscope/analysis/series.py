"""A checkpoint's neighbours in its training run."""

from ckptscope.errors import NotFoundError
from ckptscope.readers import run_checkpoints
from ckptscope.readers.training_run import TrainingRun


def neighbour(path: str, steps: int) -> str:
    """What to open the checkpoint by that is so many saves later or earlier, or as far as the run goes."""
    paths = [each.path for each in run_checkpoints(path) if each.is_listable]
    paths = paths or [each.path for each in TrainingRun(path).checkpoints()]
    if path not in paths or len(paths) == 1:
        raise NotFoundError("There is no other checkpoint beside this model.")
    found = paths[max(min(paths.index(path) + steps, len(paths) - 1), 0)]
    if found == path and steps:
        raise NotFoundError(f"This is the run's {'last' if steps > 0 else 'first'} checkpoint.")
    return found
