"""Fourier transforms over the last one, two or three axes."""

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import sizes
from ckptscope.runtime.registry import tf_op

_TYPES = ("Tcomplex", "Treal")


def _register(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))

    @tf_op(f"FFT{suffix}", f"IFFT{suffix}", ignore=_TYPES)
    def transform(ctx: OpContext, x: Array) -> Array:
        function = ctx.xp.fft.ifftn if ctx.node.op.startswith("I") else ctx.xp.fft.fftn
        return function(x, axes=axes).astype(x.dtype, copy=False) if x.size else x

    @tf_op(f"RFFT{suffix}", host=("lengths",), ignore=_TYPES)
    def from_real(ctx: OpContext, x: Array, lengths: HostArray) -> Array:
        _require_at_least(x, sizes(lengths))
        return ctx.xp.fft.rfftn(x, sizes(lengths), axes).astype(
            np.result_type(x.dtype, np.complex64), copy=False
        )

    @tf_op(f"IRFFT{suffix}", host=("lengths",), ignore=_TYPES)
    def to_real(ctx: OpContext, x: Array, lengths: HostArray) -> Array:
        *outer, last = sizes(lengths)
        _require_at_least(x, (*outer, last // 2 + 1))
        return ctx.xp.fft.irfftn(x, (*outer, last), axes).astype(np.finfo(x.dtype).dtype, copy=False)


def _require_at_least(x: Array, lengths: tuple[int, ...]) -> None:
    """TensorFlow crops a longer input, but leaves padding to the graph."""
    if any(size < length for size, length in zip(x.shape[-len(lengths) :], lengths, strict=True)):
        raise OpError(f"its last axes must have at least the sizes {list(lengths)}")


_register("", 1)
_register("2D", 2)
_register("3D", 3)
