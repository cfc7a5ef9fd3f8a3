"""A cut of an ONNX graph as a model of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ckptscope.analysis.graph.ports import Port
from ckptscope.model import Graph, ValueType
from ckptscope.model.walk import graphs_within, prune
from ckptscope.transforms.extract.nodes import sorted_nodes, unused_name

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def onnx_part(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]) -> Graph:
    fed = dict.fromkeys(port.name for port in inputs)
    cut = prune(graph, [port.name for port in outputs], fed=fed)
    read = set(cut.sources) - fed.keys()
    initializers = {name: tensor for name, tensor in graph.initializers.items() if name in read}
    lists_all = graph.details["ir_version"] < _FIRST_IR_WITH_PLAIN_INITIALIZERS
    listed = {*initializers} if lists_all else {*graph.declared_inputs}
    defaults = {
        name: graph.types.get(name) or ValueType(tensor.dtype, tensor.shape)
        for name, tensor in initializers.items()
        if name in listed
    }
    # A node that is needed for another of its outputs must not make a fed value a second time.
    nodes = [
        node._replace(
            outputs=tuple(
                unused_name(f"{v}_unused", graph.producers) if v in fed else v for v in node.outputs
            )
        )
        for node in cut.nodes
    ]
    part = replace(graph, nodes=tuple(nodes), initializers=initializers, infer_types=None)
    bodies = graphs_within(part, graph.functions)
    is_retyped = any(port.note == "given" for port in inputs)  # The stated shapes may then not hold.
    inner: Mapping[str, ValueType] = {} if is_retyped else graph.types
    return replace(
        part,
        nodes=tuple(sorted_nodes(part)),
        inputs=tuple(fed),
        details={**graph.details, "inputs": (*fed, *defaults)},
        outputs=tuple(port.name for port in outputs),
        types={name: inner[name] for name in part.producers if name in inner}
        | defaults
        | {port.name: port.type for port in (*outputs, *inputs)},
        functions={key: function for key, function in graph.functions.items() if function.body in bodies},
    )
