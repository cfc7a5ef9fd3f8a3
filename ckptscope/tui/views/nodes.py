"""The graph's nodes by scope, and the steps from one to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, TypeAlias

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.graph.nodes import Placed, find_node
from ckptscope.analysis.graph.outline import (
    Group,
    bodies_of,
    consumers,
    enclosing,
    found_within,
    is_auxiliary,
    outline,
    producers,
)
from ckptscope.analysis.inspect.search import name_test
from ckptscope.errors import NotFoundError
from ckptscope.model import Graph, Node
from ckptscope.model.nesting import Scope, inner_graphs
from ckptscope.render.graph.marks import OP_STYLE
from ckptscope.render.layout.lines import Line, Styled, accent, bold, dim, line_width
from ckptscope.render.layout.rows import abridged, cut, spread
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.node_pages import group_page, node_page
from ckptscope.tui.widgets.report import GoTo, Report
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Selected, Workspace

Item: TypeAlias = Group | Node | Placed
"""A `Placed` is in a function or subgraph, where a filter has found it."""
Place: TypeAlias = Placed | Scope
"""A node, or the top of a graph or body."""


class NodesView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter by name or op as you type", priority=True),
        Binding("m", "layers", "Layers", tooltip="Show the layers, drawn"),
        Binding("p", "producer", "Producer", tooltip="Step to the first input; Tab offers the others"),
        Binding("c", "consumer", "Consumer", tooltip="Step to the first node that reads this one"),
        Binding("b,backspace", "history(-1)", "Back", tooltip="Go back a step"),
        Binding("f", "history(1)", "Forward", tooltip="Go forward again", show=False),
        Binding("r", "app.run", "Run"),
        Binding("a", "auxiliary", "All", tooltip="Show or hide gradient, optimizer, saver and such nodes"),
        Binding("n", "app.run(True)", "NaN", tooltip="Run the node, and go to where the first NaN is made"),
        Binding("u", "leave_body", "Out", tooltip="Leave a function or subgraph, which Enter goes into"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[Item] = TreePane(self, "Nodes", "part of a name or an op")
        self.details = Report("Details")
        self.scope: Scope | None = None
        self.shows_auxiliary = False
        self._history: dict[int, list[Place]] = {-1: [], 1: []}
        """The places behind and those ahead, the nearest last."""

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    @property
    def _top(self) -> Graph:
        return self.workspace.model.require_graph()

    @property
    def place(self) -> Place | None:
        item = self.pane.list.item
        if isinstance(item, Placed):
            return item
        return Placed(self.scope, item) if self.scope and isinstance(item, Node) else self.scope

    def load(self) -> None:
        self._history = {-1: [], 1: []}
        self.workers.cancel_group(self, "navigate")
        if (graph := self.workspace.model.graph) is None:
            self.scope = None
            self.show_no_graph()
            return
        self.show_note()
        self._list(Scope(graph))

    def _list(self, scope: Scope) -> None:
        if self.scope is not None and scope.path != self.scope.path:
            self.pane.list.show(())
        self.scope, with_auxiliary = scope, self.shows_auxiliary

        def roots(query: str) -> list[Item]:
            root = outline(scope.graph, with_auxiliary=with_auxiliary, fits=name_test(query))
            inner = found_within(scope, with_auxiliary=with_auxiliary, fits=name_test(query)) if query else []
            return [*[root] * bool(root.children or not query), *inner]

        self.pane.title = f"Nodes / {abridged(scope.prefix.rstrip('/'), 40)}" if scope.path else "Nodes"
        self.pane.load(roots)

    def reveal(self, target: str | Place) -> None:
        self._navigate(lambda: find_node(self._top, target) if isinstance(target, str) else target)

    def _navigate(self, find: Callable[[], Place], direction: int = 0) -> None:
        """Go to a place: a new one, or the next in a direction of the history."""

        def work(task: Task) -> tuple[Place, bool]:
            place = find()
            return place, isinstance(place, Placed) and is_auxiliary(place.scope.graph, place.node)

        def show_place(found: tuple[Place, bool]) -> None:
            place, is_hidden = found
            if (here := self.place) is not None:
                self._history[-direction or -1].append(here)
            if not direction:
                self._history[1].clear()
            self.shows_auxiliary |= is_hidden
            self._list(place.scope if isinstance(place, Placed) else place)
            self.pane.reveal(place.node.name if isinstance(place, Placed) else "")
            self.focus_first()

        in_background(self, "navigate", work, show_place, lambda error: self.show_message(error.message))

    def selected(self) -> Selected | None:
        place, item, command = self.place, self.pane.list.item, self.workspace.command
        if not isinstance(place, Placed):
            return (
                None if item is None else Selected(item.name or self.workspace.model.path, command("graph"))
            )
        tensor = None if place.scope.path else self.workspace.model.stored_tensor(place.name)
        fetch = next(iter(place.outputs), place.name)
        return Selected(place.name, command("graph", "--node", place.name), tensor, fetch)

    def children_of(self, item: Item) -> Sequence[Item]:
        return item.children if isinstance(item, Group) else ()

    def count_of(self, item: Item) -> int:
        return item.count if isinstance(item, Group) else 1

    def is_group(self, item: Item) -> bool:
        return isinstance(item, Group)

    def draw(self, item: Item, label: str, width: int) -> Line:
        label = label.removeprefix("/")
        if isinstance(item, Group):
            count = f"{item.count - item.given:,}"
            return spread(bold(abridged(label or "nodes", width - len(count) - 1)), dim(count), width)
        item = item.node if isinstance(item, Placed) else item
        inside = accent(" ⏎" if inner_graphs(item, self._top.functions) else "")
        op = cut(Styled(item.op, OP_STYLE), max(width - len(label) - line_width(inside) - 1, width // 3))
        return spread([abridged(label, width - line_width([*op, inside]) - 1), inside], op, width)

    def on_row_list_moved(self) -> None:
        item, model, scope = self.pane.list.item, self.workspace.model, self.scope
        if item is None or scope is None:
            self.details.show(lambda width: ())
            return
        if isinstance(item, Group):
            page = partial(group_page, model, scope, item)
        else:
            page = partial(node_page, model, item if isinstance(item, Placed) else Placed(scope, item))
        self.details.load(lambda _: page(), lambda _: [bold(scope.prefix + item.name)])
        self.pane.border_subtitle = "" if self.shows_auxiliary else "model only · a shows all"
        self.refresh_bindings()

    def on_row_list_chosen(self) -> None:
        """Into the node's one body; else to its links."""
        place = self.place
        bodies = bodies_of(self._top, place) if isinstance(place, Placed) else []
        if isinstance(item := self.pane.list.item, Placed):
            self.reveal(item)
        elif bodies:
            self.reveal(bodies[0][1])
        else:
            self.details.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = self.scope is not None and (action != "leave_body" or bool(self.scope.path))
        return applies and super().check_action(action, parameters)

    def cancel(self) -> bool:
        if super().cancel():
            return True
        if is_inside := bool(self.scope and self.scope.path):
            self.action_leave_body()
        return is_inside

    def action_layers(self) -> None:
        place = self.place
        self.post_message(GoTo("graph", place.name if isinstance(place, Placed) else None, is_step=False))

    def action_auxiliary(self) -> None:
        self.shows_auxiliary = not self.shows_auxiliary
        if self.scope is not None:
            self._list(self.scope)

    def action_producer(self) -> None:
        self._step(
            lambda placed: [producer for _, producer in producers(placed) if producer],
            "has no inputs",
        )

    def action_consumer(self) -> None:
        self._step(consumers, "is read by no node")

    def _step(self, neighbours: Callable[[Placed], list[Placed]], why_none: str) -> None:
        if not isinstance(here := self.place, Placed):
            self.show_message("Select a node first.")
            return

        def first() -> Place:
            if found := neighbours(here):
                return found[0]
            raise NotFoundError(f"{here.name} {why_none}.")

        self._navigate(first)

    def action_history(self, direction: int) -> None:
        if self._history[direction]:
            place = self._history[direction].pop()
            self._navigate(lambda: place, direction)

    def action_leave_body(self) -> None:
        if self.scope is not None and self.scope.path:
            self.reveal(enclosing(self.scope)[-1])
