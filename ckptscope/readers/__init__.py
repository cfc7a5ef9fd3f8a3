"""Files to the common model: locating what a user named, detecting its format, and reading it."""

from ckptscope.readers.locating.locate import AmbiguousModelError
from ckptscope.readers.opening import open_model
