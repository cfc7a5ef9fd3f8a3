"""Which nodes are the model, and which train, save or feed it.

An op that only one role uses gives that role to its node and to those after it. A node that only
such auxiliary nodes read then takes their role, unless it computes from the model's inputs.
"""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

from ckptscope.dialects.tensorflow.ops import is_file_name, role_of_op
from ckptscope.model import Family, FunctionRef, Graph, Node, NodeRole
from ckptscope.model.walk import EdgeIndex, reach

_RANKS = {role: rank for rank, role in enumerate(NodeRole)}
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_SAVER_FUNCTION = re.compile(r"__inference__traced_(save|restore)_")
_known: WeakKeyDictionary[Graph, NodeRoles] = WeakKeyDictionary()


def node_roles(graph: Graph) -> NodeRoles:
    return _known.get(graph) or _known.setdefault(graph, NodeRoles(graph))


class NodeRoles:
    """The role of each node, by position, and which nodes compute from the inputs."""

    def __init__(self, graph: Graph) -> None:
        self.edges = EdgeIndex(graph)
        self._nodes = graph.nodes
        self.families = [graph.family(node) for node in graph.nodes]
        self.sources = set(self.of_family(Family.INPUT, Family.BATCH))
        self.roles = [_own_role(node) for node in graph.nodes]
        self._spread_forward()
        self.live = self._find_live()
        self._mark_assignments()
        self._mark_groups()
        self._spread_backward()

    def of_family(self, *families: Family) -> list[int]:
        return [at for at, family in enumerate(self.families) if family in families]

    def _marked(self, role: NodeRole) -> list[int]:
        return [at for at, own in enumerate(self.roles) if own is role]

    def _spread_forward(self) -> None:
        edges, roles = self.edges, self.roles
        after = [
            [*data, *control] for data, control in zip(edges.readers, edges.control_consumers, strict=True)
        ]
        # A model may wait for a counter's update, or read its result, and is still the model.
        applies = self.of_family(Family.OPTIMIZER)
        for role, seeds, links in (
            (NodeRole.SAVER, self._marked(NodeRole.SAVER), after),
            (NodeRole.SUMMARY, self._marked(NodeRole.SUMMARY), edges.readers),
            (NodeRole.OPTIMIZER, applies, after),
            (NodeRole.GRADIENT, self._marked(NodeRole.GRADIENT), edges.readers),
            (NodeRole.INITIALIZER, self._marked(NodeRole.INITIALIZER), edges.readers),
        ):
            fed = reach(seeds, links, lambda at: roles[at] is NodeRole.MODEL)
            if role is NodeRole.INITIALIZER:  # Some models read a variable only once it is initialized.
                fed -= reach(self.sources, edges.readers)
            for at in fed:
                roles[at] = role
        for at in self._marked(NodeRole.GRADIENT):
            if self.families[at] is Family.ASSIGN:
                roles[at] = NodeRole.OPTIMIZER

    def _find_live(self) -> set[int]:
        """The nodes whose values, and not just shapes, come from an input; with no input, from a variable."""
        edges, nodes = self.edges, self._nodes

        def carries_values(at: int) -> bool:
            return self.roles[at] is NodeRole.MODEL and self.families[at] is not Family.SHAPE

        seeds = [at for at in self.sources if not is_file_name(nodes[at])]
        seeds = seeds or self.of_family(Family.VARIABLE)
        return reach(seeds, edges.readers, carries_values)

    def _mark_assignments(self) -> None:
        for at in self._marked(NodeRole.MODEL):
            if self.families[at] is Family.ASSIGN:
                values = self.edges.reads[at][1:]
                is_computed = any(v in self.live and v not in self.sources for v in values)
                self.roles[at] = NodeRole.OPTIMIZER if is_computed else NodeRole.INITIALIZER

    def _mark_groups(self) -> None:
        """A NoOp that groups auxiliary nodes, such as `init`, has their role."""
        roles, nodes = self.roles, self._nodes
        for role in list(NodeRole)[1:]:
            seeds = self._marked(role)
            for at in reach(seeds, self.edges.control_consumers, lambda at: _is_group(nodes[at], roles[at])):
                roles[at] = role

    def _spread_backward(self) -> None:
        edges, roles = self.edges, self.roles
        idle = {at for at in self.of_family(Family.IDENTITY, Family.READ) if self._is_idle_read(at)}
        users = [
            [other for other in (*data, *control) if other not in idle]
            for data, control in zip(edges.readers, edges.control_consumers, strict=True)
        ]
        undecided = [len(others) for others in users]
        auxiliary = [at for at, role in enumerate(roles) if role is not NodeRole.MODEL]
        for at in auxiliary:
            for other in (*edges.reads[at], *edges.control_inputs[at]):
                undecided[other] -= 1
                if not undecided[other] and roles[other] is NodeRole.MODEL:
                    role = min((roles[user] for user in users[other]), key=_RANKS.__getitem__)
                    if self._may_join(other, role):
                        roles[other] = role
                        auxiliary.append(other)
        for at in idle:
            roles[at] = roles[edges.reads[at][0]]

    def _is_idle_read(self, at: int) -> bool:
        """Every variable gets a `read` node, which often nothing uses."""
        edges = self.edges
        if edges.readers[at] or self.roles[at] is not NodeRole.MODEL or not edges.reads[at]:
            return False
        return self.families[edges.reads[at][0]] is Family.VARIABLE

    def _may_join(self, at: int, role: NodeRole) -> bool:
        if self.families[at] is Family.VARIABLE:
            return role is NodeRole.OPTIMIZER and at not in self.live
        return at not in self.live or role is NodeRole.INPUT_PIPELINE or at in self.sources


def _is_group(node: Node, role: NodeRole) -> bool:
    return node.op == "NoOp" and role is NodeRole.MODEL


def _own_role(node: Node) -> NodeRole:
    role = role_of_op(node.op)
    if role is NodeRole.MODEL and _GRADIENT_SCOPE.search(node.name):
        return NodeRole.GRADIENT
    if node.op.endswith("PartitionedCall"):
        called = node.attributes.get("f")
        if isinstance(called, FunctionRef) and _SAVER_FUNCTION.match(called.name):
            return NodeRole.SAVER
    return role
