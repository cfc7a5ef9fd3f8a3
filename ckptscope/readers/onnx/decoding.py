"""The real values of ONNX's and onnxruntime's quantized weights, as lazy tensors."""

from __future__ import annotations

import math
import operator
from functools import partial

from ckptscope.errors import CorruptFileError
from ckptscope.model import MissingStorage, Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage.strided import Axis, Elements
from ckptscope.readers.schemes.bitsandbytes import decode_four_bit

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_LEVELS = {
    "FP4": (*_FP4, *(-level for level in _FP4)),
    "NF4": (
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
        0.7229568362236023, 1.0,
    ),
}  # fmt: skip


def linear(block: tuple[int, ...], codes: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    """Some ops take one zero point with many scales, or the reverse."""
    if zero_points is not None and zero_points.size != scales.size and 1 in (zero_points.size, scales.size):
        count = max(zero_points.size, scales.size)
        scales, zero_points = (
            _repeated(each, count) if each.size == 1 else each for each in (scales, zero_points)
        )
    return codes.dequantized(scales, zero_points, block)


def _repeated(one: Tensor, count: int) -> Tensor:
    storage = Elements(one.storage, one.dtype, 1).view(0, [Axis(range(count), 0)])
    return Tensor(one.name, one.dtype, (count,), storage)


def rescaled(factor: float, values: Tensor, scale: Tensor) -> Tensor:
    return values.dequantized(scale.mapped(partial(operator.mul, factor)), None, values.shape)


def quotient(values: Tensor, divisor: Tensor) -> Tensor:
    return values.dequantized(divisor.mapped(partial(operator.truediv, 1)), None, values.shape)


def n_bits(
    shape: tuple[int, ...],
    size: int,
    bits: int,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None = None,
) -> Tensor:
    """Each row of codes is padded to whole blocks, and each row of packed zero points to whole bytes."""
    rows, blocks = math.prod(shape[:-1]), -(-shape[-1] // size)
    codes = _unpacked(packed, shape, bits)
    if zero_points is None:
        codes = codes.mapped(partial(operator.add, -(1 << bits - 1)))
    elif zero_points.dtype.name == "uint8":
        zero_points = _unpacked(zero_points, (rows, blocks), bits)
    if groups is not None and groups.ndim == 1 and groups.size > shape[-1]:
        groups = groups.sliced([slice(shape[-1])])
    return codes.dequantized(scales, zero_points, (*[1] * len(shape[:-1]), size), groups=groups)


def _unpacked(packed: Tensor, shape: tuple[int, ...], bits: int) -> Tensor:
    width, rest = divmod(packed.size, math.prod(shape[:-1]) or 1)
    if rest:
        message = f"{packed.dtype} {list(packed.shape)} cannot hold {list(shape)} values of {bits} bits"
        fault = CorruptFileError(message, where=f"tensor {packed.name!r}")
        return Tensor(packed.name, DTYPES["uint8"], shape, MissingStorage(fault))
    return packed.reshaped((*shape[:-1], width)).unpacked(bits, shape[-1])


def bitsandbytes(shape: tuple[int, int], size: int, kind: str, packed: Tensor, scales: Tensor) -> Tensor:
    return decode_four_bit(shape, size, packed, scales, Tensor.from_array(kind, _LEVELS[kind]))
