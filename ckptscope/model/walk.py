"""The one walker of graphs: the order of nodes, what they reach and need, and where values come and go."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ckptscope.errors import CkptscopeError
from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model.dtypes import Kind
from ckptscope.model.facts import Family, OpFacts
from ckptscope.model.graph import Function, FunctionKey, Graph, Node
from ckptscope.model.nesting import Address, Inner, Scope, inner_graphs
from ckptscope.model.tensor import Tensor

_MAX_STEPS = 1000
"""From one value: functions that each call the next one twice make exponentially many."""

_T = TypeVar("_T")
Edges = Sequence[Sequence[int]]


class EdgeIndex:
    """A graph's edges by node position, for walks that take linear time."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.producer_at = {value: at for at, node in enumerate(graph.nodes) for value in node.outputs}
        producer_at, position = self.producer_at, graph.positions
        self.reads = [[producer_at[v] for v in graph.reads(node) if v in producer_at] for node in graph.nodes]
        self.control_inputs = [
            [position[n] for n in node.control_inputs if n in position] for node in graph.nodes
        ]
        self.readers = reverse(self.reads)
        self.control_consumers = reverse(self.control_inputs)

    def where(self, test: Callable[[Node], object]) -> list[int]:
        return [at for at, node in enumerate(self.nodes) if test(node)]


def reverse(edges: Edges) -> list[list[int]]:
    turned: list[list[int]] = [[] for _ in edges]
    for at, others in enumerate(edges):
        for other in others:
            turned[other].append(at)
    return turned


def reach(seeds: Iterable[int], edges: Edges, may_enter: Callable[[int], object] | None = None) -> set[int]:
    """The seeds, and all that `edges` lead to from them."""
    return set(breadth_first(seeds, lambda at: filter(may_enter, edges[at]) if may_enter else edges[at]))


def breadth_first(starts: Iterable[_T], step: Callable[[_T], Iterable[_T]]) -> dict[_T, int]:
    """The starts and all that `step` leads to from them, each with its distance, the nearest first."""
    distances = dict.fromkeys(starts, 0)
    queue = list(distances)
    for each in queue:
        for other in step(each):
            if other not in distances:
                distances[other] = distances[each] + 1
                queue.append(other)
    return distances


def graphs_within(graph: Graph, functions: Mapping[FunctionKey, Function]) -> Collection[Graph]:
    """`graph`, and once each, every subgraph and function body that it may run."""
    depths = breadth_first(
        [graph], lambda each: (i.graph for n in each.nodes for i in inner_graphs(n, functions))
    )
    check_limit("the nesting of calls", max(depths.values()), MAX_NESTING)
    return depths


