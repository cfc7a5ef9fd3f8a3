"""Where a table's contents are kept: in a vocabulary file beside the model, or in the checkpoint."""

import os
import re

from ckptscope.model import Graph, Model, Node
from ckptscope.model.nesting import scopes
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.state import sharing_key
from ckptscope.sources import Location, location_of


def read_asset(model: Model, path: bytes) -> bytes:
    """A graph may name any path, but only the model's own files are read."""
    source = _find_asset(model, os.fsdecode(path)).open()
    try:
        return source.span(0, source.size, "vocabulary").read()
    finally:
        source.close()


def _find_asset(model: Model, path: str) -> Location:
    for asset in model.assets.values():
        if str(asset) == path:
            return asset
    name, home = re.split(r"[/\\]", path)[-1], location_of(model.path)
    neighbour = home / "model" if home.is_dir() else home
    for relative in (f"assets/{name}", name):
        if (found := neighbour.inside(relative)).is_file():
            return found
    raise OpError(f"the vocabulary {path!r} is not among the model's files: copy it into {neighbour.parent}")


def saved_contents(model: Model, table: Node) -> tuple[HostArray, HostArray] | None:
    """The keys and values that the graph's saver would restore into a mutable table."""
    top = model.require_graph()
    graphs = {}
    for scope in scopes(top):
        graphs[scope.path] = scope.graph
        for node in scope.graph.nodes:
            if not node.op.startswith("LookupTableImport") or len(node.inputs) != 3:
                continue
            way = [(graphs[scope.path[:depth]], call) for depth, (call, _) in enumerate(scope.path)]
            handle, keys, values = (_origin(scope.graph, value, way) for value in node.inputs)
            if handle and keys and values and sharing_key(handle[1]) == sharing_key(table):
                names = _restored_name(*keys), _restored_name(*values)
                if names[0] and names[1] and model.tensors:
                    return model.tensors[names[0]].numpy(), model.tensors[names[1]].numpy()
    return None


def _origin(graph: Graph, value: str, way: list[tuple[Graph, str]]) -> tuple[Graph, Node, str] | None:
    """What makes a value, looking through identities and out of the calls on the `way` to its graph."""
    way, seen = way.copy(), set()
    while (graph, value) not in seen:
        seen.add((graph, value))
        if way and value in graph.inputs:
            position = graph.inputs.index(value) - len(graph.inputs)
            graph, call = way.pop()
            value = graph.by_name[call].inputs[position]
        elif (node := graph.producers.get(value)) and node.op == "Identity":
            value = node.inputs[0]
        else:
            return (graph, node, value) if node else None
    return None


def _restored_name(graph: Graph, node: Node, value: str) -> str | None:
    names = _origin(graph, node.inputs[1], []) if node.op.startswith("Restore") else None
    if names is None or names[1].op != "Const":
        return None
    return (
        names[1].attributes["value"].numpy().flat[node.outputs.index(value)].decode(errors="surrogateescape")
    )
