"""`ckptscope graph`."""

from enum import StrEnum
from typing import Annotated

import typer

from ckptscope.analysis.graph.diagram import Diagram, diagram
from ckptscope.analysis.graph.nodes import describe_node, find_node, nodes_of_op
from ckptscope.analysis.graph.summary import overview
from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import FollowLinksFlag, GraphOption, JsonFlag, ModelArgument, ModelOption
from ckptscope.cli.output import is_terminal, note, output_width, print_json, print_lines
from ckptscope.errors import UsageError
from ckptscope.model import Graph, Model
from ckptscope.render.graph.diagram import dot_lines, mermaid_lines
from ckptscope.render.graph.nodes import node_lines, op_lines
from ckptscope.render.graph.overview import overview_lines

EXAMPLES = (
    "ckptscope graph model-330000",
    "ckptscope graph model.onnx --node conv1 --depth 2",
    "ckptscope graph model.onnx --op Softmax",
    "ckptscope graph model-330000 --format dot | dot -Tsvg > graph.svg",
)


class Format(StrEnum):
    TEXT = "text"
    DOT = "dot"
    MERMAID = "mermaid"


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
    form: Annotated[Format, typer.Option("--format", help="Text, or a diagram's source.")] = Format.TEXT,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph_file: GraphOption = None,
    follow_links: FollowLinksFlag = False,
) -> None:
    """Show a graph's inputs, likely outputs and ops, or one node with its neighbours."""
    if node is not None and op is not None:
        raise UsageError("--node and --op do not go together", hint="Leave one out.")
    if form is not Format.TEXT and (as_json or op is not None):
        other = "--json" if as_json else "--op"
        raise UsageError(f"--format {form} and {other} do not go together", hint="Leave one out.")
    if depth is not None and node is None and form is Format.TEXT:
        raise UsageError("--depth has nothing to act on", hint="Add --node NAME, or --format dot or mermaid.")
    with open_chosen(path, model_option, graph=graph_file, follow_links=follow_links) as model:
        warn_of_problems(model)
        if form is not Format.TEXT:
            drawing = _draw(model.require_graph(), node, depth)
            print_lines(dot_lines(drawing) if form is Format.DOT else mermaid_lines(drawing))
        elif as_json:
            _print_json(model, node, op, depth or 1)
        else:
            _print_text(model, node, op, depth or 1)


def _draw(top: Graph, node: str | None, depth: int | None) -> Diagram:
    if node is None:
        drawing = diagram(top, depth=depth)
        if depth is None and drawing.depth is not None:
            note(f"scopes are folded at level {drawing.depth}; --depth {drawing.depth + 1} shows more")
        return drawing
    detail = describe_node(top, find_node(top, node), depth or 1)
    scope = detail.placed.scope
    around = {other.name.removeprefix(scope.prefix) for other in (*detail.before, *detail.after)}
    return diagram(scope.graph, only={detail.placed.node.name, *around})


def _print_json(model: Model, node: str | None, op: str | None, depth: int) -> None:
    top = model.require_graph()
    result = overview(model).json()
    if node is not None:
        result["node"] = describe_node(top, find_node(top, node), depth).json()
    if op is not None:
        result["matches"] = [placed.json() for placed in nodes_of_op(top, op)]
    print_json(result)


def _print_text(model: Model, node: str | None, op: str | None, depth: int) -> None:
    top = model.require_graph()
    if node is not None:
        print_lines(node_lines(describe_node(top, find_node(top, node), depth)))
    elif op is not None:
        print_lines(op_lines(nodes_of_op(top, op)))
    else:
        print_lines(overview_lines(overview(model), output_width(), fold=is_terminal()))
