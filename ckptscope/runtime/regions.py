"""What lies inside TensorFlow 1's loops and branches, which no attribute of a node tells."""

from __future__ import annotations

from collections.abc import Iterable

from ckptscope.model import Family, Graph, Node
from ckptscope.runtime.plan import DISCARD, Step


def is_in_loop(graph: Graph, node: Node) -> bool:
    """All inputs of a node are in one frame, so any way back to a source crosses the same loops."""
    depth, seen = 0, set()
    way: Node | None = node
    while way is not None:
        seen.add(way.name)
        depth += {Family.ENTER: 1, Family.EXIT: -1}.get(graph.family(way), 0)
        earlier = (each for each in graph.predecessors(way) if each.name not in seen)
        way = next((each for each in earlier if graph.family(each) is not Family.NEXT_ITERATION), None)
    return depth > 0


def nodes_in_branches(ordered: Iterable[Step]) -> set[str]:
    """Those that come after a `cond`'s `Switch` and before its `Merge`."""
    depths: dict[int, int] = {}
    entered: set[int] = set()
    loop_conditions: set[int] = set()
    inside = set()
    for step in ordered:
        depth = max((depths.get(slot, 0) for slot in (*step.inputs, *step.controls)), default=0)
        if depth:
            inside.add(step.node.name)
        # A loop's own Merge reads an Enter, and its own Switch reads a LoopCond.
        if step.op.family is Family.ENTER:
            entered.update(step.outputs)
        elif step.op.family is Family.LOOP_CONDITION:
            loop_conditions.update(step.outputs)
        elif step.op.family is Family.SWITCH and loop_conditions.isdisjoint(step.inputs):
            depth += 1
        elif step.op.family is Family.MERGE and entered.isdisjoint(step.inputs):
            depth = max(depth - 1, 0)
        depths.update((slot, depth) for slot in (*step.outputs, step.done) if slot != DISCARD)
    return inside
