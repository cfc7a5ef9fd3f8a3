"""Picture and sound files, and the features of speech."""

import io
import wave

import numpy as np
from PIL import Image

from scripts.tf_differential.cases import Call, cases


def _file(data):
    return np.array(data, object)


@cases("DecodeJpeg", "DecodePng", "DecodeBmp", "DecodeImage")
def picture(draw, op):
    kind = draw.choice("PNG", "BMP", "GIF") if op == "DecodeImage" else op.removeprefix("Decode").upper()
    mode = draw.choice(
        *{"JPEG": ["RGB", "L"], "PNG": ["RGB", "RGBA", "L", "LA", "P", "1"]}.get(kind, ["RGB"])
    )
    image, file = Image.fromarray(draw.ints((*draw.shape(2, 5, 20), 4), 0, 255, "uint8")), io.BytesIO()
    image.convert("RGB" if mode == "P" else mode).convert(mode).save(file, kind)
    options = {"channels": draw.choice(*{"JPEG": [0, 1, 3], "PNG": [0, 1, 3, 4]}.get(kind, [0, 3]))}
    if mode == "1" and options["channels"] == 4:  # TensorFlow gives such a picture an alpha of 1 in 255.
        options["channels"] = 3
    if op == "DecodeImage":
        options |= {"dtype": draw.choice("uint8", "uint16", "float32"), "expand_animations": draw.flag()}
    return Call(
        op,
        _file(file.getvalue()),
        **options,
        **({"dct_method": "INTEGER_ACCURATE"} if kind == "JPEG" else {}),
    )


@cases("DecodeWav")
def sound(draw, op):
    channels, file = draw.integer(1, 2), io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, 16000, 0, "NONE", ""))
        writer.writeframes(draw.ints((20, channels), -32768, 32767, "<i2").tobytes())
    return Call(
        op,
        _file(file.getvalue()),
        desired_channels=draw.choice(-1, 1, 3),
        desired_samples=draw.choice(-1, 7, 30),
    )


@cases("AudioSpectrogram", rtol=1e-4, atol=1e-5)
def spectrogram(draw, op):
    samples = draw.floats((draw.integer(10, 90), draw.integer(1, 2)), -1, 1)
    return Call(
        op,
        samples,
        window_size=draw.integer(4, 33),
        stride=draw.integer(1, 40),
        magnitude_squared=draw.flag(),
    )


@cases("Mfcc", rtol=1e-4, atol=1e-5)
def cepstrum(draw, op):
    options = {
        "lower_frequency_limit": draw.choice(20.0, 125.0),
        "upper_frequency_limit": draw.choice(4000.0, 7600.0),
    }
    options |= {"filterbank_channel_count": draw.choice(20, 40), "dct_coefficient_count": draw.integer(1, 20)}
    return Call(op, draw.floats((draw.integer(1, 2), 2, draw.choice(65, 257)), 0, 9), 16000, **options)
