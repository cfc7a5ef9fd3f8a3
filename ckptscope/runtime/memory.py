"""How much memory this process can still take."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RESERVED_PER_CORE = 16 << 20
"""Threads' stacks count against the limit, though little of them is ever used."""
_outer_limits: list[tuple[int, int]] = []
"""The process's own limit, once for each bound run. The browser's runs overlap, and end in any order."""
_lock = threading.Lock()


def free_nbytes() -> int:
    """The least that the machine, a container and the process's own limits leave. Swap is not counted."""
    return max(min(_bounds(), default=sys.maxsize), 0)


@contextmanager
def within_free_memory(device: str = "cpu") -> Iterator[None]:
    """On Linux, make an allocation beyond the free memory fail at once, and not when it has been filled.

    It binds the whole process, so it is for commands and not for the library. A GPU's driver maps more
    memory than it uses, so only the CPU's runs are bound.
    """
    if device != "cpu" or sys.platform != "linux" or not Path("/proc/self/status").exists():
        yield
        return
    import resource

    with _lock:
        soft, hard = _outer_limits[0] if _outer_limits else resource.getrlimit(resource.RLIMIT_DATA)
        unused = _RESERVED_PER_CORE * (os.cpu_count() or 1)
        limit = (_figures("/proc/self/status").get("VmData", 1 << 32) << 10) + free_nbytes() + unused
        resource.setrlimit(
            resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard)
        )
        _outer_limits.append((soft, hard))
    try:
        yield
    finally:
        with _lock:
            _outer_limits.pop()
            if not _outer_limits:
                resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _bounds() -> Iterator[int]:
    with suppress(AttributeError, ValueError, OSError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, LookupError):
        yield _figures("/proc/meminfo")["MemAvailable"] << 10
    with suppress(OSError, LookupError, ValueError):  # Without a limit, it says "max".
        yield (
            int(Path("/sys/fs/cgroup/memory.max").read_bytes())
            - _figures("/sys/fs/cgroup/memory.stat")["anon"]
        )
    with suppress(ImportError, OSError, LookupError):
        import resource

        used = _figures("/proc/self/status")
        for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - (used[name] << 10)


def _figures(path: str) -> dict[str, int]:
    found = re.findall(rb"(?m)^(\w+):?\s+([0-9]+)", Path(path).read_bytes())
    return {name.decode(): int(number) for name, number in found}
