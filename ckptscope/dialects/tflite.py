"""TensorFlow Lite's builtin ops."""

from __future__ import annotations

from ckptscope.model import Dialect, Family, Node
from ckptscope.model.facts import op

_LSTM = "data " + "kernel " * 4 + "recurrent " * 4 + "peephole " * 3 + "bias " * 4
_TABLE = {
    "QUANTIZE": op(Family.QUANTIZE),
    "DEQUANTIZE|DENSIFY": op(Family.DEQUANTIZE),
    "RESHAPE": op(Family.RESHAPE, "data shape"),
    "TRANSPOSE": op(Family.TRANSPOSE, "data permutation"),
    "GATHER": op(Family.LOOKUP, "data indices"),
    "BATCH_MATMUL": op(Family.MATMUL, "data kernel"),
    "DEPTHWISE_CONV_2D": op(Family.CONV, "data kernel bias", "n*o", "i*o"),
    "TRANSPOSE_CONV": op(Family.CONV, "shape kernel data bias", "", "o*i"),
    "(UNIDIRECTIONAL_SEQUENCE_)?LSTM": op(Family.RECURRENT, _LSTM)._replace(gates="ifco"),
    "MUL": op(Family.MULTIPLY),
    "SUB": op(Family.SUBTRACT),
    "DIV": op(Family.DIVIDE),
    "FULLY_CONNECTED": op(Family.MATMUL, "data kernel bias", "ni", "oi"),
    "CONV_2D": op(Family.CONV, "data kernel bias", "n*i", "o*i"),
    "SELECT(_V2)?": op(Family.SELECT),
    "ADD": op(Family.ADD),
}


class _TFLite(Dialect):
    table = _TABLE
    kernel_layout = "ohwi"

    def unquantized(self, node: Node) -> Node:
        return node._replace(
            attributes={k: v for k, v in node.attributes.items() if not k.startswith("output_")}
        )


TFLITE: Dialect = _TFLite("tflite")
