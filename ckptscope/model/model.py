"""A model: whatever its files hold, and what is wrong with them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self, TypeAlias

from ckptscope.errors import UsageError
from ckptscope.model.dtypes import DType
from ckptscope.model.graph import Graph, ValueType
from ckptscope.model.tensor import Tensor, TensorMap
from ckptscope.sources import Location, Source


class Role(StrEnum):
    PARAMETER = "parameter"
    OPTIMIZER = "optimizer"
    STATISTIC = "statistic"
    COUNTER = "counter"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Quantization:
    """What stored integers stand for: `scale * (value - zero_point)`."""

    scales: tuple[float, ...]
    zero_points: tuple[float, ...]
    axis: int | None = None
    """The axis that has a scale for each position; None where one scale serves all."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a stored tensor is for."""

    role: Role
    owner: str | None = None
    """For an optimizer's slot, the stored name of the tensor that it belongs to."""
    tied_to: str | None = None
    """The stored name of an earlier tensor that is this very one, which totals count in its place."""
    quantization: Quantization | None = None


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of the graph, tied to its stored values."""

    name: str
    """With `:0`, as TensorFlow shows it."""
    dtype: DType | None
    shape: tuple[int | None, ...] | None
    role: Role = Role.PARAMETER
    key: str | None = None
    """The name that the graph's saver stores it under; None if the saver leaves it out."""
    tensor: Tensor | None = None
    """The stored values; for a part of a partitioned variable, that part. None if the files lack them."""
    trainable: bool = True
    initializer: str | None = None
    """The node that gives it its first value."""
    full_shape: tuple[int, ...] | None = None
    """For a part, the shape of the whole that is stored under `key`."""
    offsets: tuple[int, ...] | None = None
    """For a part, where it starts in the whole."""

    @property
    def node(self) -> str:
        return self.name.removesuffix(":0")


@dataclass(frozen=True, slots=True)
class Reference:
    """An item of a collection that is no variable: a tensor, an operation, a queue runner and so on."""

    name: str
    kind: str = "tensor"


CollectionItem: TypeAlias = Variable | Reference | bytes | int | float


DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True, slots=True)
class Signature:
    """A SavedModel's entry point: each key's value name, and that value's declared type."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    types: Mapping[str, ValueType] = field(default_factory=dict)
    method: str = ""


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong that was seen while opening a model."""

    kind: str
    """A short lower-case name, such as `missing-file` or `cut-file`."""
    message: str
    """The file and the fault."""
    hint: str | None = None
    tensors: tuple[str, ...] = ()
    """The stored tensors that it affects."""
    is_warning: bool = False
    """True where nothing is known to be lost or wrong."""


@dataclass(frozen=True, slots=True)
class Checker:
    """A format's own test of whether a model is well formed."""

    name: str
    run: Callable[[], Sequence[Problem]]
    """Gives its objections. The model must still be open."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    path: str
    """The prefix, file or folder that was opened."""
    format: str
    tensors: TensorMap = field(default_factory=TensorMap)
    usage: Mapping[str, Usage] = field(default_factory=dict)
    """By stored name. A tensor that is absent here is a parameter."""
    graph: Graph | None = None
    variables: tuple[Variable, ...] = ()
    collections: Mapping[str, tuple[CollectionItem, ...]] = field(default_factory=dict)
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    setup_ops: tuple[str, ...] = ()
    """Nodes to run once before the first lookup in a table."""
    assets: Mapping[str, Location] = field(default_factory=dict)
    """Files of the model that its ops read, by the name of the value that carries each one's path."""
    tables: Mapping[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The stored keys and values that each mutable lookup table starts with, by the name of its node."""
    producer: str | None = None
    """The framework and version that wrote the files."""
    step: int | None = None
    """The number in the checkpoint's name, else its stored counter."""
    global_step: int | None = None
    """The stored counter."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Plain values that the format keeps beside the tensors."""
    problems: tuple[Problem, ...] = ()
    checker: Checker | None = None
    notes: tuple[str, ...] = ()
    """Choices that were made for the user in opening it."""
    sources: tuple[Source, ...] = ()
    """Every file that was read or is held open."""

    def __repr__(self) -> str:
        return f"<{self.format} model {self.path!r} with {len(self.tensors):,} tensors>"

    def role(self, name: str) -> Role:
        """The role of the tensor stored as `name`."""
        usage = self.usage.get(name)
        return Role.PARAMETER if usage is None else usage.role

    def get_collection(self, key: str, scope: str | None = None) -> list[CollectionItem]:
        """As `tf.get_collection`: with a `scope`, only the items whose name it matches by `re.match`."""
        items = self.collections.get(key, ())
        if scope is None:
            return list(items)
        try:
            pattern = re.compile(scope)
        except (re.error, OverflowError) as error:
            raise UsageError(
                f"the scope {scope!r} is not a regular expression: {error}",
                hint="Put a backslash before characters such as ( [ * that are meant as themselves.",
            ) from None
        return [item for item in items if isinstance(item, Variable | Reference) and pattern.match(item.name)]

    def require_graph(self) -> Graph:
        if self.graph is None:
            raise UsageError(
                "has values but no graph",
                where=self.path,
                hint="If the graph is in another file (.meta, .pb or .pbtxt), name it with --graph.",
            )
        return self.graph

    def close(self) -> None:
        for source in self.sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
