"""One of the two models, with all that is known of its tensors."""

from __future__ import annotations

import re
from functools import cached_property

from ckptscope.analysis.inspect.entries import Entry, entries_of
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import squeezed
from ckptscope.analysis.pairing.engine import Item, Side
from ckptscope.analysis.pairing.sketch import Sketch
from ckptscope.analysis.pairing.uses import WeightUse, weight_uses
from ckptscope.model import Model, Role
from ckptscope.model.names import plain_name

_SERIAL_NAME = re.compile(r"(?=.*\d)(onnx::)?[A-Za-z_]*+[\W\d_]++")
_SCOPE = re.compile(r"(.*)[/.]")


def is_serial(name: str) -> bool:
    """Whether a name is only a number in a series, as `17`, `arr_3` and `onnx::Conv_41` are."""
    return _SERIAL_NAME.fullmatch(plain_name(name)) is not None


def is_weight(entry: Entry) -> bool:
    return entry.role in (Role.PARAMETER, Role.STATISTIC)


class Weights(Side):
    """Everything here goes by the weights' names."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.entries = {entry.tensor.name: entry for entry in entries_of(model, real=True)}
        super().__init__(
            Item(key, plain_name(entry.name), entry.tensor.dtype, entry.tensor.shape, entry.role, entry.owner)
            for key, entry in self.entries.items()
        )
        self.sketches: dict[str, Sketch] = {}
        """Only where tensors are paired by content."""

    @cached_property
    def uses(self) -> dict[str, list[WeightUse]]:
        return weight_uses(self.model)

    def use(self, key: str) -> WeightUse | None:
        """A layer comes before its gradients, but may come after a regularizer."""
        return min(self.uses.get(key, ()), key=lambda use: use.axes is None, default=None)

    def axes(self, key: str) -> str | None:
        return use.axes if (use := self.use(key)) else None

    @cached_property
    def ranks(self) -> dict[str, int]:
        """The order of use, as far as there is a graph, and then that of the names."""
        used = sorted(self.uses, key=lambda key: (self.use(key) or self.uses[key][0]).position)
        named = sorted(
            self.entries.keys() - self.uses.keys(), key=lambda k: natural_key(self.entries[k].name)
        )
        return {key: rank for rank, key in enumerate(used + named)}

    @cached_property
    def layers(self) -> dict[str, str]:
        """What a tensor shares with the others of its layer: its scope, or else the last matrix up to it."""
        layers, matrix = {}, ""
        for key in self.ranks:
            entry = self.entries[key]
            if len(squeezed(entry.tensor.shape)) > 1:
                matrix = key
            scope = _SCOPE.match(plain_name(entry.name))
            layers[key] = scope[0] if scope and key not in self.uses else matrix
        return layers
