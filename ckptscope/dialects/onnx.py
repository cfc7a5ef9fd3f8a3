"""ONNX's ops, and those that onnxruntime adds."""

from __future__ import annotations

import re

from ckptscope.dialects.traits import TRAITS
from ckptscope.model import Dialect, Family, Node, NodeRole, OpFacts
from ckptscope.model.facts import op

_QUANTIZED = "data scale zero_point "
_QUANTIZED_PAIR = "data scale zero_point kernel scale zero_point"
_RECURRENT = op(Family.RECURRENT, "data kernel recurrent bias")
_QUANTIZED_OP = r"(?:QLinear|DynamicQuantize|Q(?=[A-Z][a-z]))?(\w+?)(?:Integer|BlockQuantized)?"
_IMPLIED = {"channels_last": 0, "auto_pad": "NOTSET", "group": 1}
_TABLE = {
    "Constant": op(Family.CONSTANT),
    "Identity": op(Family.IDENTITY),
    "Cast": op(Family.CAST),
    "(com.microsoft.)?DequantizeLinear": op(Family.DEQUANTIZE, "data scale zero_point"),
    "(com.microsoft.)?(Dynamic)?QuantizeLinear": op(Family.QUANTIZE, "data scale zero_point"),
    "If": op(Family.BRANCH),
    "Loop|Scan|SequenceMap": op(Family.LOOP),
    "Reshape": op(Family.RESHAPE, "data shape"),
    "Flatten|Squeeze|Unsqueeze": op(Family.RESHAPE),
    "Transpose": op(Family.TRANSPOSE),
    "Slice|Split": op(Family.SLICE),
    "Concat": op(Family.CONCAT),
    "Pad": op(Family.PAD, "data setting setting setting"),
    "Expand|Tile": op(Family.REPEAT),
    "Gather": op(Family.LOOKUP, "data indices"),
    "OneHot": op(Family.ONE_HOT, "indices depth setting"),
    "Shape|Size": op(Family.SHAPE),
    "ConstantOfShape": op(Family.FILL),
    "MatMul|Gemm": op(Family.MATMUL, "data kernel bias", "oi", "io"),
    "MatMulInteger": op(Family.MATMUL, "data kernel zero_point zero_point", "oi", "io"),
    "QLinearMatMul": op(Family.MATMUL, f"{_QUANTIZED_PAIR} scale zero_point"),
    "com.microsoft.QGemm": op(Family.MATMUL, f"{_QUANTIZED_PAIR} bias scale zero_point"),
    "com.microsoft.DynamicQuantizeMatMul": op(Family.MATMUL, "data kernel scale zero_point bias", "oi", "io"),
    "com.microsoft.MatMulIntegerToFloat": op(
        Family.MATMUL, "data kernel scale scale zero_point zero_point bias", "oi", "io"
    ),
    "com.microsoft.MatMulNBits": op(Family.MATMUL, "data kernel scale zero_point setting bias"),
    "com.microsoft.MatMul(Bnb4|FpQ4)": op(Family.MATMUL, "data kernel scale"),
    "com.microsoft.QAttention": op(
        Family.OTHER, "data kernel bias scale scale setting zero_point zero_point"
    ),
    "com.microsoft.QLinear(Add|Mul)": op(Family.OTHER, f"{_QUANTIZED * 2} scale zero_point"),
    "com.microsoft.QLinearWhere": op(Family.OTHER, f"setting {_QUANTIZED * 2} scale zero_point"),
    "com.microsoft.QLinearConcat": op(Family.OTHER, f"scale zero_point {_QUANTIZED * 16}"),
    "com.microsoft.QLinear.*Pool": op(Family.POOL, f"{_QUANTIZED} scale zero_point"),
    "com.microsoft.QLinear(Sigmoid|LeakyRelu)": op(Family.ACTIVATION, f"{_QUANTIZED} scale zero_point"),
    "com.microsoft.QLinear(Softmax|ReduceMean)": op(Family.OTHER, f"{_QUANTIZED} scale zero_point"),
    "Einsum|com.microsoft.(Fused)?(MatMul.*|Gemm)": op(Family.MATMUL),
    "Where": op(Family.SELECT),
    "Conv": op(Family.CONV, "data kernel bias", "ni*", "oi*"),
    "ConvTranspose": op(Family.CONV, "data kernel bias", "", "io*"),
    "ConvInteger": op(Family.CONV, "data kernel zero_point zero_point", "ni*", "oi*"),
    "(com.microsoft.)?QLinearConv": op(Family.CONV, f"{_QUANTIZED_PAIR} scale zero_point bias"),
    "com.microsoft.FusedConv": op(Family.CONV),
    "(com.microsoft.DynamicQuantize)?LSTM": _RECURRENT._replace(gates="iofc"),
    "GRU": _RECURRENT._replace(gates="zrn"),
    "RNN": _RECURRENT._replace(gates="h"),
    ".*Pool": op(Family.POOL),
    "Resize|Upsample": op(Family.RESIZE, "data setting setting setting"),
    "BatchNormalization": op(Family.NORM, "data gamma beta mean variance"),
    "(Layer|Instance|Group|RMS)Normalization": op(Family.NORM, "data gamma beta"),
    ".*Normalization": op(Family.NORM),
    "Clip": op(Family.ACTIVATION, "data setting setting"),
    ".*[Ee]lu|(Hard)?(Sigmoid|Swish)|Tanh|Softplus|Softsign|Mish": op(Family.ACTIVATION),
    "(Log)?Softmax": op(Family.SOFTMAX),
    "Dropout": op(Family.DROPOUT, "data rate setting"),
    "Reduce.*": op(Family.REDUCE),
    "Add|Sum": op(Family.ADD),
    "Sub": op(Family.SUBTRACT),
    "Mul": op(Family.MULTIPLY),
    "Div": op(Family.DIVIDE),
    "Neg|Abs": op(Family.SIGN),
    "Floor": op(Family.FLOOR),
    "Pow": op(Family.MATH, "data setting"),
    "Exp|Log|Sqrt|Mean": op(Family.MATH),
    "NonMaxSuppression": op(Family.OTHER, "data data setting setting setting"),
    "Range": op(Family.OTHER, "setting setting setting"),
    "ai.onnx.preview.training.Gradient": OpFacts(role=NodeRole.GRADIENT),
    "ai.onnx.preview.training..*": OpFacts(role=NodeRole.OPTIMIZER),
}


