"""One of the two models, with all that is known of its tensors."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import Entry, entries_of, inner_constants
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import Dims, squeezed
from ckptscope.analysis.pairing.engine import Item, Side
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.sketch import Sketch, sample_of
from ckptscope.analysis.pairing.uses import WeightUse, weight_uses
from ckptscope.model import Family, Kind, Model, Role, Tensor
from ckptscope.model.names import plain_name
from ckptscope.model.storage.base import Values

_SERIAL_NAME = re.compile(r"(?=.*\d)(onnx::)?[A-Za-z_]*+[\W\d_]++|(arith|std|tfl)\.\w*const\w*")
_QUANTIZED_NAME = re.compile(r"(_quantized|(_DQ)?_Q[248])$")
_MAX_VECTOR_SIZE = 1 << 20
_SCOPE = re.compile(r"(.*)[/.]")


def is_serial(name: str) -> bool:
    """Whether a name is only a number in a series, as `17`, `arr_3` and `onnx::Conv_41` are."""
    return _SERIAL_NAME.fullmatch(plain_name(name)) is not None


def is_weight(entry: Entry) -> bool:
    return entry.role in (Role.PARAMETER, Role.STATISTIC)


def index_text(box: Sequence[slice]) -> str:
    """As in `[:, 0:64]`."""
    parts = [":" if part.stop is None else f"{part.start}:{part.stop}" for part in box]
    return f"[{re.sub(r'(, :)+$', '', ', '.join(parts))}]" if {*parts} - {":"} else ""


class Change(NamedTuple):
    """How a weight that is compared was made from a stored one."""

    text: str
    source: Entry
    is_lossless: bool = True
    terms: float | None = None
    """The norm of what was added up to make it, or 0 for a product. Rounding is a share of that."""


class Weights(Side):
    """Everything here goes by the weights' names. Rules may put views of a weight in its place."""

    def __init__(self, model: Model, *, is_converted: bool = False) -> None:
        super().__init__(())
        self.model = model
        self.is_converted = is_converted
        """Whether a converter or an optimizer stands between the two models."""
        self.entries: dict[str, Entry] = {}
        self.constants = (
            {name: replace(t, name=name) for name, t in inner_constants(model)} if is_converted else {}
        )
        """Those in the graph's nodes, where some exporters keep weights."""
        held = (
            Entry(name, tensor, Role.PARAMETER, None, None, False) for name, tensor in self.constants.items()
        )
        for entry in (*entries_of(model, real=True), *held):
            self._put(entry)
        self.sketches: dict[str, Sketch] = {}
        """Only where tensors are paired by content."""
        self.changes: dict[str, Change] = {}
        self.folded: set[str] = set()
        self.gave_up: str | None = None
        """Why a search for a change of layout was cut short."""
        self.unsearched: str | None = None
        """Why a search for a fault was."""
        self.doubt: str | None = None
        """Why a weight that is far from its partner may yet be right."""
        self.notes: dict[str, None] = {}
        self._samples: dict[Tensor, Values] = {}
        self._vectors: dict[Tensor, Values] = {}

    def _put(self, entry: Entry) -> None:
        key, tensor, label = entry.tensor.name, entry.tensor, plain_name(entry.name)
        if entry.alias and is_serial(key.removesuffix("_quantized")) and entry.alias.endswith(f".{key}"):
            label = entry.alias.removesuffix(key) + ("weight" if tensor.ndim > 1 else "bias")
        self.entries[key] = entry
        label = _QUANTIZED_NAME.sub("", label) if entry.scheme else label
        self.items[key] = Item(key, label, tensor.dtype, tensor.shape, entry.role, entry.owner)

    @cached_property
    def uses(self) -> dict[str, list[WeightUse]]:
        return weight_uses(self.model, self.constants)

    def shape(self, key: str) -> Dims:
        return self.entries[key].tensor.shape

    def source(self, key: str) -> Entry:
        return self.changes[key].source if key in self.changes else self.entries[key]

    def free(self) -> list[str]:
        """The weights that a change of layout may still concern."""
        return [
            key
            for key, entry in self.entries.items()
            if key not in self.taken and is_weight(entry) and entry.tensor.dtype.kind is Kind.FLOAT
            if entry.tensor.size > 1 and not entry.is_damaged and not entry.tensor.storage.fault
        ]

    def fingerprints(self) -> set[Hashable]:
        return {sketch.fingerprint for key, sketch in self.sketches.items() if is_weight(self.entries[key])}

    def sample(self, key: str) -> Values:
        if key in self.sketches:
            return self.sketches[key].sample
        if (tensor := self.entries[key].tensor) not in self._samples:
            self._samples[tensor] = sample_of(tensor)
        return self._samples[tensor]

    def is_vector(self, key: str) -> bool:
        return len(squeezed(self.shape(key))) == 1 and self.entries[key].tensor.size <= _MAX_VECTOR_SIZE

    def vector(self, key: str) -> Values:
        if (tensor := self.entries[key].tensor) not in self._vectors:
            self._vectors[tensor] = tensor.numpy().reshape(-1).astype("float64")
        return self._vectors[tensor]

    def is_bias(self, key: str) -> bool:
        use = self.use(key)
        is_added = use is not None and (use.operand == "bias" or use.facts.family is Family.ADD)
        is_shift = use is not None and use.operand == "beta"
        return is_added or (parse_name(self.items[key].label).part == "bias" and not is_shift)

    def bias_of(self, kernel: str) -> str | None:
        """By its name, or else by the node that reads both."""
        name, use = parse_name(self.items[kernel].label), self.use(kernel)
        found = self._biases.get(name.layer if name.part else None) or self._biases.get(
            use and use.position[:-1]
        )
        return found if found in self.entries and found != kernel else None

    @cached_property
    def _biases(self) -> dict[Hashable, str]:
        found: dict[Hashable, str] = {}
        for key, item in self.items.items():
            uses, name = self.uses.get(key, ()), parse_name(item.label)
            found |= {use.position[:-1]: key for use in uses if use.operand == "bias"}
            if name.part == "bias" and item.role is Role.PARAMETER and all(u.operand != "beta" for u in uses):
                found[name.layer] = key
        return found

    @property
    def names_layers(self) -> bool:
        """Whether a kernel with no bias of its name has none."""
        graph = self.model.graph
        return graph is None or graph.dialect.keeps_layers or bool(self.model.variables)

    def derive(
        self,
        key: str,
        tensor: Tensor,
        text: str,
        index: str = "",
        *,
        is_lossless: bool = True,
        terms: float | None = None,
    ) -> str:
        """Add a weight that is made from another, under that one's name and `index`. Returns its key."""
        old, before, name = self.entries[key], self.changes.get(key), key + index
        if before is not None:
            text = ", ".join(filter(None, dict.fromkeys((before.text, text))))
            is_lossless, terms = is_lossless and before.is_lossless, before.terms if terms is None else terms
        self.changes[name] = Change(text, self.source(key), is_lossless, terms)
        self._put(replace(old, name=old.name + index, tensor=replace(tensor, name=name), tied_to=None))
        self.sketches.pop(name, None)
        is_alike = tensor.ndim == old.tensor.ndim and not text.startswith("gate")
        if key in self.uses:
            self.uses[name] = [use if is_alike else use._replace(axes=None) for use in self.uses[key]]
        return name

    def part(self, key: str, box: Sequence[slice]) -> str:
        return self.derive(key, self.entries[key].tensor.sliced(box), "", index_text(box))

    def add(self, tensor: Tensor, text: str, terms: float) -> str:
        """A weight that follows from the model's settings."""
        self._put(Entry(tensor.name, tensor, Role.PARAMETER, None, None, False))
        return self.derive(tensor.name, tensor, text, terms=terms)

    def remove(self, key: str) -> None:
        """Its parts stand for it."""
        for by_key in (self.entries, self.items, self.sketches, self.uses):
            by_key.pop(key, None)

    def use(self, key: str) -> WeightUse | None:
        """A layer comes before its gradients, but may come after a regularizer."""
        return min(self.uses.get(key, ()), key=lambda use: use.axes is None, default=None)

    def axes(self, key: str) -> str | None:
        return use.axes if (use := self.use(key)) else None

    @cached_property
    def ranks(self) -> dict[str, int]:
        """The order of use, as far as there is a graph, and then that of the names."""
        used = sorted(
            self.uses.keys() & self.entries.keys(),
            key=lambda key: ((self.use(key) or self.uses[key][0]).position, key),
        )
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
