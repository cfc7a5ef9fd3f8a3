"""PyTorch's sparse layouts, made dense."""

from __future__ import annotations

import math

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.limits import MAX_EXPANDED_NBYTES, check_limit
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values


def densify(layout: str, parts: list[Tensor], shape: tuple[int, ...], where: str) -> Values:
    import numpy as np

    check_limit("its dense size", parts[-1].dtype.nbytes(math.prod(shape)), MAX_EXPANDED_NBYTES, where=where)
    *indices, values = (part.numpy() for part in parts)
    dense = np.zeros(shape, values.dtype)
    try:
        if any(each.size and each.min() < 0 for each in indices):
            raise IndexError("an index is negative")
        if layout == "sparse_coo":
            np.add.at(dense, tuple(indices[0]), values)  # Values at one place add up.
        elif values.size:
            for batch in np.ndindex(indices[0].shape[:-1]):
                _fill_compressed(dense[batch], layout, indices[0][batch], indices[1][batch], values[batch])
    except (IndexError, ValueError, TypeError) as error:
        raise CorruptFileError(f"its sparse indices do not fit: {error}", where=where, hint=AGAIN) from None
    return dense


def _fill_compressed(dense: Values, layout: str, starts: Values, others: Values, values: Values) -> None:
    """`starts` has the first value of each row (or column), and `others` each value's column (or row)."""
    import numpy as np

    lines = np.searchsorted(starts, np.arange(len(values)), side="right") - 1
    if layout in ("sparse_bsr", "sparse_bsc"):
        height, width = values.shape[1:3]
        rows, columns, *rest = dense.shape
        dense = dense.reshape(rows // height, height, columns // width, width, *rest).swapaxes(1, 2)
    np.add.at(dense, (lines, others) if layout.endswith("r") else (others, lines), values)
