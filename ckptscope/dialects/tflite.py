"""TensorFlow Lite's builtin ops."""

from __future__ import annotations

from ckptscope.model import Dialect, Family
from ckptscope.model.facts import op

_TABLE = {
    "DEQUANTIZE": op(Family.DEQUANTIZE),
    "FULLY_CONNECTED": op(Family.MATMUL, "data kernel bias", "ni", "oi"),
    "CONV_2D": op(Family.CONV, "data kernel bias", "n*i", "o*i"),
    "SELECT(_V2)?": op(Family.SELECT),
    "ADD": op(Family.ADD),
}


class _TFLite(Dialect):
    table = _TABLE
    kernel_layout = "ohwi"


TFLITE: Dialect = _TFLite("tflite")
