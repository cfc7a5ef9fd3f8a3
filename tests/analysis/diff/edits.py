"""Models to compare: made of arrays, or ONNX files with faults planted and names lost."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ckptscope
from ckptscope.model import Model, Tensor, TensorMap
from tests.support import FIXTURES, expected

PAIR = FIXTURES / "converted-pair"
TRUTH = expected("converted-pair")["truth"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def model_of(arrays, format="npz"):
    return Model("model", format, TensorMap(Tensor.from_array(*item) for item in arrays.items()))


class Edited:
    def __init__(self, source=PAIR / "good.onnx"):
        self.proto = onnx.load(source)
        self.graph = self.proto.graph
        self.names = {}
        """What each value is called once it is opened."""

    def node(self, output):
        return next(node for node in self.graph.node if node.output[0] == output)

    def set(self, output, op=None, **attributes):
        node = self.node(output)
        kept = [each for each in node.attribute if each.name not in attributes]
        node.ClearField("attribute")
        node.attribute.extend(kept + [helper.make_attribute(*item) for item in attributes.items()])
        node.op_type = op or node.op_type

    def weight(self, output, at, change):
        tensor = next(each for each in self.graph.initializer if each.name == self.node(output).input[at])
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))

    def open(self, folder):
        """With shuffled numbers for names."""
        graph = self.graph
        values = sorted({name for node in graph.node for name in (*node.input, *node.output) if name})
        self.names = dict(
            zip(values, map(str, np.random.default_rng(0).permutation(len(values))), strict=True)
        )
        for node in graph.node:
            node.name = ""
            node.input[:] = [self.names.get(name, "") for name in node.input]
            node.output[:] = [self.names.get(name, "") for name in node.output]
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = self.names.get(value.name, value.name)
        graph.ClearField("value_info")
        onnx.save(self.proto, folder / "edited.onnx")
        return ckptscope.open(folder / "edited.onnx")


def onnx_model(path, nodes, shape, dtype=np.float32, **weights):
    """From `x` to the last node's output. A node is its op, output, inputs and maybe attributes."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs.split(), [output], **dict(*rest))
            for op, output, inputs, *rest in nodes
        ],
        "graph",
        [helper.make_tensor_value_info("x", code, shape)],
        [helper.make_empty_tensor_value_info(nodes[-1][1])],
        [numpy_helper.from_array(np.asarray(values, dtype), name) for name, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return ckptscope.open(path)


def folded_pair(folder, epsilon, offset=0):
    """A convolution with a normalization whose epsilon is 1e-3, and the two folded with this `epsilon`."""
    w, (scale, shift, mean, variance) = normal(4, 3, 3, 3), np.abs(normal(4, 4)) + 0.3
    nodes = [
        ("Conv", "c", "x w"),
        ("BatchNormalization", "n", "c s b m v", {"epsilon": 1e-3}),
        ("Relu", "y", "n"),
    ]
    a = onnx_model(folder / "a.onnx", nodes, [1, 3, 8, 8], w=w, s=scale, b=shift, m=mean, v=variance)
    gain = scale / np.sqrt(variance + epsilon)
    weights = {"w": w * gain[:, None, None, None], "b": shift - mean * gain + offset}
    nodes = [("Conv", "folded", "x w b"), ("Relu", "y", "folded")]
    return a, onnx_model(folder / "b.onnx", nodes, [1, 3, 8, 8], **weights)
