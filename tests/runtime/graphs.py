"""Small TensorFlow graphs made directly in the common model."""

import numpy as np

from ckptscope import Session
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.model import Graph, Model, Node, Tensor


def tf_node(name, op, *inputs, outputs=1, **attributes):
    """Inputs are written as in a GraphDef: `a`, `a:1` or `^a`."""
    return Node(
        name,
        op,
        inputs=tuple(i if ":" in i else f"{i}:0" for i in inputs if not i.startswith("^")),
        outputs=tuple(f"{name}:{number}" for number in range(outputs)),
        attributes=attributes,
        control_inputs=tuple(i[1:] for i in inputs if i.startswith("^")),
    )


def tf_const(name, value, *controls):
    return tf_node(name, "Const", *controls, value=Tensor.from_array(name, value))


def tf_model(*nodes, functions=(), producer=1500, **parts):
    inputs = tuple(node.outputs[0] for node in nodes if node.op == "Placeholder")
    library = {function.key: function for function in functions}
    graph = Graph(TENSORFLOW, nodes, inputs=inputs, opsets={"": producer}, functions=library)
    return Model("graph.pb", "tf-graph", graph=graph, **parts)


def run_tf_op(op, *values, outputs=1, device="cpu", **attributes):
    """The outputs of one op on these values, as a list."""
    constants = [tf_const(f"in{number}", np.asarray(value)) for number, value in enumerate(values)]
    node = tf_node("op", op, *(constant.name for constant in constants), outputs=outputs, **attributes)
    return Session(tf_model(*constants, node), device).run(list(node.outputs))
