"""From the names that a user fetches and feeds to a planned run, and to the values that it is fed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ckptscope.errors import UsageError
from ckptscope.model import Graph, ValueType
from ckptscope.model.names import resolve, spellings
from ckptscope.model.nesting import Address
from ckptscope.readers.opening import collector_paused
from ckptscope.runtime.arrays import Value
from ckptscope.runtime.fed_types import fed_type
from ckptscope.runtime.feeds import FeedError, convert_feed
from ckptscope.runtime.plan import Findings, Plan
from ckptscope.runtime.planner import Planner
from ckptscope.runtime.state import Cell, SessionState


@dataclass(frozen=True)
class Prepared:
    """A planned run."""

    plan: Plan
    findings: Findings
    fetches: tuple[Address, ...]
    feeds: Mapping[str, Address]
    """By the name that the user gave."""
    cells: tuple[Cell, ...]
    """The variables that it touches, each once."""

    def unset(self) -> list[Cell]:
        """The variables that the run would read before they have a value."""
        assigned = self.findings.initialized
        return [
            cell for cell in self.cells if not cell.has_value and assigned.isdisjoint(spellings(cell.name))
        ]


def plan_run(state: SessionState, fetches: Sequence[str], feeds: Sequence[str]) -> Prepared:
    graph = state.model.require_graph()
    fed = {name: resolve(graph, name) for name in feeds}
    seen: dict[str, str] = {}
    for name, address in fed.items():
        if address.is_node:
            raise UsageError(f"{name!r} is an operation with no output, so it cannot be fed")
        if seen.setdefault(address.name, name) != name:
            raise UsageError(f"{name!r} and {seen[address.name]!r} are the same tensor", hint="Feed it once.")
    addresses = tuple(_fetch_address(graph, name) for name in fetches)
    planner = Planner(graph, addresses, fed.values())
    with collector_paused():
        plan = planner.plan()
    cells = (state.cell(n) for n in planner.findings.nodes if n.outputs and n.outputs[0] in state.variables)
    return Prepared(plan, planner.findings, addresses, fed, tuple(dict.fromkeys(cells)))


def _fetch_address(top: Graph, name: str) -> Address:
    """As `resolve`, except that a node that updates a variable, named without `:0`, is an operation."""
    address = resolve(top, name)
    graph = address.scope.graph
    if address.is_node or name.endswith(address.local_name) or address.local_name not in graph.producers:
        return address
    node = graph.producers[address.local_name]
    return Address(address.scope, node.name, is_node=True) if graph.dialect.facts(node).writes else address


def convert_feeds(
    state: SessionState, prepared: Prepared, feeds: Mapping[str, Any]
) -> tuple[dict[str, Value], list[str]]:
    """The values by their tensors' full names, and what is wrong with those that do not fit."""
    values, faults = {}, []
    for name, address in prepared.feeds.items():
        graph, local = address.scope.graph, address.local_name
        is_input = not address.scope.path and local in graph.declared_inputs
        # A variable is fed its values, whatever the type of its handle.
        variable = state.variables.get(address.name)
        declared = fed_type(address) if variable is None else ValueType(variable.dtype)
        try:
            value = convert_feed(feeds[name], declared, check_shape=is_input)
        except FeedError as error:
            faults.append(f"the feed for {address.name!r} {error}")
        else:
            values[address.name] = state.backend.place(value)
    return values, faults
