"""Small charts made of block characters."""

import math
from collections.abc import Sequence

_EIGHTHS_WIDE = " ▏▎▍▌▋▊▉█"
_EIGHTHS_HIGH = " ▁▂▃▄▅▆▇█"

ASCII_STAND_INS = dict(zip("▏▎▍▌▋▊▉█▁▂▃▄▅▆▇─│├└┤┬┴┼·≈•", "|||#####..:-=+*-||`|+++-~*", strict=True)) | {
    **dict(zip("●○╰╯", "*o`'", strict=True)),
    "→": "->",
    "←": "<-",
    "…": "...",
    **{chr(0x2800 + dots): "*" for dots in range(1, 256)},  # Braille, which plots are drawn in.
}
"""For an output whose encoding lacks the characters that reports draw with."""


def bar(fraction: float, width: int) -> str:
    """A bar of up to `width` cells. Any fraction above zero shows."""
    full, rest = divmod(_eighths(fraction, width), 8)
    return "█" * full + _EIGHTHS_WIDE[rest].strip()


def sparkline(heights: Sequence[float]) -> str:
    """One cell for each height, scaled from zero to the greatest."""
    top = max(heights, default=0) or 1
    return "".join(_EIGHTHS_HIGH[_eighths(height / top, 1)] for height in heights)


def _eighths(fraction: float, cells: int) -> int:
    if math.isnan(fraction) or fraction <= 0:
        return 0
    return max(round(min(fraction, 1) * cells * 8), 1)
