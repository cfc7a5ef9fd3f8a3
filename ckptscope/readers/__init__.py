"""Files to the common model: locating what a user named, detecting its format, and reading it."""

from ckptscope.readers.locating.locate import AmbiguousModelError, find_models, run_checkpoints
from ckptscope.readers.opening import open_model
from ckptscope.readers.tensorflow.files import Checkpoint

__all__ = ["AmbiguousModelError", "Checkpoint", "find_models", "open_model", "run_checkpoints"]
