"""Fourier transforms and mel filters. A signal's last axis holds the real part and perhaps the imaginary."""

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import normalize_axis, scalar
from ckptscope.runtime.kernels.casting import cast
from ckptscope.runtime.ops.onnx.type_codes import numpy_type
from ckptscope.runtime.registry import onnx_op


@onnx_op("DFT", since=17, host=("length",), accepts=("inverse", "onesided"))
def dft_v17(
    ctx: OpContext, x: Array, length: HostArray | None = None, *, axis: int = 1, **flags: int
) -> Array:
    return dft(ctx, x, length, np.array(axis), **flags)


@onnx_op("DFT", since=20, host=("length", "axis"))
def dft(
    ctx: OpContext,
    x: Array,
    length: HostArray | None = None,
    axis: HostArray | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    along = normalize_axis(-2 if axis is None else scalar(axis, "axis"), x.ndim)
    if along == x.ndim - 1:
        raise OpError("the last axis holds the parts of each number, so it cannot be transformed")
    count = None if length is None else scalar(length, "dft_length")
    return _transform(ctx.xp, _joined(x), count, along, bool(inverse), bool(onesided)).astype(x.dtype)


@onnx_op("STFT", since=17, host=("step", "length"))
def stft(
    ctx: OpContext,
    x: Array,
    step: HostArray,
    window: Array | None = None,
    length: HostArray | None = None,
    *,
    onesided: int = 1,
) -> Array:
    signal = _joined(x[..., None] if x.ndim == 2 else x)  # PyTorch's exporter leaves the last axis out.
    if signal.ndim != 2:
        raise OpError("the signal must be [batch, samples, 1 or 2]")
    samples, stride = signal.shape[1], scalar(step, "frame_step")
    size = (
        scalar(length, "frame_length") if length is not None else samples if window is None else len(window)
    )
    if stride < 1 or not 0 < size <= samples or (window is not None and window.shape != (size,)):
        raise OpError(f"frames of {size}, {stride} apart, do not fit the signal or the window")
    frames = signal[:, ctx.xp.arange(0, samples - size + 1, stride)[:, None] + ctx.xp.arange(size)]
    frames = frames if window is None else frames * window
    return _transform(ctx.xp, frames, size, 2, False, bool(onesided)).astype(x.dtype)


def _joined(x: Array) -> Array:
    """Real or complex numbers, without the axis of their parts."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise OpError("the signal's last axis must have 1 or 2 elements")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _transform(
    xp: ArrayModule, x: Array, length: int | None, axis: int, inverse: bool, onesided: bool
) -> Array:
    if onesided and inverse:
        return xp.fft.irfft(x, length, axis)[..., None]
    if onesided and x.dtype.kind == "c":
        raise OpError("a complex signal has no one-sided transform")
    y = (xp.fft.rfft if onesided else xp.fft.ifft if inverse else xp.fft.fft)(x, length, axis)
    return xp.stack([y.real, y.imag], -1)


@onnx_op("MelWeightMatrix", since=17, cpu_only=True, wide_outputs=(0,))
def mel_weight_matrix(
    ctx: OpContext,
    bands: HostArray,
    dft_length: HostArray,
    sample_rate: HostArray,
    lowest: HostArray,
    highest: HostArray,
    *,
    output_datatype: int = 1,
) -> HostArray:
    """Triangles whose corners are on whole bins. As in onnxruntime, the last ends a step below `highest`."""
    count, length, rate = bands.item(), dft_length.item(), sample_rate.item()
    edges = np.array([lowest.item(), highest.item()], np.float64)
    edge_bins = np.floor((length + 1) * edges / rate)
    if count < 0 or not 0 <= edge_bins[0] <= edge_bins[1] <= length // 2:
        raise OpError(f"{count} bands from {edges[0]} to {edges[1]} Hz do not fit a sample rate of {rate}")
    low, high = 2595 * np.log10(1 + edges / 700)
    mels = np.linspace(low, high, count + 2, endpoint=False)
    corners = np.floor((length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = np.where(bins == peak, 1, np.fmax(slopes, 0))
    return cast(weights, numpy_type(output_datatype))
