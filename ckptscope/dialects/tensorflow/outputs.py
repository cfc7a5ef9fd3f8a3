"""The values that a graph with no declared outputs was most likely built to compute.

A prediction is at the end of the model's layers. Nothing reads it, or only a loss does.
"""

import re
from collections.abc import Iterator

from ckptscope.dialects.tensorflow.roles import node_roles
from ckptscope.model import Family, Graph, Kind, Node, NodeRole
from ckptscope.model.graph import LOSS, UNREAD
from ckptscope.model.walk import in_order, reach

_COMPARISONS = frozenset({"Sub", "SquaredDifference"})
_JOINS = frozenset({"Add", "AddV2", "ConcatV2"})
"""An input that only joins the result, as in a residual network, is no label."""
_PROBABILITIES = frozenset({"Softmax", "Sigmoid", "LogSoftmax"})
_DECISIONS = frozenset(
    {"ArgMax", "ArgMin", "AsString", "Cast", "Equal", "Greater", "GreaterEqual", "Less", "Round", "Sign"}
)
_LOSS_INPUT_OPS = _DECISIONS | {
    *("Log", "Neg", "Reshape", "ExpandDims", "Maximum", "Minimum", "ClipByValue", "Select", "SelectV2"),
    *("Abs", "Square", "Exp", "Log1p", "StopGradient", "NotEqual"),
}
_NO_RESULTS = (Family.SWITCH, Family.ENTER, Family.NEXT_ITERATION, Family.LOOP_CONDITION)
_LOSS_NAME = re.compile(r"loss|cost|xent|entropy|accuracy|metric|zero_fraction", re.IGNORECASE)
_OUTPUT_NAME = re.compile(r"output|predict|prob|logit|score|(^|[/_])(y|out|pred)([/_]|$)", re.IGNORECASE)
_GENERATOR_SCOPE = re.compile(r"(g|gen|generator)(_\d+)?/", re.IGNORECASE)

SCORED = "the loss is computed from it"
DECIDED = "a decision is made from it"
GENERATED = "the generator's result"


def rank_outputs(graph: Graph) -> list[tuple[str, str]]:
    """Values with the reason for each, the likeliest first."""
    return _Ranking(graph).ranked()