class _Onnx(Dialect):
    table = _TABLE
    traits = TRAITS
    channels_first = True
    kernel_layout = "oihw"
    captures_values = True
    default_domain = "ai.onnx"

    def facts(self, node: Node) -> OpFacts:
        facts, stated = super().facts(node), node.attributes
        match facts.family:
            case Family.MATMUL if facts.layouts:
                turned = zip(facts.layouts, (stated.get("transA"), stated.get("transB")), strict=True)
                return facts._replace(layouts=tuple(axes[::-1] if flag else axes for axes, flag in turned))
            case Family.CONV:
                return facts._replace(groups=stated.get("group", 1))
            case Family.LOOKUP:
                return facts._replace(axis=stated.get("axis", 0))
            case Family.TRANSPOSE:
                return facts._replace(permutation=stated.get("perm"))
            case Family.NORM:
                return facts._replace(epsilon=stated.get("epsilon", 1e-5))
        return facts

    def unquantized(self, node: Node) -> Node:
        family = self.op_facts(node.op, node.domain).family
        if family is Family.MATMUL and node.op != "Einsum":
            return Node(node.name, "MatMul")
        found = re.fullmatch(_QUANTIZED_OP, node.op)
        if family in (Family.QUANTIZE, Family.DEQUANTIZE) or not found:
            return node
        stated = {k: v for k, v in node.attributes.items() if _IMPLIED.get(k) != v and k != "opset"}
        return Node(node.name, found[1], attributes=stated, domain=node.domain if found[1] == node.op else "")


ONNX: Dialect = _Onnx("onnx")
