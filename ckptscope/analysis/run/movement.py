"""How training steps moved the variables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ckptscope.analysis.stats.describe import stats
from ckptscope.model import Role, Variable
from ckptscope.runtime.arrays import HostArray

_SHOWN_WHOLE = 4


@dataclass(frozen=True)
class Movement:
    name: str
    role: Role
    shape: tuple[int, ...]
    l2_before: float | None
    """None for a variable that had no value."""
    l2_after: float | None
    max_change: float | None
    non_finite: int
    before: HostArray | None
    """Only for a variable of a few values; so is `after`."""
    after: HostArray | None


def movement_of(variable: Variable, before: HostArray | None, after: HostArray) -> Movement | None:
    """None if the variable is as it was."""
    is_comparable = before is not None and before.shape == after.shape and after.dtype.kind != "O"
    if before is not None and np.array_equal(before, after, equal_nan=after.dtype.kind != "O"):
        return None
    now = stats(after, distribution=False)
    change = None
    if before is not None and is_comparable:
        with np.errstate(all="ignore"):
            wide = np.complex128 if after.dtype.kind == "c" else np.float64
            change = float(np.abs(np.subtract(after.astype(wide), before.astype(wide))).max())
    is_small = after.size <= _SHOWN_WHOLE
    return Movement(
        name=variable.node,
        role=variable.role,
        shape=after.shape,
        l2_before=None if before is None else stats(before, distribution=False).l2,
        l2_after=now.l2,
        max_change=change,
        non_finite=now.nan + now.inf,
        before=before if is_small else None,
        after=after if is_small else None,
    )
