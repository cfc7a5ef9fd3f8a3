"""A plan: the steps of a run in order, with each value in a numbered slot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptscope.model import Node, ValueType
from ckptscope.runtime.registry import Op

NOTHING = 0
"""The slot of an omitted input. It always holds None."""
DISCARD = 1
"""The slot of an output that nothing reads."""


@dataclass(slots=True, eq=False)
class Step:
    node: Node
    op: Op
    prefix: str
    """What goes before the names of this step's graph."""
    opsets: Mapping[str, int]
    attributes: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    host: tuple[int, ...] = ()
    cells: tuple[int, ...] = ()
    bodies: dict[str, Plan | tuple[Plan, ...]] = field(default_factory=dict)
    """The attributes that are graphs or functions."""
    captures: dict[str, int] = field(default_factory=dict)
    """The slots of the values that those bodies capture."""
    controls: tuple[int, ...] = ()
    """The `done` slots of the nodes that it waits for."""
    done: int = DISCARD
    """Holds `DEAD` if this step was skipped."""
    records: tuple[tuple[int, str], ...] = ()
    """The outputs that are fetched: each one's position and full name."""
    release: tuple[int, ...] = ()
    """The slots that no later step reads."""
    spare: tuple[int, ...] = ()
    """The inputs whose memory nothing else will read."""
    streamed: tuple[int, ...] = ()
    may_stream: bool = False
    """Whether every reader of this constant can take it from its file."""
    forwards: bool = False
    """Whether it only hands its input on, so that its adapter need not be called."""
    is_node: bool = True
    """False for a step that only loads a stored tensor."""
    cache: dict[Any, Any] = field(default_factory=dict)
    types: Mapping[str, ValueType] = field(default_factory=dict)
    """Those that its graph states."""

    @property
    def name(self) -> str:
        return self.prefix + self.node.name


@dataclass(slots=True, eq=False)
class Frame:
    """A TensorFlow 1 `while` loop, whose items run once an iteration."""

    name: str
    items: list[Step | Frame] = field(default_factory=list)
    first_only: list[int] = field(default_factory=list)
    """The slots of values that enter for the first iteration only."""
    carried: list[tuple[int, int]] = field(default_factory=list)
    """For each `NextIteration`: the slot that it writes, and the one that the next iteration reads."""
    exits: list[tuple[int, int]] = field(default_factory=list)
    """For each `Exit`: the slot that it writes, and the one that keeps its live value."""
    release: tuple[int, ...] = ()


@dataclass(eq=False)
class Plan:
    """One graph, pruned. A body has a plan of its own."""

    items: list[Step | Frame]
    slot_count: int
    arguments: tuple[int, ...]
    captures: dict[str, int]
    feeds: dict[str, int]
    """By full name."""
    results: tuple[int, ...]
    records: dict[str, int]
    """Fetched values that no step makes, by full name."""
    has_dead_values: bool


@dataclass(frozen=True)
class MissingFeed:
    name: str
    type: ValueType
    op: str | None = None
    """The op whose output it is, unless it is a declared input."""


@dataclass(frozen=True)
class UnsupportedNode:
    """A needed node that cannot run."""

    node: str
    op: str
    reason: str
    feed_instead: tuple[str, ...] = ()
    """Its outputs that are still needed once those of all later unsupported nodes are fed."""
    in_branch: bool = False
    """If so, it stops only a run that takes the branch."""


@dataclass
class Findings:
    """What planning learns about a whole run, bodies included."""

    missing_feeds: list[MissingFeed] = field(default_factory=list)
    unsupported: list[UnsupportedNode] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """The top-level nodes that run."""
    initialized: set[str] = field(default_factory=set)
    """The variables that need no value to begin with."""
    looped: set[str] = field(default_factory=set)
    """The fetched values that are inside a loop."""
    uses_tables: bool = False
    node_count: int = 0

    @property
    def is_blocked(self) -> bool:
        """Whether the run is sure to fail."""
        return bool(self.missing_feeds) or not all(each.in_branch for each in self.unsupported)
