"""The one resolver of names: from what a user calls a tensor or a node to the one that is meant."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from itertools import islice

from ckptscope.errors import UnknownNameError, quote_names, unknown_name
from ckptscope.model.graph import Graph
from ckptscope.model.nesting import Address, Scope, scopes
from ckptscope.model.tensor import Tensor


def spellings(name: str) -> tuple[str, str]:
    """The name, and the same with or without `:0`. It is optional in every format, as converters keep it."""
    return name, name.removesuffix(":0") if name.endswith(":0") else f"{name}:0"


def plain_name(name: str) -> str:
    """Without what TensorFlow adds in storing and reading a variable, which converters keep."""
    name = name.partition("/.ATTRIBUTES/")[0].removesuffix(":0")
    return name.removesuffix("/read").removesuffix("/ReadVariableOp")


class TensorMap(Mapping[str, Tensor]):
    """Tensors by stored name, in stored order. A lookup also takes the other names that users know."""

    def __init__(
        self,
        tensors: Iterable[Tensor] = (),
        aliases: Mapping[str, str] | None = None,
        variables: Mapping[str, Tensor] | None = None,
    ) -> None:
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self.aliases: Mapping[str, str] = aliases or {}
        """For a stored name that says little, such as an object path, the variable's own name."""
        self.variables: Mapping[str, Tensor] = variables or {}
        """The values of the graph's variables, which a saver may store under other names, or as parts."""

    def __getitem__(self, name: str) -> Tensor:
        if name in self:
            return self._tensors[name]
        names = spellings(name) if isinstance(name, str) else ()
        keys = [key for key in names if key in self._tensors]
        keys = keys or [key for key, alias in self.aliases.items() if alias in names]
        if len(keys) == 1:
            return self._tensors[keys[0]]
        for variable in (each for each in names if each in self.variables):
            return self.variables[variable]
        if keys:
            hint = f"Use a key: {quote_names(keys, 8)}."
            raise UnknownNameError(f"{len(keys)} variables are named {name!r}", hint=hint)
        raise unknown_name("tensor", str(name), dict.fromkeys([*self._tensors, *self.aliases.values()]))

    def __contains__(self, name: object) -> bool:
        """Whether `name` is a stored name, exactly."""
        return isinstance(name, str) and name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def items(self) -> ItemsView[str, Tensor]:
        return self._tensors.items()

    def values(self) -> ValuesView[Tensor]:
        return self._tensors.values()

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<{len(self):,} tensors>"


def resolve(graph: Graph, name: str, *, node: bool = False) -> Address:
    """The value, or else the node, that a user means by `name`. With `node`, nodes come first.

    `:0` is optional, a node's name stands for its first output, and an inner name needs no
    prefix where only one body has it.
    """
    bare = []
    for scope in scopes(graph):
        if name.startswith(scope.prefix) and (found := _find(scope, name[len(scope.prefix) :], node)):
            return found
        if found := _find(scope, name, node):
            bare.append(found)
    if len(bare) == 1:
        return bare[0]
    if bare:
        choices = quote_names(found.name for found in bare)
        raise UnknownNameError(f"{name!r} is in {len(bare)} subgraphs or calls", hint=f"Name one: {choices}.")
    known = (
        scope.prefix + local
        for scope in islice(scopes(graph), 1000)
        for local in (scope.graph.by_name if node else _value_names(scope.graph))
    )
    raise unknown_name("node" if node else "tensor", name, dict.fromkeys(known))


def _value_names(graph: Graph) -> Iterator[str]:
    yield from graph.inputs
    yield from graph.initializers
    for node in graph.nodes:
        yield from filter(None, node.outputs or (node.name,))


def _find(scope: Scope, name: str, prefer_node: bool) -> Address | None:
    graph = scope.graph
    name = name if graph.defines(name) else graph.aliases.get(name, name)
    if prefer_node and name in graph.by_name:
        return Address(scope, name, is_node=True)
    if not graph.defines(name) and (node := graph.by_name.get(name)):
        first = next(filter(None, node.outputs), None)
        return Address(scope, first) if first else Address(scope, name, is_node=True)
    for value in spellings(name):
        if graph.defines(value):
            if prefer_node and value in graph.producers:
                return Address(scope, graph.producers[value].name, is_node=True)
            return Address(scope, value)
    return None
