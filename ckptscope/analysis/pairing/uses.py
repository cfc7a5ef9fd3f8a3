"""Where a graph uses each stored tensor, and what the op there takes its axes to mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ckptscope.analysis.pairing.axes import Permutation, identity, inverse, permuted
from ckptscope.model import Family, Model, Node, NodeRole, OpFacts, Tensor
from ckptscope.model.nesting import Address, Scope
from ckptscope.model.walk import Use, origin, small_numbers, uses

_MOVING = (Family.RESHAPE, Family.TRANSPOSE)
_BOOKKEEPING_ROLES = (NodeRole.SAVER, NodeRole.SUMMARY, NodeRole.INITIALIZER)
_BOOKKEEPING = (Family.SHAPE, Family.GROUP, Family.LOSS)


class WeightUse(NamedTuple):
    position: tuple[int, ...]
    """Sorts tensors in the order in which the graph uses them: the nodes on the way in, then the input."""
    node: Node
    facts: OpFacts
    axes: str | None
    """A letter for each stored axis, as in `OpFacts.layout`."""
    scope: Scope
    is_direct: bool
    """Whether its values arrive in their stored order."""

    @property
    def operand(self) -> str:
        return self.facts.operand(self.position[-1])

    @property
    def constants(self) -> list[Tensor]:
        """Among the node's inputs."""
        return list(filter(None, (origin(self.scope, value).constant for value in self.node.inputs)))


def weight_uses(model: Model, constants: Mapping[str, Tensor]) -> dict[str, list[WeightUse]]:
    """By stored name, or by that of one of the graph's `constants`, in the graph's order."""
    found: dict[str, list[WeightUse]] = {}
    for key, values in {**{name: [name] for name in constants}, **model.graph_values}.items():
        for use in uses(Address(Scope(model.require_graph()), values[-1]), _passes_on):
            facts = use.facts
            if not (
                _passes_on(use)
                or facts.writes
                or facts.role in _BOOKKEEPING_ROLES
                or facts.family in _BOOKKEEPING
            ):
                position = (*_position(use.scope, use.node), use.position)
                axes = _stored_axes(use, (constants.get(key) or model.tensors[key]).ndim)
                is_direct = all(step.is_forwarded for step in use.via)
                found.setdefault(key, []).append(
                    WeightUse(position, use.node, facts, axes, use.scope, is_direct)
                )
    return {key: sorted(each, key=lambda use: use.position) for key, each in found.items()}


def _passes_on(use: Use) -> bool:
    return use.is_forwarded or (use.position == 0 and use.facts.family in _MOVING)


def _position(scope: Scope, node: Node) -> tuple[int, ...]:
    return *(_position(*scope.caller[:2]) if scope.caller else ()), scope.graph.positions[node.name]


def _stored_axes(use: Use, rank: int) -> str | None:
    order: Permutation = identity(rank)  # Which stored axis each axis of the value is.
    for step in (step for step in use.via if step.facts.family in _MOVING):
        stated: object = step.facts.permutation or identity(rank)[::-1]
        if "permutation" in step.facts.operands:
            stated = tuple(map(int, small_numbers(step.source("permutation").constant)))
        if (
            step.facts.family is Family.RESHAPE
            or not isinstance(stated, tuple)
            or sorted(stated) != [*range(rank)]
        ):
            return None
        order = permuted(order, stated)
    is_kernel = use.operand == "kernel" or use.facts.family is Family.MATMUL
    letters = use.facts.layout(use.position, rank) if is_kernel else None
    return letters and "".join(letters[at] for at in inverse(order))
