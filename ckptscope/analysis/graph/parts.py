"""Which nodes are the model, and which are the machinery that trains, saves and feeds it.

Ops that only one kind of machinery has mark themselves and what follows from them. A node that
serves nothing but machinery then joins it, unless it computes from the model's inputs.
"""

import re
from enum import StrEnum
from functools import lru_cache

from ckptscope.analysis.graph.wiring import EdgeIndex, reach
from ckptscope.model import Dialect, FunctionRef, Graph, Node


class NodeRole(StrEnum):
    """A node that serves several parts belongs to the first of them."""

    MODEL = "model"
    INPUT_PIPELINE = "input pipeline"
    GRADIENT = "gradient"
    OPTIMIZER = "optimizer"
    """With the other updates of variables, such as moving averages and counters."""
    SUMMARY = "summary"
    INITIALIZER = "initializer"
    SAVER = "saver"


VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_READ_OPS = frozenset({"Identity", "ReadVariableOp"})
_ASSIGN_OPS = frozenset({"Assign", "AssignVariableOp"})
_RANKS = {part: rank for rank, part in enumerate(NodeRole)}

_BATCH_OP = re.compile(
    r"QueueDequeue|(MultiDevice)?IteratorGetNext|InfeedDequeue|Unstage|ReaderRead|DatasetToSingleElement"
)
_OP_PATTERNS = {
    NodeRole.SAVER: r"Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|ShardedFile(name|spec)",
    NodeRole.SUMMARY: r".*Summary.*",
    NodeRole.OPTIMIZER: r"(Resource)?(Sparse)?Apply[A-Z].*|Assign(Add|Sub)(VariableOp)?|CountUpTo"
    r"|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Update)",
    # The ...BackpropInput ops are not here, as they are transposed convolutions too.
    NodeRole.GRADIENT: r".*(Grad(V\d)?|BackpropFilter(V2)?)|BroadcastGradientArgs|SymbolicGradient",
    NodeRole.INITIALIZER: r"IsVariableInitialized|VarIsInitializedOp|InitializeTable.*|LookupTableImport.*",
    NodeRole.INPUT_PIPELINE: rf".*(Queue|Dataset|Iterator|Reader).*|Stage|({_BATCH_OP.pattern}).*",
}
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_SAVER_FUNCTION = re.compile(r"__inference__traced_(save|restore)_")
_ONNX_TRAINING_DOMAIN = "ai.onnx.preview.training"


def yields_batches(node: Node) -> bool:
    """Whether the node hands out what a queue, an iterator or a reader holds."""
    return _BATCH_OP.match(node.op) is not None


def is_source(node: Node) -> bool:
    return node.op in PLACEHOLDER_OPS or yields_batches(node)


def node_roles(graph: Graph) -> dict[str, NodeRole]:
    """The part of each node, by name."""
    return dict(zip(graph.by_name, NodeRoles(graph).parts, strict=True))