class _Ranking:
    def __init__(self, graph: Graph) -> None:
        roles = node_roles(graph)
        self._families, self._of_family = roles.families, roles.of_family
        self._reductions = {at for at, node in enumerate(graph.nodes) if node.op == "L2Loss"}
        self._reductions.update(roles.of_family(Family.REDUCE))
        self._graph, self._nodes, self._edges = graph, graph.nodes, roles.edges
        self._model = {at for at, role in enumerate(roles.roles) if role is NodeRole.MODEL}
        self._roles = roles.roles
        self._sources = roles.live & roles.sources
        self._live = (roles.live & self._model) | self._sources
        self._updates = {at for at, role in enumerate(roles.roles) if role is NodeRole.OPTIMIZER}
        self._layers = self._find_layers()
        self._hidden = reach(
            (at for layer in self._layers for at in self._edges.reads[layer]), self._edges.reads
        )
        self._depths, self._lengths = self._measure()
        self._losses = self._find_losses()

    def ranked(self) -> list[tuple[str, str]]:
        ends = [at for at in sorted(self._model) if self._is_end(at)]
        found: dict[str, str] = {}
        for value, reason in self._predictions(ends):
            found.setdefault(value, reason)
        deepest = max((self._depths[self._edges.producer_at[value]] for value in found), default=0)
        ranked = sorted(found.items(), key=lambda item: self._score(item[0], item[1], deepest), reverse=True)
        losses = [at for at in ends if at in self._losses]
        losses.sort(key=lambda at: (not _LOSS_NAME.search(self._nodes[at].name), -self._lengths[at]))
        ranked += [(self._nodes[at].outputs[0], LOSS) for at in losses]
        return ranked or [(self._nodes[at].outputs[0], UNREAD) for at in self._fallback_outputs(ends)]

    def _fallback_outputs(self, ends: list[int]) -> list[int]:
        """In a graph that computes nothing from an input."""
        ends = [at for at in ends if not self._is_side_effect(at)] or self._variables()
        return sorted(ends, key=lambda at: (self._families[at] is Family.CONSTANT, -self._lengths[at]))

    def _variables(self) -> list[int]:
        return [at for at in self._of_family(Family.VARIABLE) if self._nodes[at].outputs]

    def _is_side_effect(self, at: int) -> bool:
        """Whether the value is there to update a variable, to log an input, or to be waited for."""
        edges = self._edges
        updates = any(other in self._updates for other in edges.readers[at])
        is_logged_input = self._layers and edges.readers[at] and not self._depths[at]
        return (
            updates
            or bool(is_logged_input)
            or any(other in self._model for other in edges.control_consumers[at])
        )

    def _is_end(self, at: int) -> bool:
        node, reads = self._nodes[at], self._edges.reads[at]
        if not node.outputs or self._families[at] in _NO_RESULTS:
            return False
        if node.op == "Identity" and reads and self._families[reads[0]] in _NO_RESULTS:
            return False
        readers = self._live if at in self._live else self._model
        return not any(other in readers for other in self._edges.readers[at])

    def _find_layers(self) -> set[int]:
        """The nodes that apply weights to values that come from an input."""
        edges, nodes = self._edges, self._nodes
        # Weights are updated from gradients; counters, moving averages and metrics are not.
        setters = (edges.reads[at] for at in self._updates if nodes[at].op.startswith("Assign"))
        averages = {
            reads[0] for reads in setters if reads and self._roles[reads[-1]] is not NodeRole.GRADIENT
        }
        stored = self._variables() or edges.where(_is_frozen_weight)
        weights = reach(
            (at for at in stored if at in self._model and at not in averages and self._is_float(at)),
            edges.readers,
            lambda at: at in self._model and at not in self._live and at not in self._reductions,
        )
        return {at for at in self._live if any(other in weights for other in edges.reads[at])}

    def _is_float(self, at: int) -> bool:
        return getattr(self._nodes[at].attributes.get("dtype"), "kind", Kind.FLOAT) is Kind.FLOAT

    def _measure(self) -> tuple[list[int], list[int]]:
        """The most layers, and the most nodes, on a path to each node. A loop's body counts once."""
        nodes, reads, back = self._nodes, self._edges.reads, set(self._of_family(Family.NEXT_ITERATION))
        earlier = [[other for other in others if other not in back] for others in reads]
        for at in self._of_family(Family.EXIT):
            merges = [merge for switch in reads[at] for merge in reads[switch][:1]]
            earlier[at] += [other for merge in merges for other in reads[merge][:2] if other in back]
        depths, lengths = [0] * len(nodes), [0] * len(nodes)
        for at in in_order(earlier):
            if others := earlier[at]:
                depths[at] = max(map(depths.__getitem__, others)) + (at in self._layers)
                lengths[at] = max(map(lengths.__getitem__, others)) + 1
        return depths, lengths

    def _find_losses(self) -> set[int]:
        """The nodes after the last layer that score the result, and all that follow from them."""
        edges, nodes, live = self._edges, self._nodes, self._live
        tail = live - self._layers - self._hidden
        reduced = reach(tail & self._reductions, edges.reads, tail.__contains__)
        labels = reach(self._sources & tail, edges.readers, lambda at: at in live and not self._depths[at])

        def is_loss(at: int) -> bool:
            node = nodes[at]
            if self._families[at] is Family.LOSS or _LOSS_NAME.search(node.name):
                return True
            if at not in reduced or not self._depths[at]:
                return False
            given = [other for other in edges.reads[at] if other in live and not self._depths[other]]
            if node.op in _COMPARISONS:
                return bool(given)
            return (node.op not in _JOINS and any(other in labels for other in given)) or self._is_total(at)

        return reach(filter(is_loss, tail - self._sources), edges.readers, live.__contains__)

    def _is_total(self, at: int) -> bool:
        outputs = self._nodes[at].outputs
        return at in self._reductions and bool(outputs) and self._graph.type_of(outputs[0]).shape == ()

    def _predictions(self, ends: list[int]) -> Iterator[tuple[str, str]]:
        nodes, producer_at = self._nodes, self._edges.producer_at
        ends = [at for at in ends if at in self._live and at not in self._losses and at not in self._sources]
        yield from ((nodes[at].outputs[0], UNREAD) for at in ends if not self._is_side_effect(at))
        traced: set[str] = set()
        for at in sorted(self._losses):
            for value in nodes[at].inputs:
                other = producer_at.get(value)
                if other in self._live and other not in self._losses and self._depths[other]:
                    yield from ((found, SCORED) for found in self._before_loss_ops(value, traced))
        for at in ends:
            if nodes[at].op in _DECISIONS:
                yield from ((found, DECIDED) for found in self._before_loss_ops(nodes[at].outputs[0], traced))
        yield from ((value, GENERATED) for value in self._generated())

    def _before_loss_ops(self, value: str, traced: set[str]) -> Iterator[str]:
        """What `value` was before a loss took its logarithm, clipped or reshaped it."""
        producer_at = self._edges.producer_at
        while value not in traced:
            traced.add(value)
            at = producer_at[value]
            node = self._nodes[at]
            live = [name for name in node.inputs if producer_at.get(name) in self._live]
            is_offset = node.op in ("Add", "AddV2", "Sub") and len(live) == 1 and at not in self._layers
            if not live or not (node.op in _LOSS_INPUT_OPS or is_offset) or _is_named_as_output(node):
                if at not in self._hidden:
                    yield value
                return
            value = max(live, key=lambda name: self._depths[producer_at[name]])

    def _generated(self) -> Iterator[str]:
        """An adversarial network's result is read by more layers, which only its name tells from its own."""
        for at in sorted(self._live - self._losses):
            node = self._nodes[at]
            if self._depths[at] and (scope := _GENERATOR_SCOPE.match(node.name)):
                readers = (self._nodes[other] for other in self._edges.readers[at] if other in self._live)
                if any(not reader.name.startswith(scope[0]) for reader in readers):
                    yield node.outputs[0]

    def _score(self, value: str, reason: str, deepest: int) -> tuple[float, int]:
        at = self._edges.producer_at[value]
        node = self._nodes[at]
        score = 4 * self._depths[at] / max(deepest, 1) + 8 * (reason == GENERATED) + (reason == SCORED) / 2
        score += (node.op in _PROBABILITIES) + _is_named_as_output(node) - 2 * (node.op in _DECISIONS)
        return score - (at in self._reductions), self._lengths[at]


def _is_named_as_output(node: Node) -> bool:
    return _OUTPUT_NAME.search(node.name.rpartition("/")[2]) is not None


def _is_frozen_weight(node: Node) -> bool:
    return node.op == "Const" and getattr(node.attributes.get("value"), "ndim", 0) > 1
