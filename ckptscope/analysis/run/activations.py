"""A run's activations: those that a glob names, and all of them as they are computed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from ckptscope.errors import CkptscopeError, UnknownNameError
from ckptscope.model import Family, Graph, Kind, Model, NodeRole, Tensor
from ckptscope.model.names import spellings
from ckptscope.model.nesting import scopes
from ckptscope.runtime.arrays import is_array
from ckptscope.runtime.observer import NodeEvent

_STORED = (Family.CONSTANT, Family.VARIABLE, Family.READ, Family.TABLE)
_OF_LOOPS = (Family.SWITCH, Family.ENTER, Family.NEXT_ITERATION)


def matching_values(model: Model, glob: str) -> list[str]:
    """The model's own values that match, in the graph's order, without weights and what updates them."""
    names = list(_values(model.require_graph()))
    # A name may be given without the calls and scopes around it, as the layers show it.
    found = [value for value, _ in names if any(fnmatchcase(each, glob) for each in spellings(value))]
    found = found or [value for value, node in names if fnmatchcase(f"/{node}", f"*/{glob}")]
    if not found:
        hint = "`ckptscope graph` shows the names; `*` matches any text, slashes too."
        raise UnknownNameError(f"no activation matches {glob!r}", where=model.path, hint=hint)
    return found


def layer_output(model: Model, name: str, signature: str | None) -> str | None:
    """The output of the last layer that is in a scope of this name."""
    from ckptscope.analysis.graph.layers.flow import flow_of

    with suppress(CkptscopeError):
        layers, scope = flow_of(model, signature=signature).layers, f"/{name.strip('/')}/"
        return next(
            (each.output for each in layers[::-1] if scope in f"/{each.title}/" and each.output), None
        )
    return None


def _values(top: Graph) -> Iterator[tuple[str, str]]:
    """Each with its node."""
    for scope in scopes(top):
        graph, stored = scope.graph, {*scope.graph.initializers}
        for node in graph.nodes:
            facts = graph.dialect.facts(node)
            if facts.family in _STORED or (node.inputs and stored.issuperset(filter(None, node.inputs))):
                stored.update(node.outputs)
            elif top.roles[scope.path[0][0] if scope.path else node.name] is NodeRole.MODEL:
                is_plain = not facts.writes and facts.family not in _OF_LOOPS
                read = [each for at, each in enumerate(node.outputs) if not at or each in graph.consumers]
                own = (each for each in read if each and is_plain and not _is_handle(graph, each))
                yield from ((scope.prefix + each, scope.prefix + node.name) for each in own)


def _is_handle(graph: Graph, value: str) -> bool:
    dtype = getattr(graph.types.get(value), "dtype", None)
    return dtype is not None and dtype.kind is Kind.OPAQUE


class ActivationSaver:
    """Hands on each array that a node computes. In a loop, the later ones are `name#2` and so on."""

    def __init__(self, graph: Graph, save: Callable[[Tensor], None], fed: Collection[str]) -> None:
        self._dialect, self._save = graph.dialect, save
        self._stored = {*graph.initializers} - {*fed}
        self._fed, self._counts = fed, Counter[str]()

    def __call__(self, event: NodeEvent) -> None:
        node = event.node
        names = [event.prefix + each for each in node.outputs]
        is_stored = node.inputs and self._stored.issuperset(
            event.prefix + each for each in node.inputs if each
        )
        if is_stored or self._dialect.op_facts(node.op, node.domain).family in _STORED:
            self._stored.update(names)
            return
        for local, name, value in zip(node.outputs, names, event.outputs, strict=False):
            if local and is_array(value) and name not in self._fed:
                self._counts[name] += 1
                number = f"#{self._counts[name]}" if self._counts[name] > 1 else ""
                self._save(Tensor.from_array(name + number, event.backend.to_host(value)))
