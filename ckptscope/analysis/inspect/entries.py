"""What a model stores, and how much of it: all from metadata, with no value read."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckptscope.errors import UnsupportedError
from ckptscope.model import DType, Kind, Model, Quantization, QuantizedWeight, Role, Tensor, Usage
from ckptscope.model.nesting import scopes

_PARAMETER = Usage(Role.PARAMETER)


@dataclass(slots=True, unsafe_hash=True)  # It never changes, but freezing it would slow a long listing.
class Entry:
    """A stored tensor or a weight, with what its model knows of it."""

    name: str
    """What to call it: its variable's name where that is unambiguous, else its stored name."""
    tensor: Tensor
    role: Role
    alias: str | None
    """Its variable's name, where the stored name is another."""
    owner: str | None
    """For an optimizer's slot, the stored name of the tensor that it belongs to."""
    is_damaged: bool
    """As far as is known without reading it."""
    tied_to: str | None = None
    """The stored name of the tensor that this one is a second name for."""
    quantization: Quantization | None = None
    stored: tuple[Tensor, ...] = ()
    """For a weight's real values, the tensors that they are made from, the codes first."""
    scheme: QuantizedWeight | None = None
    stored_nbytes: int | None = None
    """Of those tensors. One that weights share counts for the first of them."""

    @property
    def nbytes(self) -> int:
        """What it takes in the files."""
        return self.tensor.nbytes if self.stored_nbytes is None else self.stored_nbytes

    @property
    def stored_dtype(self) -> DType:
        return (self.stored[0] if self.stored else self.tensor).dtype


@dataclass(slots=True)
class Totals:
    tensors: int = 0
    elements: int = 0
    parameters: int = 0
    nbytes: int = 0
    damaged: int = 0

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Totals:
        totals = cls()
        for entry in entries:
            size = 0 if entry.tied_to else entry.tensor.size
            totals.tensors += 1
            totals.elements += size
            totals.parameters += size if entry.role is Role.PARAMETER else 0
            totals.nbytes += 0 if entry.tied_to else entry.nbytes
            totals.damaged += entry.is_damaged
        return totals

    @classmethod
    def sum(cls, parts: Iterable[Totals]) -> Totals:
        tensors = elements = parameters = nbytes = damaged = 0
        for part in parts:
            tensors += part.tensors
            elements += part.elements
            parameters += part.parameters
            nbytes += part.nbytes
            damaged += part.damaged
        return cls(tensors, elements, parameters, nbytes, damaged)


def entries_of(model: Model, *, real: bool = False) -> list[Entry]:
    """Every stored tensor in order or, if `real`, every weight."""
    aliases, usages, quantized = model.tensors.aliases, model.usage, model.quantized if real else {}
    uses = Counter(aliases.values())
    damaged = {name for problem in model.problems if not problem.is_warning for name in problem.tensors}
    entries, counted = [], set[Tensor]()
    for key, tensor in (model.weights if real else model.tensors).items():
        scheme = quantized.get(key)
        alias, usage = aliases.get(key) or None, usages.get(scheme.stored[0] if scheme else key, _PARAMETER)
        name = alias if alias and uses[alias] == 1 and alias not in model.tensors else key
        fault = tensor.storage.fault
        is_damaged = key in damaged or fault is not None
        is_damaged = is_damaged and not isinstance(fault, UnsupportedError)
        entry = Entry(
            name, tensor, usage.role, alias, usage.owner, is_damaged, usage.tied_to, usage.quantization
        )
        if scheme is not None:
            entry.scheme, entry.stored = scheme, tuple(model.tensors[each] for each in scheme.stored)
            entry.stored_nbytes = sum(each.nbytes for each in entry.stored if each not in counted)
            counted.update(entry.stored)
        entries.append(entry)
    return entries


def inner_constants(model: Model) -> list[tuple[str, Tensor]]:
    """The arrays of floats that may be weights but are no stored tensors: those in nodes and subgraphs."""
    if model.graph is None or model.variables:
        return []
    held: dict[Tensor, str] = {}
    for scope in scopes(model.graph):
        for name, tensor in scope.graph.initializers.items():
            held.setdefault(tensor, scope.prefix + name)
        for node in scope.graph.nodes:
            for value in node.attributes.values():
                if isinstance(value, Tensor):
                    held.setdefault(value, scope.prefix + next(iter(node.outputs), node.name))
    stored = set(model.tensors.values())
    return [
        (name, tensor)
        for tensor, name in held.items()
        if tensor not in stored and tensor.dtype.kind is Kind.FLOAT and tensor.size > 1
    ]


def totals_by_role(entries: Iterable[Entry]) -> dict[Role, Totals]:
    """For the roles that occur, in the order of `Role`."""
    groups: dict[Role, list[Entry]] = {role: [] for role in Role}
    for entry in entries:
        groups[entry.role].append(entry)
    return {role: Totals.of(group) for role, group in groups.items() if group}


def matching(entries: Iterable[Entry], globs: Sequence[str] | None) -> list[Entry]:
    """The entries whose stored name, variable name or enclosing scope fits a glob; all, given none."""
    if not globs:
        return list(entries)
    fits = re.compile("|".join(option for glob in globs for option in _patterns(glob))).match
    return [
        entry
        for entry in entries
        if fits(entry.tensor.name)
        or (entry.alias and fits(entry.alias))
        or any(fits(t.name) for t in entry.stored)
    ]


def _patterns(glob: str) -> list[str]:
    name = glob.removesuffix(":0")
    scope = glob.rstrip("/.")
    literal = rf"{re.escape(scope)}(?:[/.]|\Z)"  # A name may hold brackets.
    return [literal, *map(fnmatch.translate, (name, f"{name}:0", f"{scope}[/.]*"))]
