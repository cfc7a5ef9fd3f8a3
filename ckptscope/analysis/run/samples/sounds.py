"""A WAV file as one channel of floats from -1 to 1."""

from __future__ import annotations

import struct

import numpy as np

from ckptscope.analysis.run.samples.target import Sample, Target, file_bytes
from ckptscope.errors import AGAIN, CorruptFileError, UnsupportedError
from ckptscope.runtime.arrays import HostArray

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_FORMAT = struct.Struct("<HHIIH")
_STREAMED = (0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)
"""The sizes that a program states when it cannot seek back."""


def sound_sample(path: str, target: Target) -> Sample:
    frames, rate = _read(path)
    values, sizes = frames.mean(axis=1, dtype=np.float32), target.sizes
    sizes = (None, None) if sizes is None else sizes
    if target.takes_integers and str(target.type.dtype) == "int16":
        frames = np.rint(frames * 32768).clip(-32768, 32767)
        values = np.rint(frames.mean(axis=1))
    elif target.takes_integers:
        raise target.misfit(
            path, "is a sound", "A WAV file feeds floats or int16. Save other values as .npy."
        )
    if frames.shape[1] > 1 and len(sizes) > 1 and frames.shape[1] in sizes[-2:]:
        apart = frames if sizes[-1] == frames.shape[1] else frames.T
        return Sample(apart[None] if len(sizes) > 2 else apart, f"{rate:,} Hz, not resampled", len(sizes) > 2)
    long = [at for at, size in enumerate(sizes) if size != 1 and (at or len(sizes) == 1)] or [0]
    what = f"has {len(values):,} samples at {rate:,} Hz"
    fixed = [(at, sizes[at]) for at in long if sizes and sizes[at] is not None]
    if not sizes or (long[1:] and fixed not in ([], [(long[-1], len(values))])):
        hint = "A WAV file feeds one channel, or all that it has. Save features such as mels as .npy."
        raise target.misfit(path, what, hint)
    if (length := sizes[long[-1]]) not in (None, len(values)):
        raise target.misfit(path, what, f"Cut, pad or resample the sound to {length:,} samples.")
    shape = [-1 if at == long[-1] else 1 for at in range(len(sizes))]
    mixed = f", the mean of {frames.shape[1]} channels" * (frames.shape[1] > 1)
    return Sample(values.reshape(shape), f"{rate:,} Hz, not resampled{mixed}", long[-1] > 0)


def _read(path: str) -> tuple[HostArray, int]:
    """Python's `wave` reads neither floats nor, before 3.12, the extensible header."""
    data, chunks, at = file_bytes(path), dict[bytes, bytes](), 12
    while data[:4] + data[8:12] == b"RIFFWAVE" and at + 8 <= len(data) and b"data" not in chunks:
        name, size = struct.unpack_from("<4sI", data, at)
        size = len(data) - at - 8 if name == b"data" and size in _STREAMED else size
        if at + 8 + size > len(data):
            raise CorruptFileError("is cut short", where=path, hint=AGAIN)
        chunks[name], at = data[at + 8 : at + 8 + size], at + 8 + size + size % 2
    header, hint = chunks.get(b"fmt ", b""), "Save it as a PCM WAV file, for example with ffmpeg."
    if len(header) < _FORMAT.size or not chunks.get(b"data"):
        raise CorruptFileError("is not a WAV file with sound in it", where=path, hint=hint)
    kind, channels, rate, _, frame = _FORMAT.unpack_from(header)
    kind = int.from_bytes(header[24:26], "little") if kind == _EXTENSIBLE else kind
    width = frame // (channels or 1)
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(kind, ()) or frame != width * channels:
        raise UnsupportedError("holds compressed sound, or samples of an unusual size", where=path, hint=hint)
    if len(chunks[b"data"]) < frame:
        raise CorruptFileError("is cut short", where=path, hint=AGAIN)
    nbytes = len(chunks[b"data"]) // frame * frame
    stored = np.frombuffer(chunks[b"data"], np.uint8, nbytes).reshape(-1, width)
    if kind == _FLOAT:
        return stored.view(f"<f{width}").astype(np.float32).reshape(-1, channels), rate
    wide = np.zeros((len(stored), 4), np.uint8)
    wide[:, 4 - width :] = stored ^ 0x80 if width == 1 else stored
    return (wide.view("<i4") / np.float32(1 << 31)).astype(np.float32).reshape(-1, channels), rate