class NodeRoles:
    """The part of each node, by position, and which nodes compute from the inputs."""

    def __init__(self, graph: Graph) -> None:
        self.wiring = EdgeIndex(graph)
        self._nodes = graph.nodes
        self.live: set[int] = set()
        if graph.dialect is not Dialect.TENSORFLOW:
            self.parts = [_declared_part(node) for node in graph.nodes]
            return
        self.parts = [_own_part(node) for node in graph.nodes]
        self._spread_forward()
        self.live = self._find_live()
        self._mark_assignments()
        self._mark_groups()
        self._spread_backward()

    def _marked(self, part: NodeRole) -> list[int]:
        return [at for at, own in enumerate(self.parts) if own is part]

    def _spread_forward(self) -> None:
        wiring, parts, nodes = self.wiring, self.parts, self._nodes
        after = [
            [*data, *control] for data, control in zip(wiring.readers, wiring.control_consumers, strict=True)
        ]
        # A model may wait for a counter's update, or read its result, and is still the model.
        applies = [at for at in self._marked(NodeRole.OPTIMIZER) if "Apply" in nodes[at].op]
        for part, seeds, edges in (
            (NodeRole.SAVER, self._marked(NodeRole.SAVER), after),
            (NodeRole.SUMMARY, self._marked(NodeRole.SUMMARY), wiring.readers),
            (NodeRole.OPTIMIZER, applies, after),
            (NodeRole.GRADIENT, self._marked(NodeRole.GRADIENT), wiring.readers),
            (NodeRole.INITIALIZER, self._marked(NodeRole.INITIALIZER), wiring.readers),
        ):
            fed = reach(seeds, edges, lambda at: parts[at] is NodeRole.MODEL)
            if part is NodeRole.INITIALIZER:  # Some models read a variable only once it is initialized.
                fed -= reach(wiring.where(is_source), wiring.readers)
            for at in fed:
                parts[at] = part
        for at in self._marked(NodeRole.GRADIENT):
            if nodes[at].op in _ASSIGN_OPS:
                parts[at] = NodeRole.OPTIMIZER

    def _find_live(self) -> set[int]:
        """The nodes whose values, and not just shapes, come from an input; with no input, from a variable."""
        wiring, nodes = self.wiring, self._nodes

        def carries_values(at: int) -> bool:
            return self.parts[at] is NodeRole.MODEL and nodes[at].op not in _SHAPE_OPS

        seeds = wiring.where(lambda node: is_source(node) and not _is_file_name(node))
        seeds = seeds or wiring.where(lambda node: node.op in VARIABLE_OPS)
        return reach(seeds, wiring.readers, carries_values)

    def _mark_assignments(self) -> None:
        nodes = self._nodes
        for at in self._marked(NodeRole.MODEL):
            if nodes[at].op in _ASSIGN_OPS:
                values = self.wiring.reads[at][1:]
                is_computed = any(v in self.live and not is_source(nodes[v]) for v in values)
                self.parts[at] = NodeRole.OPTIMIZER if is_computed else NodeRole.INITIALIZER

    def _mark_groups(self) -> None:
        """A NoOp that groups machinery, such as `init`, is of that machinery."""
        parts, nodes = self.parts, self._nodes
        for part in list(NodeRole)[1:]:
            seeds = self._marked(part)
            for at in reach(seeds, self.wiring.control_consumers, lambda at: _is_group(nodes[at], parts[at])):
                parts[at] = part

    def _spread_backward(self) -> None:
        wiring, parts = self.wiring, self.parts
        idle = set(wiring.where(lambda node: node.op in _READ_OPS))
        idle = {at for at in idle if self._is_idle_read(at)}
        users = [
            [other for other in (*data, *control) if other not in idle]
            for data, control in zip(wiring.readers, wiring.control_consumers, strict=True)
        ]
        undecided = [len(others) for others in users]
        machinery = [at for at, part in enumerate(parts) if part is not NodeRole.MODEL]
        for at in machinery:
            for other in (*wiring.reads[at], *wiring.control_inputs[at]):
                undecided[other] -= 1
                if not undecided[other] and parts[other] is NodeRole.MODEL:
                    part = min((parts[user] for user in users[other]), key=_RANKS.__getitem__)
                    if self._may_join(other, part):
                        parts[other] = part
                        machinery.append(other)
        for at in idle:
            parts[at] = parts[wiring.reads[at][0]]

    def _is_idle_read(self, at: int) -> bool:
        """Every variable gets a `read` node, which often nothing uses."""
        wiring = self.wiring
        if wiring.readers[at] or self.parts[at] is not NodeRole.MODEL or not wiring.reads[at]:
            return False
        return self._nodes[wiring.reads[at][0]].op in VARIABLE_OPS

    def _may_join(self, at: int, part: NodeRole) -> bool:
        node = self._nodes[at]
        if node.op in VARIABLE_OPS:
            return part is NodeRole.OPTIMIZER and at not in self.live
        return at not in self.live or part is NodeRole.INPUT_PIPELINE or is_source(node)


def _is_group(node: Node, part: NodeRole) -> bool:
    return node.op == "NoOp" and part is NodeRole.MODEL


def _is_file_name(node: Node) -> bool:
    """A saver's own placeholder."""
    return node.op == "PlaceholderWithDefault" and node.name.endswith(("/Const", "/filename"))


def _declared_part(node: Node) -> NodeRole:
    if node.domain != _ONNX_TRAINING_DOMAIN:
        return NodeRole.MODEL
    return NodeRole.GRADIENT if node.op == "Gradient" else NodeRole.OPTIMIZER


def _own_part(node: Node) -> NodeRole:
    part = _part_of_op(node.op)
    if part is NodeRole.MODEL and _GRADIENT_SCOPE.search(node.name):
        return NodeRole.GRADIENT
    if node.op.endswith("PartitionedCall"):
        called = node.attributes.get("f")
        if isinstance(called, FunctionRef) and _SAVER_FUNCTION.match(called.name):
            return NodeRole.SAVER
    return part


@lru_cache(maxsize=4096)
def _part_of_op(op: str) -> NodeRole:
    return next((part for part, pattern in _OP_PATTERNS.items() if re.fullmatch(pattern, op)), NodeRole.MODEL)