def in_order(earlier: Edges, late: Container[int] = ()) -> list[int]:
    """Each node after those that `earlier` lists for it, and otherwise in the given order.

    The `late` ones wait for as long as they can. Nodes in or after a cycle are left out.
    """
    if not late and all(max(others) < at for at, others in enumerate(earlier) if others):
        return list(range(len(earlier)))
    later, waiting = reverse(earlier), [len(others) for others in earlier]
    ready, order = [(False, at) for at, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for other in later[order[-1]]:
            waiting[other] -= 1
            if not waiting[other]:
                heapq.heappush(ready, (other in late, other))
    return order


class Cut(NamedTuple):
    nodes: tuple[Node, ...]
    """In the graph's order."""
    sources: tuple[str, ...]
    """The values that are read but not made: fed ones, inputs, initializers and captures."""


def prune(
    graph: Graph,
    values: Iterable[str],
    *,
    targets: Iterable[str] = (),
    fed: Container[str] = frozenset(),
    is_opaque: Callable[[Node], bool] | None = None,
) -> Cut:
    """What `values` and the nodes named `targets` need, going no further back than the `fed` values.

    A node for which `is_opaque` holds is kept, but what it reads is not.
    """
    kept: set[str] = set()
    sources: dict[str, None] = {}
    pending = [graph.by_name[name] for name in targets]

    def need(value: str) -> None:
        if value in fed or value not in graph.producers:
            sources[value] = None
        else:
            pending.append(graph.producers[value])

    for value in values:
        need(value)
    while pending:
        node = pending.pop()
        if node.name in kept:
            continue
        kept.add(node.name)
        if is_opaque is not None and is_opaque(node):
            continue
        for value in graph.reads(node):
            need(value)
        for name in node.control_inputs:
            earlier = graph.by_name.get(name)
            # Waiting for a node whose results are all fed is waiting for nothing.
            if earlier is not None and not (earlier.outputs and all(v in fed for v in earlier.outputs)):
                pending.append(earlier)
    return Cut(tuple(node for node in graph.nodes if node.name in kept), tuple(sources))


def origin(scope: Scope, value: str, through: Container[Family] | None = None) -> Address:
    """Where a value comes from, out of calls and through the ops that pass it on, or those families."""
    for _ in range(_MAX_STEPS):
        graph, source = scope.graph, None
        if node := graph.producers.get(value):
            facts = graph.dialect.op_facts(node.op, node.domain)
            if node.inputs and (facts.forwards is not None if through is None else facts.family in through):
                source = scope, node.inputs[facts.forwards or 0]
        elif scope.caller is not None:
            outer, call, inner = scope.caller
            given = _arguments(call, inner).get(value) if graph.defines(value) else value
            source = (outer, given) if given else None
        if source is None:
            break
        scope, value = source
    return Address(scope, value)


class Use(NamedTuple):
    """A node that reads a value."""

    scope: Scope
    node: Node
    position: int
    facts: OpFacts
    via: tuple[Use, ...]
    """The nodes that passed the value on to it."""

    @property
    def is_forwarded(self) -> bool:
        return self.position == self.facts.forwards

    @property
    def operand(self) -> str:
        return self.facts.operand(self.position)

    def source(self, operand: str | int) -> Address:
        """The origin of another input of the node. One that it lacks has no name."""
        names = (v for at, v in enumerate(self.node.inputs) if operand in (at, self.facts.operand(at)))
        return origin(self.scope, next(names, ""))


def uses(start: Address, goes_on: Callable[[Use], bool]) -> Iterator[Use]:
    """The readers of a value, the nearest first: in bodies too, and after those for which `goes_on` holds."""
    queue: list[tuple[Scope, str, tuple[Use, ...]]] = [(start.scope, start.local_name, ())]
    functions = start.scope.top.functions
    for scope, value, via in queue:
        for node in scope.graph.consumers.get(value, ()) if len(queue) < _MAX_STEPS else ():
            is_passed = False
            for inner in inner_graphs(node, functions) if len(scope.path) < MAX_NESTING else ():
                names = [name for name, given in _arguments(node, inner).items() if given == value]
                names += [value] if not inner.function and value in inner.graph.captures else []
                queue += [(scope.enter(node, inner), name, via) for name in names]
                is_passed |= bool(names)
            for position in (at for at, name in enumerate(node.inputs) if name == value and not is_passed):
                yield (use := Use(scope, node, position, scope.graph.dialect.facts(node), via))
                if goes_on(use):
                    queue += [(scope, output, (*via, use)) for output in node.outputs]


def _arguments(node: Node, inner: Inner) -> dict[str, str]:
    """What a function's arguments are given, where they are the node's inputs."""
    is_direct = inner.is_call or (inner.function and len(inner.graph.inputs) == len(node.inputs))
    return dict(zip(inner.graph.inputs, node.inputs, strict=False)) if is_direct else {}


def small_numbers(tensor: Tensor | None) -> list[float]:
    """The values of a constant that may be a shape or a scalar; none for any other."""
    if tensor is None or tensor.size > 8 or tensor.dtype.kind not in (Kind.INT, Kind.UINT, Kind.FLOAT):
        return []
    try:
        return [number for number in map(float, tensor.numpy().flat) if math.isfinite(number)]
    except CkptscopeError:  # A run reports it, if it needs that constant.
        return []
