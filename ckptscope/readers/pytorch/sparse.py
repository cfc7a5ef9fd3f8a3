"""The entries of PyTorch's sparse layouts."""

from __future__ import annotations

import math

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.sparse import Entries


def sparse_entries(layout: str, parts: list[Tensor], shape: tuple[int, ...], where: str) -> Entries:
    import numpy as np

    try:
        lead = parts[0].shape[1:] if layout == "sparse_coo" else parts[1].shape
        if parts[-1].shape[: len(lead)] != lead:  # Either may be one value, repeated billions of times.
            raise ValueError(f"there are {list(lead)} of them, and {list(parts[-1].shape)} values")
        *indices, values = (part.numpy() for part in parts)
        if not values.size:
            return Entries(np.zeros(0, np.int64), values.reshape(-1))
        indices = [each.astype(np.int64, casting="safe") for each in indices]
        if layout == "sparse_coo":
            coordinates, lead = list(indices[0]), indices[0].shape[1:]
        else:
            coordinates, lead = _compressed(layout, indices[0], indices[1], values.shape)
        outer, inner = shape[: len(coordinates)], shape[len(coordinates) :]  # The last axes may be dense.
        if values.shape != (*lead, *inner):
            raise ValueError(f"the values have the shape {list(values.shape)}")
        starts = np.ravel_multi_index(coordinates, outer) if outer else np.zeros(lead, np.int64)
    except (IndexError, ValueError, TypeError) as error:
        raise CorruptFileError(f"its sparse indices do not fit: {error}", where=where, hint=AGAIN) from None
    width = math.prod(inner)
    places = np.broadcast_to(starts, lead).reshape(-1, 1) * width + np.arange(width)
    return Entries(places.reshape(-1), values.reshape(-1))


def _compressed(
    layout: str, starts: Values, others: Values, value_shape: tuple[int, ...]
) -> tuple[list[Values], tuple[int, ...]]:
    """Each value's coordinates, and the shape to which those broadcast.

    `starts` has the first value of each row (or column), and `others` each value's column (or row).
    """
    import numpy as np

    if not others.ndim or starts.shape[:-1] != others.shape[:-1]:
        raise ValueError("their shapes differ")
    *batches, numbers = list[Values](np.indices(others.shape, sparse=True))
    lines = np.empty_like(others)
    for batch in np.ndindex(others.shape[:-1]):
        lines[batch] = starts[batch].searchsorted(numbers.reshape(-1), side="right") - 1
    rows, columns = (lines, others) if layout.endswith("r") else (others, lines)
    if layout not in ("sparse_bsr", "sparse_bsc"):
        return [*batches, rows, columns], others.shape
    height, width = value_shape[others.ndim : others.ndim + 2]
    *batches, rows, columns = (each[..., None, None] for each in (*batches, rows, columns))
    inside = rows * height + np.arange(height)[:, None], columns * width + np.arange(width)
    return [*batches, *inside], (*others.shape, height, width)
