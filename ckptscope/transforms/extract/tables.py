"""Lookup tables, with their contents as constants, so that a part needs no vocabulary file."""

from collections.abc import Sequence
from dataclasses import replace

from ckptscope.errors import RunError, UnsupportedError
from ckptscope.model import Family, Model, Node, Tensor
from ckptscope.runtime.session import Session
from ckptscope.transforms.extract.nodes import tf_constant, tf_node, unused_name

_USUAL_NAME = "init_all_tables"


def table_setup(model: Model, part: Sequence[Node]) -> list[Node]:
    """Nodes that fill the tables of `part`. Running the last one runs them all."""
    tables = [node for node in part if model.require_graph().family(node) is Family.TABLE]
    if not tables:
        return []
    taken = {node.name for node in part}
    nodes, steps = [], []
    for table, (keys, values) in zip(tables, _contents(model, tables), strict=True):
        names = [unused_name(f"{table.name}/{word}", taken) for word in ("keys", "values", "fill")]
        inputs = [*table.outputs, f"{names[0]}:0", f"{names[1]}:0"]
        if table.op.startswith("Mutable"):
            op, types = "LookupTableImport", {"Tin": keys.dtype, "Tout": values.dtype}
        else:
            op, types = "InitializeTable", {"Tkey": keys.dtype, "Tval": values.dtype}
        nodes += [tf_constant(names[0], keys), tf_constant(names[1], values)]
        nodes.append(tf_node(names[2], op + _version(table), inputs, 0, **types))
        steps.append(names[2])
    return [*nodes, Node(unused_name(_USUAL_NAME, taken), "NoOp", control_inputs=tuple(steps))]


def _version(table: Node) -> str:
    return "V2" if table.op.endswith("V2") else ""


def _contents(model: Model, tables: Sequence[Node]) -> list[tuple[Tensor, Tensor]]:
    """The keys and values as stored, or else as the model's own setup leaves them."""
    graph = model.require_graph()
    exports = [
        tf_node(
            unused_name(f"{t.name}/export", graph.by_name), f"LookupTableExport{_version(t)}", t.outputs, 2
        )
        for t in tables
    ]
    session = Session(replace(model, graph=replace(graph, nodes=(*graph.nodes, *exports))))

    def computed(table: Node, export: Node) -> tuple[Tensor, Tensor]:
        try:
            keys, values = session.run(export.outputs)
        except RunError as error:
            raise UnsupportedError(
                f"the lookup table {table.name!r} cannot be filled: {error.message}",
                where=model.path,
                hint="Cut after the lookup, by naming its result with `input=`.",
            ) from error
        return Tensor.from_array(table.name, keys), Tensor.from_array(table.name, values)

    return [
        model.tables.get(t.name) or computed(t, export) for t, export in zip(tables, exports, strict=True)
    ]
