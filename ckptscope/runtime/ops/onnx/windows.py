"""The attributes that convolution and pooling share."""

from typing import Literal, TypeAlias

from ckptscope.runtime.arrays import OpError
from ckptscope.runtime.kernels.windows import Shape, Window, WindowDim

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
"""Some exporters write the default as an empty string."""


def onnx_window(
    lengths: Shape,
    size: Shape,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Shape = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    *,
    pooling: bool = False,
) -> Window:
    """The window that slides over axes of these lengths. `pads` has all beginnings, then all ends."""
    rank = len(lengths)
    if not rank:
        raise OpError("the input must have at least 3 axes")
    size = per_axis("the kernel", size, rank)
    strides = per_axis("strides", strides or (1,) * rank, rank)
    dilations = per_axis("dilations", dilations or (1,) * rank, rank)
    pads = per_axis("pads", pads or (0, 0) * rank, 2 * rank)
    if min(pads) < 0:
        raise OpError(f"pads must not be negative, but are {list(pads)}")
    if auto_pad not in ("NOTSET", ""):
        pads = (0, 0) * rank
    window = tuple(
        map(WindowDim, size, strides, dilations, pads[:rank], pads[rank:], [bool(ceil_mode)] * rank)
    )
    if not auto_pad.startswith("SAME"):
        return window
    # A stride that is longer than the window can leave cells over. onnxruntime then crops both ends,
    # by one cell less for a convolution than for pooling.
    totals = [dim.same_padding(length) for dim, length in zip(window, lengths, strict=True)]
    totals = [total + (total < 0 and not pooling) for total in totals]
    return tuple(s.padded(n, odd_first=auto_pad == "SAME_LOWER") for s, n in zip(window, totals, strict=True))


def per_axis(name: str, values: Shape, count: int) -> Shape:
    if len(values) != count:
        raise OpError(f"{name} must have {count} values for this input, not {len(values)}")
    return values
