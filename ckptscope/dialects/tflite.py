"""TensorFlow Lite's builtin ops. A Flex op is TensorFlow's, with `Flex` before its name."""

from __future__ import annotations

from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.traits import TRAITS
from ckptscope.model import Dialect, Family, Node, OpFacts
from ckptscope.model.facts import op

FLEX = "Flex"
_LSTM = "data " + "kernel " * 4 + "recurrent " * 4 + "peephole " * 3 + "bias " * 4
_TABLE = {
    "QUANTIZE": op(Family.QUANTIZE),
    "DEQUANTIZE|DENSIFY": op(Family.DEQUANTIZE),
    "CAST": op(Family.CAST),
    "IF": op(Family.BRANCH),
    "WHILE": op(Family.LOOP),
    "STABLEHLO_COMPOSITE": op(Family.CALL),
    "READ_VARIABLE": op(Family.READ),
    "ASSIGN_VARIABLE": op(Family.ASSIGN),
    "HASHTABLE": op(Family.TABLE),
    "HASHTABLE_(FIND|SIZE)": op(Family.TABLE_LOOKUP, "data keys"),
    "HASHTABLE_IMPORT": op(Family.TABLE_FILL, "data keys"),
    "RESHAPE": op(Family.RESHAPE, "data shape"),
    "SQUEEZE|EXPAND_DIMS": op(Family.RESHAPE),
    "TRANSPOSE": op(Family.TRANSPOSE, "data permutation"),
    "(STRIDED_)?SLICE|SPLIT_V|UNPACK": op(Family.SLICE),
    "CONCATENATION|PACK": op(Family.CONCAT),
    "(MIRROR_)?PAD(V2)?": op(Family.PAD, "data setting setting"),
    "TILE|BROADCAST_TO": op(Family.REPEAT),
    "GATHER": op(Family.LOOKUP, "data indices"),
    "EMBEDDING_LOOKUP": op(Family.LOOKUP, "indices data"),
    "ONE_HOT": op(Family.ONE_HOT, "indices depth setting setting"),
    "SHAPE|RANK|ZEROS_LIKE": op(Family.SHAPE),
    "FILL": op(Family.FILL),
    "SELECT(_V2)?": op(Family.SELECT),
    "FULLY_CONNECTED": op(Family.MATMUL, "data kernel bias", "ni", "oi"),
    "BATCH_MATMUL": op(Family.MATMUL, "data kernel"),
    "CONV_2D": op(Family.CONV, "data kernel bias", "n*i", "o*i"),
    "CONV_3D": op(Family.CONV, "data kernel bias", "n*i", "*io"),
    "DEPTHWISE_CONV_2D": op(Family.CONV, "data kernel bias", "n*o", "i*o"),
    "TRANSPOSE_CONV": op(Family.CONV, "shape kernel data bias", "", "o*i"),
    "(UNIDIRECTIONAL_SEQUENCE_)?LSTM": op(Family.RECURRENT, _LSTM)._replace(gates="ifco"),
    "(UNIDIRECTIONAL_SEQUENCE_)?RNN": op(Family.RECURRENT, "data kernel recurrent bias")._replace(gates="h"),
    ".*_POOL_2D": op(Family.POOL),
    "RESIZE_.*": op(Family.RESIZE, "data setting"),
    ".*_NORMALIZATION": op(Family.NORM),
    ".*ELU.*|LOGISTIC|TANH|HARD_SWISH": op(Family.ACTIVATION),
    "(LOG_)?SOFTMAX": op(Family.SOFTMAX),
    "MEAN|SUM|REDUCE_(MAX|MIN|PROD|ANY|ALL)": op(Family.REDUCE),
    "ADD": op(Family.ADD),
    "SUB": op(Family.SUBTRACT),
    "MUL": op(Family.MULTIPLY),
    "DIV": op(Family.DIVIDE),
    "NEG|ABS": op(Family.SIGN),
    "FLOOR": op(Family.FLOOR),
    "EXP|LOG|R?SQRT|POW|SQUARE": op(Family.MATH),
}
_COMPILED = {
    "edgetpu-custom-op": "an Edge TPU",
    "ethos-u": "an Arm Ethos-U",
    "DISPATCH_OP": "an accelerator",
}


class _TFLite(Dialect):
    table = _TABLE
    traits = TRAITS
    names_nodes = False
    kernel_layout = "ohwi"

    def op_facts(self, op: str, domain: str = "") -> OpFacts:
        return TENSORFLOW.op_facts(op.removeprefix(FLEX)) if op.startswith(FLEX) else super().op_facts(op)

    def facts(self, node: Node) -> OpFacts:
        if node.op.startswith(FLEX):
            return TENSORFLOW.facts(node._replace(op=node.op.removeprefix(FLEX)))
        facts = super().facts(node)
        return facts._replace(axis=node.attributes.get("axis", 0)) if node.op == "GATHER" else facts

    def implementation(self, node: Node) -> tuple[Dialect, str, str]:
        return (
            (TENSORFLOW, "", node.op.removeprefix(FLEX)) if node.op.startswith(FLEX) else (self, "", node.op)
        )

    def why_not_run(self, node: Node) -> str | None:
        if chip := _COMPILED.get(node.op):
            return f"this is a build for {chip}, which only that chip runs; use the file before compiling"
        return None if node.op.isupper() or node.op.startswith(FLEX) else "it is a custom op"

    def unquantized(self, node: Node) -> Node:
        kept = (
            key for key in node.attributes if not any(word in key for word in ("output_", "quantize", "pot_"))
        )
        return node._replace(attributes={key: node.attributes[key] for key in kept})


TFLITE: Dialect = _TFLite("tflite")
