"""How large a difference a weight's type or scheme can explain."""

from __future__ import annotations

import math
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.describe import stats
from ckptscope.model import DType, Kind, Storage, Tensor
from ckptscope.model.storage.low_rank import LowRankStorage
from ckptscope.model.storage.quantized import QuantizedStorage
from ckptscope.model.storage.strided import StridedStorage
from ckptscope.runtime.kernels.casting import float_limits

_BY_TYPE = {
    "Q8_0": 0.0055,
    "Q6_K": 0.018,
    "Q5_K": 0.037,
    "Q5_1": 0.038,
    "Q5_0": 0.043,
    "Q4_K": 0.072,
    "Q4_1": 0.079,
    "Q4_0": 0.087,
    "IQ4_NL": 0.077,
    "IQ4_XS": 0.078,
    "MXFP4": 0.115,
    "NVFP4": 0.1,
    "Q3_K": 0.15,
    "IQ3_S": 0.17,
    "IQ3_XXS": 0.21,
    "Q2_K": 0.3,
    "IQ2_S": 0.27,
    "IQ2_XS": 0.3,
    "IQ2_XXS": 0.35,
    "IQ1_M": 0.42,
    "IQ1_S": 0.45,
    "TQ1_0": 0.005,
    "TQ2_0": 0.005,
    "float4_e2m1fn": 0.115,
    "float8_e4m3fn": 0.027,
    "float8_e4m3fnuz": 0.027,
    "float8_e5m2": 0.053,
    "float8_e5m2fnuz": 0.053,
}
"""The relative L2 error on normal values. The ternary types are for weights that are ternary already."""
_HEAVY_TAILS = 1.75
_ROUNDED_STEPS, _CALIBRATED_STEPS = 0.5, 0.65
"""Rounding moves a value by half a step at most. GPTQ and its like move it further, to spare the outputs."""
_LARGEST_STEPS = 6
_GAP_SHARE = 0.45
"""Of the widest gap between a table's levels, which few values fall into."""
_SMALLEST = 1e-7
"""Converters to float16 raise smaller magnitudes to this."""


class Noise(NamedTuple):
    relative: float = 0.0
    """The L2 error, as a share of the norm."""
    rms: float = 0.0
    largest: float = math.inf
    """Of one value."""


class Rounding(NamedTuple):
    """Of each value."""

    rtol: float = 0.0
    atol: float = 0.0


def rounding_of(dtype: DType) -> Rounding:
    """A whole unit in the last place, as a value may be rounded twice or cut off."""
    if dtype.kind is not Kind.FLOAT or dtype.block > 1:
        return Rounding()
    limits = float_limits(dtype.to_numpy())
    smallest = float(limits.smallest_subnormal)
    return Rounding(float(limits.eps), max(smallest, _SMALLEST) if dtype.name == "float16" else smallest)


def is_computed(entry: Entry) -> bool:
    return isinstance(entry.tensor.storage, LowRankStorage)


def noise_of(entry: Entry, scanner: Scanner) -> Noise | None:
    """None unless it is quantized. For evenly spaced codes it follows from the weight's own scales."""
    if entry.scheme is None:
        return None
    storage = _quantized(entry.tensor.storage)
    if (usual := _BY_TYPE.get((storage.codes if storage else entry.stored_dtype).name)) is not None:
        return Noise(relative=usual * _HEAVY_TAILS)
    if storage is None:
        return Noise()
    is_calibrated = entry.scheme.bits <= 4 and entry.scheme.scheme.startswith(
        ("GPTQ", "compressed", "MatMulN")
    )
    rms, largest = _steps(storage, scanner)
    return Noise(0, rms * (_CALIBRATED_STEPS if is_calibrated else _ROUNDED_STEPS), largest * _LARGEST_STEPS)


def _quantized(storage: Storage) -> QuantizedStorage | None:
    while isinstance(storage, StridedStorage | LowRankStorage):
        storage = storage.stored if isinstance(storage, LowRankStorage) else storage.elements.storage
    return storage if isinstance(storage, QuantizedStorage) else None


def _steps(storage: QuantizedStorage, scanner: Scanner) -> tuple[float, float]:
    """The root mean square and the largest of the distances between neighbouring values."""
    elements = storage.scales.elements
    scales = stats(
        Tensor("", elements.dtype, (elements.count,), elements.storage), distribution=False, scanner=scanner
    )
    rms, largest = (
        (scales.l2 or 0) / math.sqrt(elements.count or 1),
        max(abs(scales.min or 0), abs(scales.max or 0)),
    )
    inner = (1.0, 1.0)
    if storage.levels is not None:
        import numpy as np

        gap = _GAP_SHARE * float(np.diff(np.sort(storage.levels.gather([slice(None)]))).max(initial=0))
        inner = gap, gap
    elif isinstance(storage.stored, QuantizedStorage):
        inner = _steps(storage.stored, scanner)
    return rms * inner[0], largest * inner[1]
