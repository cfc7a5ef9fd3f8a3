"""Keras's layers, and the functions between them: Keras 3's in the domain `ops`, and TensorFlow's in `tf`."""

from __future__ import annotations

import re
from dataclasses import replace

from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.traits import TRAITS
from ckptscope.model import Dialect, Family, Graph, Node, OpFacts
from ckptscope.model.facts import op
from ckptscope.model.graph import operands_by_name

RAW_OPS = "tf.raw_ops"
"""The domain of a `TensorFlowOpLayer`, which is a node of TensorFlow's own."""
_FUNCTION = r"(ops|tf)\.(\w+\.)?"
_TABLE = {
    "Identity|ActivityRegularization|Gaussian(Noise|Dropout)|Random(?!Crop)[A-Z].*": op(Family.IDENTITY),
    f"Cast|{_FUNCTION}[Cc]ast": op(Family.CAST),
    ".*Dropout.*": op(Family.DROPOUT),
    f"Reshape|Flatten|{_FUNCTION}([Rr]eshape|[Ss]queeze|[Ee]xpand_?[Dd]ims)": op(Family.RESHAPE),
    f"Permute|{_FUNCTION}[Tt]ranspose": op(Family.TRANSPOSE),
    f"Cropping.D|{_FUNCTION}([Gg]et[Ii]tem|[Ss]plit)": op(Family.SLICE),
    f"Concatenate|{_FUNCTION}([Cc]oncat.*|[Ss]tack)": op(Family.CONCAT),
    f"ZeroPadding.D|{_FUNCTION}[Pp]ad": op(Family.PAD),
    "Embedding": op(Family.LOOKUP),
    f"{_FUNCTION}[Ss]hape": op(Family.SHAPE),
    "Dense": op(Family.MATMUL, "", "ni", "io"),
    f"EinsumDense|Dot|{_FUNCTION}([Mm]atmul|[Ee]insum)": op(Family.MATMUL),
    "Conv.D": op(Family.CONV, "", "n*i", "*io"),
    "Conv.DTranspose": op(Family.CONV, "", "", "*oi"),
    "(Depthwise|Separable)Conv.D|LocallyConnected.D": op(Family.CONV),
    "LSTM|ConvLSTM.D": op(Family.RECURRENT)._replace(gates="ifco"),
    "GRU": op(Family.RECURRENT)._replace(gates="zrn"),
    "SimpleRNN": op(Family.RECURRENT)._replace(gates="h"),
    ".*Pooling.D": op(Family.POOL),
    "UpSampling.D|Resizing": op(Family.RESIZE),
    ".*Normalization": op(Family.NORM),
    "Softmax": op(Family.SOFTMAX),
    "Activation|.*ReLU|ELU": op(Family.ACTIVATION),
    f"({_FUNCTION})?[Aa]dd": op(Family.ADD),
    f"({_FUNCTION})?[Ss]ubtract": op(Family.SUBTRACT),
    f"({_FUNCTION})?[Mm]ultiply|Rescaling": op(Family.MULTIPLY),
    f"{_FUNCTION}((True)?[Dd]ivide|truediv)": op(Family.DIVIDE),
    f"{_FUNCTION}(reduce_.*|Mean|Sum|Max|Min)": op(Family.REDUCE),
}
_OPERANDS = {
    **{name: name for name in ("kernel", "bias", "gamma", "beta", "mean", "variance")},
    "recurrent_kernel": "recurrent",
    "moving_mean": "mean",
    "moving_variance": "variance",
    "depthwise_kernel": "kernel",
    "pointwise_kernel": "kernel",
    "embeddings": "data",
}
_MODULE = re.compile(r"^(compat\.v[12]\.(?!image))?((math|nn|linalg|__operators__)\.)?")
_CODE = "its code is Python's, and nothing in a model file is executed"


class _Keras(Dialect):
    table = _TABLE
    traits = TRAITS
    nodes_are_layers = True
    kernel_layout = "hwio"
    names_arguments = True
    keeps_layers = True

    def op_facts(self, op: str, domain: str = "") -> OpFacts:
        return TENSORFLOW.op_facts(op) if domain == RAW_OPS else super().op_facts(op, domain)

    def facts(self, node: Node) -> OpFacts:
        if node.domain == RAW_OPS:
            return TENSORFLOW.facts(node._replace(domain=""))
        facts, stated = super().facts(node), node.attributes
        first = "indices" if facts.family is Family.LOOKUP else "data"
        facts = facts._replace(operands=operands_by_name(node, {"inputs": first, **_OPERANDS}))
        match facts.family:
            case Family.CONV if facts.layouts:
                is_first = stated.get("data_format") == "channels_first" and facts.layouts[0]
                groups = stated.get("groups")
                layouts = ("ni*", facts.layouts[1]) if is_first else facts.layouts
                return facts._replace(layouts=layouts, groups=groups if isinstance(groups, int) else 1)
            case Family.NORM if isinstance(epsilon := stated.get("epsilon"), float):
                return facts._replace(epsilon=epsilon)
        return facts

    def implementation(self, node: Node) -> tuple[Dialect, str, str]:
        """A function has one adapter for both libraries, under its name in lower case with no underscores."""
        if node.domain in ("ops", "tf"):
            return self, "ops", _MODULE.sub("", node.op).replace("_", "").lower()
        return (TENSORFLOW, "", node.op) if node.domain == RAW_OPS else super().implementation(node)

    def as_compared(self, graph: Graph) -> Graph:
        """Layers that serve only training go. So do layers' options, which are compared as settings."""
        sources: dict[str, str] = {}
        nodes = []
        for node in graph.nodes:
            node = node._replace(inputs=tuple(sources.get(name, name) for name in node.inputs))
            if not node.domain and node.inputs and graph.family(node) in (Family.IDENTITY, Family.DROPOUT):
                sources[node.outputs[0]] = node.inputs[0]
            else:
                op = "Functional" if node.op in ("Model", "Sequential") else node.op
                nodes.append(node if node.domain else node._replace(op=op, attributes={}))
        return replace(graph, nodes=tuple(nodes), outputs=tuple(sources.get(n, n) for n in graph.outputs))

    def why_not_run(self, node: Node) -> str | None:
        if node.op == "Lambda" or node.domain == "custom":
            return _CODE
        return None if node.domain else "this layer is not supported"


KERAS: Dialect = _Keras("keras")
