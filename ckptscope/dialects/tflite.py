"""TensorFlow Lite's builtin ops."""

from __future__ import annotations

from collections.abc import Mapping

from ckptscope.model import Dialect, Family, OpFacts
from ckptscope.model.facts import op

_TABLE = {
    "DEQUANTIZE": op(Family.DEQUANTIZE),
    "FULLY_CONNECTED": op(Family.MATMUL, "data kernel bias", "ni", "oi"),
    "CONV_2D": op(Family.CONV, "data kernel bias", "n*i", "o*i"),
    "ADD": op(Family.ADD),
}


class _TFLite(Dialect):
    kernel_layout = "ohwi"

    def table(self) -> Mapping[str, OpFacts]:
        return _TABLE


TFLITE: Dialect = _TFLite("tflite")
