"""Sources that are costly to start, and that a worker is sent again with each of its tasks."""

import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ckptscope.sources.base import Source

_MAX_SHARED = 16


def shared_when_unpickled(make: Callable[..., Source], *arguments: Any) -> tuple[Any, ...]:
    """For `__reduce__`: equal pickles give one and the same source, with all that it has learnt."""
    return _shared, (pickle.dumps((make, arguments)),)


@lru_cache(_MAX_SHARED)
def _shared(pickled: bytes) -> Source:
    make, arguments = pickle.loads(pickled)
    source: Source = make(*arguments)
    return source
