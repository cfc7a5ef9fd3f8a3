"""A cut of a TensorFlow graph as a frozen graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ckptscope.analysis.graph.ports import Port
from ckptscope.errors import NotFoundError, UnsupportedError, quote_names
from ckptscope.model import Family, Graph, Model, Node, Shape, Tensor, Variable
from ckptscope.model.walk import prune
from ckptscope.runtime.state import sharing_key
from ckptscope.transforms.extract.freezing import Freezer, Frozen
from ckptscope.transforms.extract.nodes import tf_constant, tf_node, unused_name
from ckptscope.transforms.extract.tables import table_setup

_HANDLE_OP = "VarHandleOp"


def tensorflow_part(model: Model, inputs: Sequence[Port], outputs: Sequence[Port]) -> tuple[Graph, list[str]]:
    """The graph, and what its user must know to run it."""
    graph = model.require_graph()
    fed, wanted = {port.name: port for port in inputs}, [port.name for port in outputs]
    kept = {node.name for node in prune(graph, wanted, fed=fed).nodes}
    variables = _variables(model, kept | {value.removesuffix(":0") for value in fed})
    stored = _stored_values(model, {name: each for name, each in variables.items() if name in kept})
    nodes = [new for node in graph.nodes for new in _at_boundary(node, kept, fed, graph)]
    nodes, warnings = _with_assets(nodes, kept, model)

    part, unfrozen = _freeze(replace(graph, nodes=tuple(nodes)), variables, graph)
    _refuse_unreachable_state(part, unfrozen - kept, model)
    nodes = [new for node in part.nodes for new in _with_values(node, stored.get(node.name), unfrozen, graph)]
    if unfrozen:
        warnings.append(
            f"the part does more than read {quote_names(sorted(unfrozen))}, so no constant can stand in: "
            "every run starts by assigning the stored values"
        )
    if setup := table_setup(model, nodes):
        warnings.append(
            f"the part has lookup tables: in TensorFlow, first run the op {setup[-1].name!r} once"
        )
    return replace(part, nodes=(*nodes, *setup), inputs=tuple(fed), outputs=tuple(wanted)), warnings


def _variables(model: Model, names: set[str]) -> dict[str, Variable]:
    """For the variables' nodes among `names`. As in a run, those that share one get the one with values."""
    nodes = model.require_graph().by_name
    stored = {sharing_key(nodes[each.node]): each for each in model.variables if each.tensor}
    return {v.node: stored.get(sharing_key(nodes[v.node]), v) for v in model.variables if v.node in names}


def _stored_values(model: Model, variables: Mapping[str, Variable]) -> dict[str, Tensor]:
    if lacking := [name for name, variable in variables.items() if variable.tensor is None]:
        raise NotFoundError(
            f"has no stored values for {quote_names(lacking, 20)}, which the part needs",
            where=model.path,
            hint="Open the graph together with its checkpoint, or name these with `input=` to feed them.",
        )
    return {name: variable.tensor for name, variable in variables.items() if variable.tensor}


def _refuse_unreachable_state(part: Graph, fed_and_updated: set[str], model: Model) -> None:
    if fed_and_updated:
        message = (
            f"the part updates {quote_names(sorted(fed_and_updated))}, which `input=` makes a plain tensor"
        )
        raise UnsupportedError(message, where=model.path, hint="Cut after the update.")
    for function in part.functions.values():
        for node in (
            node for node in function.body.nodes if node.op == _HANDLE_OP or part.family(node) is Family.TABLE
        ):
            message = f"{node.name!r}, a {node.op} in the function {function.name!r}, cannot be given values"
            raise UnsupportedError(message, where=model.path, hint="Cut after the call of that function.")


def _at_boundary(node: Node, kept: set[str], fed: Mapping[str, Port], graph: Graph) -> Iterator[Node]:
    """What stands for `node` in the part. One that is kept stays whole, as any of its outputs can be fed."""
    if node.name in kept:
        yield node._replace(control_inputs=tuple(name for name in node.control_inputs if name in kept))
        return
    places = [at for at, value in enumerate(node.outputs) if value in fed]
    if places == [0]:
        yield _placeholder(node.name, fed[node.outputs[0]])
    elif places:
        # A Placeholder has only `:0`. An IdentityN in the node's name has the later outputs as well.
        names = [unused_name(f"{node.name}/input_{at}", graph.by_name) for at in range(places[-1] + 1)]
        sources = [
            _placeholder(name, fed[value]) if value in fed else _constant(name, np.empty(0, np.float32))
            for name, value in zip(names, node.outputs, strict=False)
        ]
        yield from sources
        types = tuple(source.attributes["dtype"] for source in sources)
        yield tf_node(node.name, "IdentityN", [source.outputs[0] for source in sources], len(types), T=types)


def _placeholder(name: str, port: Port) -> Node:
    shape = port.type.shape
    dims = None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)
    return tf_node(name, "Placeholder", dtype=port.type.dtype, shape=Shape(dims))


def _constant(name: str, values: object) -> Node:
    return tf_constant(name, Tensor.from_array(name, values))


def _with_assets(nodes: list[Node], kept: set[str], model: Model) -> tuple[list[Node], list[str]]:
    """A loader of the whole model would feed each asset's path. Here it becomes a constant."""
    paths = {value.removesuffix(":0"): str(file.real()) for value, file in model.assets.items()}
    paths = {name: path for name, path in paths.items() if name in kept}
    nodes = [_constant(node.name, paths[node.name]) if node.name in paths else node for node in nodes]
    return nodes, [f"the part reads {path}, which must stay there" for path in dict.fromkeys(paths.values())]


def _freeze(part: Graph, variables: Mapping[str, Variable], whole: Graph) -> tuple[Graph, set[str]]:
    """The part with as many variables frozen as can be, and the nodes of the others."""
    sources = {
        f"{name}:0": Frozen(variable.node, dtype, whole.by_name[name].op == _HANDLE_OP)
        for name, variable in variables.items()
        if (dtype := variable.tensor.dtype if variable.tensor else variable.dtype)
    }
    unfrozen: set[str] = set()
    while True:
        freezer = Freezer(whole.functions)
        frozen = freezer.freeze(
            part, {value: each for value, each in sources.items() if each.name not in unfrozen}
        )
        if not freezer.unfrozen:
            nodes = {name for name, variable in variables.items() if variable.node in unfrozen}
            return replace(frozen, functions=freezer.functions), nodes
        unfrozen |= freezer.unfrozen


def _with_values(node: Node, tensor: Tensor | None, unfrozen: set[str], graph: Graph) -> list[Node]:
    """For a variable's node, a constant; or if it is updated, the variable once that is assigned to it."""
    if tensor is None:
        return [node]
    if node.name not in unfrozen:
        return [tf_constant(node.name, tensor)]
    names = [unused_name(f"{node.name}/{part}", graph.by_name) for part in ("variable", "stored", "reset")]
    inputs = [f"{name}:0" for name in names[:2]]
    setup = [node._replace(name=names[0], outputs=(inputs[0],)), tf_constant(names[1], tensor)]
    if node.op != _HANDLE_OP:
        return [*setup, tf_node(node.name, "Assign", inputs, T=tensor.dtype, validate_shape=False)]
    reset = tf_node(names[2], "AssignVariableOp", inputs, 0, dtype=tensor.dtype)
    handle = tf_node(node.name, "Identity", inputs[:1], T=graph.type_of(node.outputs[0]).dtype)
    return [*setup, reset, handle._replace(control_inputs=(reset.name,))]
