"""All that a model states beside its tensors, as a tree that can be searched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckptscope.analysis.inspect.search import NameTest
from ckptscope.model import Model

_MAX_DEPTH, _MAX_INLINE = 32, 8


@dataclass(eq=False)
class Fact:
    name: str
    """Its path."""
    key: str
    value: Any
    depth: int = 0

    @property
    def is_container(self) -> bool:
        """A short list of numbers is one value."""
        value = self.value
        if isinstance(value, list | tuple):
            is_inline = len(value) <= _MAX_INLINE and all(isinstance(each, int | float) for each in value)
            return not is_inline and self.depth < _MAX_DEPTH
        return isinstance(value, Mapping) and bool(value) and self.depth < _MAX_DEPTH

    @cached_property
    def children(self) -> Sequence[Fact]:
        if not self.is_container:
            return ()
        pairs = self.value.items() if isinstance(self.value, Mapping) else enumerate(self.value)
        lead = f"{self.name}." if self.name else ""
        return [Fact(f"{lead}{key}", str(key), value, self.depth + 1) for key, value in pairs]

    def narrowed(self, fits: NameTest) -> Fact | None:
        """With only what fits by its path and its value."""
        if not self.is_container:
            return self if fits(f"{self.name} {self.value}") else None
        if fits(self.name):
            return self
        copy = Fact(self.name, self.key, self.value, self.depth)
        copy.children = list(filter(None, (child.narrowed(fits) for child in self.children)))
        return copy if copy.children else None


def metadata_tree(model: Model) -> Fact:
    stated = dict(model.metadata)
    config = {key: value for key, value in model.config.items() if key not in stated}
    signatures = {
        name: {"inputs": dict(each.inputs), "outputs": dict(each.outputs)}
        for name, each in model.signatures.items()
    }
    more = {"config.json": config, "signatures": signatures}
    return Fact("", "", {key: value for key, value in more.items() if value} | stated)
