"""`ckptscope.stats` from the file, checksum included, against numpy on an array that is already in memory."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import ckptscope
from benchmarks import files
from benchmarks.measure import Row, agree, faster, time_calls


def with_numpy(stored: np.ndarray, quantiles: list[float] | None) -> dict[str, object]:
    """The same figures, each by the whole-array call that one would write for it."""
    values = stored.reshape(-1).astype(np.float32, copy=False)
    return {
        "nan": np.count_nonzero(np.isnan(values)),
        "inf": np.count_nonzero(np.isinf(values)),
        "zeros": np.count_nonzero(values == 0),
        "min": values.min(),
        "max": values.max(),
        "mean": values.mean(dtype=np.float64),
        "std": values.std(dtype=np.float64),
        "l2": np.linalg.norm(values),
        "histogram": np.histogram(values, 20),
        "quantiles": quantiles and np.quantile(values, quantiles),
    }


def stats() -> Iterator[Row]:
    for dtype in ("float32", "bfloat16"):
        tensor = ckptscope.open(files.one_tensor(dtype)).tensors["w"]
        values, got = tensor.numpy(), ckptscope.stats(tensor)
        want = with_numpy(values, list(got.quantiles))
        keys = ("nan", "inf", "zeros", "min", "max", "mean", "std")
        agree("statistics", [getattr(got, key) for key in keys], [want[key] for key in keys], 1e-6)
        agree("quantiles", list(got.quantiles.values()), want["quantiles"], 1e-3)
        ours, plain, full = time_calls(
            partial(ckptscope.stats, tensor),
            partial(with_numpy, values, None),
            partial(with_numpy, values, list(got.quantiles)),
        )
        work = f"`ckptscope.stats`, 38 million {dtype}"
        yield faster(work, ours, "numpy, without the quantiles", plain, 3)
        yield faster(work, ours, "numpy, the same figures", full, None)
