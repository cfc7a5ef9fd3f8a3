"""A session's variables as a mapping, under every name that users know them by."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ckptscope.errors import RunError, UnknownNameError, unknown_name
from ckptscope.model import Model, Variable
from ckptscope.model.names import spellings
from ckptscope.runtime.arrays import HostArray


class VariableValues(Mapping[str, HostArray]):
    """It lists the variables' nodes. A partitioned variable's checkpoint key gives the whole."""

    def __init__(self, model: Model, read: Callable[[Variable], HostArray]) -> None:
        self._model = model
        self._read = read
        self._by_node = {variable.node: variable for variable in model.variables}

    def __getitem__(self, name: str) -> HostArray:
        found = self._find(name) if isinstance(name, str) else []
        if not found:
            raise unknown_name("variable", str(name), self._by_node)
        if found[0].full_shape is None or found[0].name in spellings(name):
            return self._read(found[0])
        return self._join(name, found)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._find(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_node)

    def __len__(self) -> int:
        return len(self._by_node)

    def _find(self, name: str) -> list[Variable]:
        for node in (each for each in spellings(name) if each in self._by_node):
            return [self._by_node[node]]
        try:
            keys: Sequence[str] = [self._model.tensors[name].name]
        except UnknownNameError:
            keys = spellings(name)
        return [variable for variable in self._by_node.values() if variable.key in keys]

    def _join(self, name: str, parts: Sequence[Variable]) -> HostArray:
        values = {part.offsets or (): self._read(part) for part in parts}
        shape = parts[0].full_shape or ()
        if sum(part.size for part in values.values()) != np.prod(shape, dtype=object):
            raise RunError(f"the graph has only some parts of {name!r}", hint="Ask for a part by its name.")
        whole = np.empty(shape, next(iter(values.values())).dtype)
        for offsets, part in values.items():
            whole[tuple(slice(at, at + size) for at, size in zip(offsets, part.shape, strict=True))] = part
        return whole
