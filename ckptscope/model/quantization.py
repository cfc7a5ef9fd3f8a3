"""What quantized tensors stand for."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ckptscope.model.tensor import Tensor


@dataclass(frozen=True, slots=True)
class Quantization:
    """What stored integers stand for: `scale * (value - zero_point)`."""

    scales: tuple[float, ...]
    zero_points: tuple[float, ...]
    axis: int | None = None
    """The axis that has a scale for each position; None where one scale serves all."""

    def dequantize(self, codes: Tensor) -> Tensor:
        """As PyTorch does it: a single scale is rounded to float32, and those of channels are not."""
        scales = Tensor.from_array(codes.name, array("f", self.scales) if self.axis is None else self.scales)
        zero_points = Tensor.from_array(codes.name, self.zero_points)
        block = [1 if self.axis in (at, at - codes.ndim) else size for at, size in enumerate(codes.shape)]
        return codes.dequantized(scales, zero_points if any(self.zero_points) else None, block)

    def weight(self, codes: Tensor) -> QuantizedWeight:
        scheme = f"{codes.dtype}, per {'tensor' if self.axis is None else 'channel'}"
        return QuantizedWeight(scheme, codes.dtype.bits, (codes.name,), self.dequantize)


class QuantizedWeight(NamedTuple):
    """How a weight's real values are made from stored tensors."""

    scheme: str
    bits: float
    """Of one value's code; 0 where that is unknown."""
    stored: tuple[str, ...]
    """The tensor that holds the codes, and then those of its scales, zero points and indices."""
    decode: Callable[..., Tensor]
    """From those tensors to the lazy values, as float32. It reads no codes."""
    is_adapted: bool = False
    """Whether an adapter changes the values, so that the stored tensors alone no longer give them."""
