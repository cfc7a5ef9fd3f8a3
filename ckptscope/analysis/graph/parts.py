"""Which nodes are the model, and which are the machinery that trains, saves and feeds it.

Ops that only one kind of machinery has mark themselves and what follows from them. A node that
serves nothing but machinery then joins it, unless it computes from the model's inputs.
"""

import re
from enum import StrEnum
from functools import lru_cache

from ckptscope.analysis.graph.wiring import Wiring, reach
from ckptscope.model import Dialect, FunctionRef, Graph, Node


class Part(StrEnum):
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
_RANKS = {part: rank for rank, part in enumerate(Part)}

_BATCH_OP = re.compile(
    r"QueueDequeue|(MultiDevice)?IteratorGetNext|InfeedDequeue|Unstage|ReaderRead|DatasetToSingleElement"
)
_OP_PATTERNS = {
    Part.SAVER: r"Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|ShardedFile(name|spec)",
    Part.SUMMARY: r".*Summary.*",
    Part.OPTIMIZER: r"(Resource)?(Sparse)?Apply[A-Z].*|Assign(Add|Sub)(VariableOp)?|CountUpTo"
    r"|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Update)",
    # The ...BackpropInput ops are not here, as they are transposed convolutions too.
    Part.GRADIENT: r".*(Grad(V\d)?|BackpropFilter(V2)?)|BroadcastGradientArgs|SymbolicGradient",
    Part.INITIALIZER: r"IsVariableInitialized|VarIsInitializedOp|InitializeTable.*|LookupTableImport(V2)?",
    Part.INPUT_PIPELINE: rf".*(Queue|Dataset|Iterator|Reader).*|Stage|({_BATCH_OP.pattern}).*",
}
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_SAVER_FUNCTION = re.compile(r"__inference__traced_(save|restore)_")
_ONNX_TRAINING_DOMAIN = "ai.onnx.preview.training"


def yields_batches(node: Node) -> bool:
    """Whether the node hands out what a queue, an iterator or a reader holds."""
    return _BATCH_OP.match(node.op) is not None


def is_source(node: Node) -> bool:
    return node.op in PLACEHOLDER_OPS or yields_batches(node)


def node_parts(graph: Graph) -> dict[str, Part]:
    """The part of each node, by name."""
    return dict(zip(graph.by_name, Anatomy(graph).parts, strict=True))


