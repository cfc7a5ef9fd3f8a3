"""How long work tells of its progress."""

from collections.abc import Callable
from typing import TypeAlias

OnProgress: TypeAlias = Callable[[int, int], None]
"""Called with the work that is done and its total, in any one unit."""
