"""Numbers, sizes and shapes as text."""

import math
from collections.abc import Sequence

DIGITS = 6


def format_number(value: float | None, digits: int = DIGITS) -> str:
    """An integer in full; a float to `digits` significant digits, so that 2e-06 is never 0.0000."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(int(value))
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return f"{value:.{digits}g}"


def digits_to_resolve(magnitude: float, step: float, *, least: int = DIGITS) -> int:
    """The significant digits that tell apart numbers of this magnitude that are `step` apart."""
    if not (0 < step < math.inf and 0 < abs(magnitude) < math.inf):
        return least
    return min(max(math.floor(math.log10(abs(magnitude))) - math.floor(math.log10(step)) + 2, least), 17)


def format_count(count: int) -> str:
    """A count in a few characters: `950`, `12.3K`, `58.3M`."""
    return _scaled(count, 1000, ("", "K", "M", "B", "T"))


def format_bytes(nbytes: int) -> str:
    """`512 B`, `4.00 KiB`, `144 MiB`."""
    return _scaled(nbytes, 1024, (" B", " KiB", " MiB", " GiB", " TiB", " PiB"))


def _scaled(amount: float, base: int, units: Sequence[str]) -> str:
    if amount < base:
        return f"{amount}{units[0]}"
    power = 0
    while amount >= base - 0.5 and power < len(units) - 1:
        amount /= base
        power += 1
    decimals = 2 if amount < 9.995 else 1 if amount < 99.95 else 0
    return f"{amount:.{decimals}f}{units[power]}"


def format_share(part: float, whole: float) -> str:
    """A percentage that is 0% or 100% only when that is exact."""
    if not part or not whole or part == whole:
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%"


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    """`[3, 4]`, `[]` for a scalar, `[?, batch]` for sizes that vary, and `?` for an unknown rank."""
    if shape is None:
        return "?"
    return f"[{', '.join(['?' if dim is None else str(dim) for dim in shape])}]"