class Anatomy:
    """The part of each node, by position, and which nodes compute from the inputs."""

    def __init__(self, graph: Graph) -> None:
        self.wiring = Wiring(graph)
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

    def _marked(self, part: Part) -> list[int]:
        return [at for at, own in enumerate(self.parts) if own is part]

    def _spread_forward(self) -> None:
        wiring, parts, nodes = self.wiring, self.parts, self._nodes
        after = [[*data, *control] for data, control in zip(wiring.readers, wiring.awaiters, strict=True)]
        # A model may wait for a counter's update, or read its result, and is still the model.
        applies = [at for at in self._marked(Part.OPTIMIZER) if "Apply" in nodes[at].op]
        for part, seeds, edges in (
            (Part.SAVER, self._marked(Part.SAVER), after),
            (Part.SUMMARY, self._marked(Part.SUMMARY), wiring.readers),
            (Part.OPTIMIZER, applies, after),
            (Part.GRADIENT, self._marked(Part.GRADIENT), wiring.readers),
            (Part.INITIALIZER, self._marked(Part.INITIALIZER), wiring.readers),
        ):
            fed = reach(seeds, edges, lambda at: parts[at] is Part.MODEL)
            if part is Part.INITIALIZER:  # Some models read a variable only once it is initialized.
                fed -= reach(wiring.where(is_source), wiring.readers)
            for at in fed:
                parts[at] = part
        for at in self._marked(Part.GRADIENT):
            if nodes[at].op in _ASSIGN_OPS:
                parts[at] = Part.OPTIMIZER

    def _find_live(self) -> set[int]:
        """The nodes whose values, and not just shapes, come from an input; with no input, from a variable."""
        wiring, nodes = self.wiring, self._nodes

        def carries_values(at: int) -> bool:
            return self.parts[at] is Part.MODEL and nodes[at].op not in _SHAPE_OPS

        seeds = wiring.where(lambda node: is_source(node) and not _is_file_name(node))
        seeds = seeds or wiring.where(lambda node: node.op in VARIABLE_OPS)
        return reach(seeds, wiring.readers, carries_values)

    def _mark_assignments(self) -> None:
        nodes = self._nodes
        for at in self._marked(Part.MODEL):
            if nodes[at].op in _ASSIGN_OPS:
                values = self.wiring.reads[at][1:]
                is_computed = any(v in self.live and not is_source(nodes[v]) for v in values)
                self.parts[at] = Part.OPTIMIZER if is_computed else Part.INITIALIZER

    def _mark_groups(self) -> None:
        """A NoOp that groups machinery, such as `init`, is of that machinery."""
        parts, nodes = self.parts, self._nodes
        for part in list(Part)[1:]:
            seeds = self._marked(part)
            for at in reach(seeds, self.wiring.awaiters, lambda at: _is_group(nodes[at], parts[at])):
                parts[at] = part

    def _spread_backward(self) -> None:
        wiring, parts = self.wiring, self.parts
        idle = set(wiring.where(lambda node: node.op in _READ_OPS))
        idle = {at for at in idle if self._is_idle_read(at)}
        users = [
            [other for other in (*data, *control) if other not in idle]
            for data, control in zip(wiring.readers, wiring.awaiters, strict=True)
        ]
        undecided = [len(others) for others in users]
        machinery = [at for at, part in enumerate(parts) if part is not Part.MODEL]
        for at in machinery:
            for other in (*wiring.reads[at], *wiring.awaits[at]):
                undecided[other] -= 1
                if not undecided[other] and parts[other] is Part.MODEL:
                    part = min((parts[user] for user in users[other]), key=_RANKS.__getitem__)
                    if self._may_join(other, part):
                        parts[other] = part
                        machinery.append(other)
        for at in idle:
            parts[at] = parts[wiring.reads[at][0]]

    def _is_idle_read(self, at: int) -> bool:
        """Every variable gets a `read` node, which often nothing uses."""
        wiring = self.wiring
        if wiring.readers[at] or self.parts[at] is not Part.MODEL or not wiring.reads[at]:
            return False
        return self._nodes[wiring.reads[at][0]].op in VARIABLE_OPS

    def _may_join(self, at: int, part: Part) -> bool:
        node = self._nodes[at]
        if node.op in VARIABLE_OPS:
            return part is Part.OPTIMIZER and at not in self.live
        return at not in self.live or part is Part.INPUT_PIPELINE or is_source(node)


def _is_group(node: Node, part: Part) -> bool:
    return node.op == "NoOp" and part is Part.MODEL


def _is_file_name(node: Node) -> bool:
    """A saver's own placeholder."""
    return node.op == "PlaceholderWithDefault" and node.name.endswith(("/Const", "/filename"))


def _declared_part(node: Node) -> Part:
    if node.domain != _ONNX_TRAINING_DOMAIN:
        return Part.MODEL
    return Part.GRADIENT if node.op == "Gradient" else Part.OPTIMIZER


def _own_part(node: Node) -> Part:
    part = _part_of_op(node.op)
    if part is Part.MODEL and _GRADIENT_SCOPE.search(node.name):
        return Part.GRADIENT
    if node.op.endswith("PartitionedCall"):
        called = node.attributes.get("f")
        if isinstance(called, FunctionRef) and _SAVER_FUNCTION.match(called.name):
            return Part.SAVER
    return part


@lru_cache(maxsize=4096)
def _part_of_op(op: str) -> Part:
    return next((part for part, pattern in _OP_PATTERNS.items() if re.fullmatch(pattern, op)), Part.MODEL)
