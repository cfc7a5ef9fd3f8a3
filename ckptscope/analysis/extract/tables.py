"""What fills the lookup tables that a cut of a TensorFlow graph reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ckptscope.analysis.extract.inlining import called_function, inline
from ckptscope.analysis.extract.nodes import tf_constant, tf_node, unused_name
from ckptscope.errors import UnsupportedError
from ckptscope.model import Graph, Model, Node
from ckptscope.model.pruning import prune

_USUAL_NAME = "init_all_tables"


def with_table_setup(model: Model, nodes: Sequence[Node]) -> tuple[Graph, str | None]:
    """The model's graph with a node that fills just the tables among `nodes`, and that node's name."""
    graph = model.require_graph()
    tables = [node for node in nodes if _is_table(node)]
    if not tables:
        return graph, None
    fillers = {step: set(map(_identity, _tables_of(graph, step))) for step in _steps(model)}
    steps: dict[str, None] = {}
    added: list[Node] = []
    for table in tables:
        if table.name in model.tables:
            added += _restoring(table, model)
            steps[added[-1].name] = None
        elif found := [step for step, filled in fillers.items() if _identity(table) in filled]:
            steps.update(dict.fromkeys(found))
        elif not table.op.startswith("Mutable"):
            raise UnsupportedError(
                f"the graph does not say how to fill the lookup table {table.name!r}",
                where=model.path,
                hint="Cut after the lookup, by naming its result with --input.",
            )
    for step in steps:  # At the top level, a reader of the file can see what they are.
        if step in graph.by_name and called_function(graph.by_name[step], graph):
            graph = inline(graph, graph.by_name[step])
    kept = {node.name: node for node in graph.nodes if (node.name, node.op) != (_USUAL_NAME, "NoOp")}
    setup = Node(unused_name(_USUAL_NAME, kept), "NoOp", control_inputs=tuple(steps))
    return replace(graph, nodes=(*kept.values(), *added, setup)), setup.name


def _is_table(node: Node) -> bool:
    return node.op.startswith(("HashTable", "MutableHashTable", "MutableDenseHashTable"))


def _identity(table: Node) -> str:
    return table.attributes.get("shared_name") or table.name


def _tables_of(graph: Graph, step: str) -> Iterator[Node]:
    return filter(_is_table, prune(graph, (), targets=[step]).nodes)


def _steps(model: Model) -> Iterator[str]:
    """The model's setup ops, with each group of them taken apart."""
    nodes = model.require_graph().by_name
    queue, seen = list(model.setup_ops), set(model.setup_ops)
    for name in queue:
        if nodes[name].op == "NoOp":
            fresh = [each for each in nodes[name].control_inputs if each in nodes and each not in seen]
            seen.update(fresh)
            queue += fresh
        else:
            yield name


def _restoring(table: Node, model: Model) -> list[Node]:
    """Nodes that give a mutable table its stored contents; the last is the one to run."""
    taken = model.require_graph().by_name
    keys, values = model.tables[table.name]
    names = [unused_name(f"{table.name}/{part}", taken) for part in ("keys", "values", "import")]
    op = "LookupTableImportV2" if table.op.endswith("V2") else "LookupTableImport"
    inputs = [*table.outputs, f"{names[0]}:0", f"{names[1]}:0"]
    filling = tf_node(names[2], op, inputs, 0, Tin=keys.dtype, Tout=values.dtype)
    return [tf_constant(names[0], keys), tf_constant(names[1], values), filling]
