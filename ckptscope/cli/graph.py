"""`ckptscope graph`."""

from typing import Annotated, Literal

import typer

from ckptscope.analysis.graph.diagram import Diagram, diagram
from ckptscope.analysis.graph.nodes import NodeDetail, describe_node, find_node, nodes_of_op
from ckptscope.analysis.graph.summary import overview
from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    GraphOption,
    JsonFlag,
    ModelArgument,
    ModelOption,
)
from ckptscope.cli.output import is_terminal, note, output_width, print_json, print_lines
from ckptscope.errors import UsageError
from ckptscope.model import Graph, Model
from ckptscope.render.graph.diagram import dot_lines, mermaid_lines
from ckptscope.render.graph.nodes import node_lines, op_lines
from ckptscope.render.graph.overview import overview_lines

EXAMPLES = (
    "ckptscope graph model-330000",
    "ckptscope graph model.onnx --layers --dim sequence=128",
    "ckptscope graph model.onnx --node conv1 --depth 2",
    "ckptscope graph model.onnx --op Softmax",
    "ckptscope graph model-330000 --format dot | dot -Tsvg > graph.svg",
)


def graph(
    path: ModelArgument = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NAME", help="Show one node, by its name or an output's.")
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(
            "--depth", metavar="N", min=1, help="Steps around --node, or else a diagram's levels of scopes."
        ),
    ] = None,
    op: Annotated[str | None, typer.Option("--op", metavar="TYPE", help="List the nodes of this op.")] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Draw the model's flow, with each layer's shape and cost.")
    ] = False,
    dim: Annotated[
        list[str] | None,
        typer.Option(
            "--dim", metavar="NAME=N", help="For --layers, size a dimension: its name, batch, or T[AXIS]."
        ),
    ] = None,
    signature: Annotated[
        str | None, typer.Option("--signature", metavar="S", help="For --layers, the signature to use.")
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="For --layers, do not fold repeated blocks.")
    ] = False,
    form: Annotated[
        Literal["text", "dot", "mermaid"], typer.Option("--format", help="Text, or a diagram's source.")
    ] = "text",
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph_file: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Show a graph's inputs, outputs and ops, its layers, or one node with its neighbours."""
    if layers and (node is not None or op is not None or depth is not None or form != "text"):
        raise UsageError("--layers does not go with --node, --op, --depth or --format", hint="Leave one out.")
    if not layers and (dim or signature or show_all):
        raise UsageError("--dim, --signature and --all are for the layers", hint="Add --layers.")
    if node is not None and op is not None:
        raise UsageError("--node and --op do not go together", hint="Leave one out.")
    if form != "text" and (as_json or op is not None):
        other = "--json" if as_json else "--op"
        raise UsageError(f"--format {form} and {other} do not go together", hint="Leave one out.")
    if depth is not None and node is None and form == "text":
        raise UsageError("--depth has nothing to act on", hint="Add --node NAME, or --format dot or mermaid.")
    with open_chosen(
        path, model_option, graph=graph_file, follow_links=follow_links, adapter=adapter
    ) as model:
        warn_of_problems(model)
        top = model.require_graph()
        if layers:
            _show_layers(model, dim, signature, folds=not show_all, as_json=as_json)
            return
        detail = None if node is None else describe_node(top, find_node(top, node), depth or 1)
        matches = None if op is None else nodes_of_op(top, op)
        if form != "text":
            drawing = _draw(top, detail, depth)
            print_lines(dot_lines(drawing) if form == "dot" else mermaid_lines(drawing))
        elif as_json:
            asked = {"node": detail} if detail else {"matches": matches} if matches else {}
            print_json(overview(model).json() | asked)
        elif detail:
            print_lines(node_lines(detail))
        elif matches:
            print_lines(op_lines(matches))
        else:
            print_lines(overview_lines(overview(model), output_width(), fold=is_terminal()))


def _show_layers(
    model: Model, dim: list[str] | None, signature: str | None, *, folds: bool, as_json: bool
) -> None:
    from ckptscope.analysis.graph.layers.flow import flow_of
    from ckptscope.cli.run_options import chosen_sizes
    from ckptscope.render.graph.layers import layer_lines

    flow = flow_of(model, chosen_sizes(dim), signature)
    note(*flow.notes)
    if as_json:
        print_json(overview(model).json() | flow.json())
    else:
        print_lines(layer_lines(flow, output_width(), folds=folds))


def _draw(top: Graph, detail: NodeDetail | None, depth: int | None) -> Diagram:
    if detail is None:
        drawing = diagram(top, depth=depth)
        if depth is None and drawing.depth is not None:
            note(f"scopes are folded at level {drawing.depth}; --depth {drawing.depth + 1} shows more")
        return drawing
    scope = detail.placed.scope
    around = {other.name.removeprefix(scope.prefix) for other in (*detail.before, *detail.after)}
    return diagram(scope.graph, only={detail.placed.node.name, *around})
