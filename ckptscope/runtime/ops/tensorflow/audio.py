"""Sound files, and the features that speech models take."""

import io
import wave

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import scalar
from ckptscope.runtime.registry import tf_op

_LEAST_ENERGY = 1e-12


@tf_op("DecodeWav", cpu_only=True)
def decode_wav(
    ctx: OpContext, contents: HostArray, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[HostArray, HostArray]:
    """Missing samples are zeros, and missing channels repeat the last."""
    try:
        with wave.open(io.BytesIO(scalar(contents, "the file's contents"))) as file:
            layout, data = file.getparams(), file.readframes(file.getnframes())
    except (wave.Error, EOFError) as error:
        raise OpError(f"its input is not a WAV file: {error}") from None
    if layout.sampwidth != 2 or len(data) != 2 * layout.nframes * layout.nchannels:
        raise OpError("it takes only whole WAV files with 16 bits a sample")
    stored = np.frombuffer(data, "<i2").reshape(-1, layout.nchannels) / np.float32(32768)
    count = len(stored) if desired_samples < 0 else desired_samples
    channels = np.arange(layout.nchannels if desired_channels < 0 else desired_channels)
    samples = np.zeros((count, len(channels)), np.float32)
    samples[: len(stored)] = stored[:count, np.minimum(channels, layout.nchannels - 1)]
    return samples, np.array(layout.framerate, np.int32)


@tf_op("AudioSpectrogram", cpu_only=True)
def spectrogram(
    ctx: OpContext, samples: HostArray, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> HostArray:
    """`[channels, frames, frequencies]`, through a periodic Hann window that is padded to a power of two."""
    if samples.ndim != 2 or window_size < 2 or stride < 1:
        raise OpError("it takes [samples, channels], a window of at least 2 and a positive stride")
    starts = np.arange(0, len(samples) - window_size + 1, stride)
    frames = samples.T[:, starts[:, None] + np.arange(window_size)] * np.hanning(window_size + 1)[:-1]
    magnitudes = abs(np.fft.rfft(frames, 1 << (window_size - 1).bit_length()))
    return np.asarray(magnitudes ** (2 if magnitude_squared else 1), np.float32)


@tf_op("Mfcc", cpu_only=True)
def mfcc(
    ctx: OpContext,
    power: HostArray,
    sample_rate: HostArray,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> HostArray:
    """The cosine transform of the logarithms of triangular bands, which are evenly spaced in mels."""
    bins, count = np.arange(power.shape[-1]), filterbank_channel_count
    width = scalar(sample_rate, "the sample rate") / 2 / bins[-1]
    first, last = int(1.5 + lower_frequency_limit / width), int(upper_frequency_limit / width)
    if last > bins[-1] or dct_coefficient_count > count:
        raise OpError("its bands reach past half the sample rate, or are fewer than its coefficients")
    edges = np.linspace(
        np.log1p(lower_frequency_limit / 700), np.log1p(upper_frequency_limit / 700), count + 2
    )
    distances = abs(np.log1p(bins * width / 700)[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    bands = np.maximum(1 - distances, 0) * ((bins >= first) & (bins <= last))[:, None]
    energies = np.log(np.maximum(np.sqrt(power.astype(np.float64)) @ bands, _LEAST_ENERGY))
    cosines = np.cos(np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count)
    return np.asarray(energies @ cosines * np.sqrt(2 / count), np.float32)
