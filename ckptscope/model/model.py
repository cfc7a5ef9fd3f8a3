"""A model: whatever its files hold, and what is wrong with them."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

from ckptscope.arguments import check_arguments
from ckptscope.errors import UnknownNameError, UsageError, unknown_name
from ckptscope.escaping import html_table
from ckptscope.model.dtypes import DType, Kind
from ckptscope.model.graph import Graph, ValueType
from ckptscope.model.names import TensorMap, resolve, spellings
from ckptscope.model.nesting import Address
from ckptscope.model.quantization import Quantization, QuantizedWeight
from ckptscope.model.tensor import Tensor
from ckptscope.sources import Location, Source


class Role(StrEnum):
    PARAMETER = "parameter"
    OPTIMIZER = "optimizer"
    STATISTIC = "statistic"
    COUNTER = "counter"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Usage:
    """What a stored tensor is for."""

    role: Role
    owner: str | None = None
    """For an optimizer's slot, the stored name of the tensor that it belongs to."""
    tied_to: str | None = None
    """The stored name of an earlier tensor that is this very one, which totals count in its place."""
    quantization: Quantization | None = None
    is_activation_scale: bool = False
    """Whether it says how a layer's inputs or outputs are quantized, and so has no use once dequantized."""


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
        return self.name.rpartition(":")[0]

    def holding(self, stored: Tensor) -> Variable:
        """With its values taken from another tensor of the stored one's type and shape."""
        if self.tensor is None or (self.tensor.storage.fault and self.tensor.shape != self.shape):
            return self
        if self.offsets is not None:
            ends = zip(self.offsets, self.tensor.shape, strict=True)
            stored = stored.sliced([slice(at, at + size) for at, size in ends])
        return replace(self, tensor=replace(self.tensor, storage=stored.storage))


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


_FROM_PYTORCH = (
    "Its computation is in the model's code. `torch.export.save` or `torch.onnx.export` writes a graph."
)
_FROM_JAX = "Its computation is in the model's code. `jax2tf` writes a SavedModel, which has a graph."
_ELSEWHERE = "If the graph is in another file (.meta, .pb or .pbtxt), name it with `graph=`."
_KERNEL_LAYOUTS = {
    **dict.fromkeys(("pytorch", "torch-distributed", "gguf", "safetensors pt"), "oihw"),
    **dict.fromkeys(
        ("tf-checkpoint", "keras", "orbax", "flax", "safetensors tf", "safetensors flax"), "hwio"
    ),
    "safetensors mlx": "ohwi",
}
_HOW_TO_GET_A_GRAPH = {
    **dict.fromkeys(
        ("npy", "npz", "pickle"), "A file of arrays holds no computation. Name the exported model."
    ),
    "keras": "It holds only weights. `model.save('model.keras')` writes the layers too.",
    "gguf": "Its computation is in llama.cpp's code. An ONNX export of the source model has a graph.",
    **dict.fromkeys(("pytorch", "safetensors", "torch-distributed"), _FROM_PYTORCH),
    **dict.fromkeys(("orbax", "flax"), _FROM_JAX),
}


class Checker(NamedTuple):
    """A format's own test of whether a model is well formed."""

    name: str
    """Empty for one that is not thorough enough to vouch for a model."""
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
    schemes: Mapping[str, QuantizedWeight] = field(default_factory=dict)
    """By the weight's name: the quantized ones, but for those whose `usage` has their scales."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The `config.json` that describes it."""
    config_file: Location | None = None
    config_problem: Problem | None = None
    """Why its config could not be read. Among `problems` it is a warning, as the tensors are all there."""
    ordered_layers: tuple[tuple[str, ...], ...] = ()
    """Each layer's stored names, in a format that is loaded by order and not by name."""
    no_graph: Problem | None = None
    """Why it has no graph, where its reader can tell."""

    def __repr__(self) -> str:
        return f"<{self.format} model {self.path!r} with {len(self.tensors):,} tensors>"

    def _repr_html_(self) -> str:
        rows = (
            (t.name, t.dtype, list(t.shape), f"{t.size:,}", self.role(t.name)) for t in self.weights.values()
        )
        facts = [
            f"{self.path}: {self.format}, {len(self.tensors):,} tensors",
            *(p.message for p in self.problems),
        ]
        return html_table(facts, ("name", "dtype", "shape", "values", "role"), rows)

    @cached_property
    def quantized(self) -> Mapping[str, QuantizedWeight]:
        """Every quantized weight, by its name."""
        scaled = ((key, usage.quantization) for key, usage in self.usage.items())
        return {key: each.weight(self.tensors[key]) for key, each in scaled if each} | dict(self.schemes)

    @cached_property
    def weights(self) -> TensorMap:
        """What the tensors stand for: each quantized one gives way to its real values, and its scales go."""
        if not self.quantized:
            return self.tensors
        real: dict[str, list[Tensor]] = {key: [] for each in self.quantized.values() for key in each.stored}
        for name, weight in self.quantized.items():
            values = weight.decode(*map(self.tensors.__getitem__, weight.stored))
            real[weight.stored[0]].append(replace(values, name=name))
        listed = (each for key, tensor in self.tensors.items() for each in real.get(key, [tensor]))
        return TensorMap(listed, self.tensors.aliases, self.tensors.variables)

    @cached_property
    def graph_values(self) -> Mapping[str, Sequence[str]]:
        """For a stored tensor, the graph's values that stand for it: variables, or a constant."""
        graph, found = self.graph, dict[str, list[str]]()
        if graph is not None and not self.variables:
            defined = ((key, next(filter(graph.defines, spellings(key)), None)) for key in self.tensors)
            return {key: [value] for key, value in defined if value}
        for variable in self.variables:
            if variable.key is not None and variable.key in self.tensors:
                found.setdefault(variable.key, []).append(variable.name)
        return found

    def stored_tensor(self, name: str) -> Tensor | None:
        """The stored tensor that a top-level node or value stands for."""
        names = set(spellings(name))
        keys = (key for key, values in self.graph_values.items() if not names.isdisjoint(values))
        return next(map(self.tensors.__getitem__, keys), None)

    def signature(self, name: str | None = None) -> Signature | None:
        """The one of that name; by default the only one, or that for serving."""
        if name is not None and name not in self.signatures:
            raise unknown_name("signature", name, self.signatures, where=self.path)
        only = next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_SIGNATURE
        return self.signatures.get(only if name is None else name)

    def address(self, name: str, signature: Signature | None = None, *, is_fed: bool = False) -> Address:
        """The value or node of the graph that a name, or a key of the signature, stands for."""
        inputs, outputs = (signature.inputs, signature.outputs) if signature else ({}, {})
        own, others = (inputs, outputs) if is_fed else (outputs, inputs)
        try:
            return resolve(self.require_graph(), own.get(name, name))
        except UnknownNameError as error:
            if name in others:
                return resolve(self.require_graph(), others[name])
            error.where = self.path
            raise

    def with_tensor(self, name: str, values: Any) -> Model:
        """A copy in which every analysis and run sees these values. It shares this model's open files.

        They must have the tensor's shape, and are cast to its type. A quantized weight takes integers as its
        codes, and floats as its real values.
        """
        check_arguments({"name": name})
        given, stored, quantized = Tensor.from_values(name, values), self.tensors.get(name), self.quantized
        is_real = stored is None or (given.dtype.kind is Kind.FLOAT and stored.name in quantized)
        old = (self.weights if is_real else self.tensors)[name]
        weight = quantized.get(old.name) if is_real else None
        key = weight.stored[0] if weight else old.name
        if key not in self.tensors:
            raise UsageError(f"{name!r} is a part of a stored tensor", hint="Replace the whole, by its key.")
        if weight and key in self.graph_values:
            raise UsageError(f"the graph reads {name!r} as quantized codes", hint="Give those integers.")
        new, ties = given.as_replacement_for(old), {k: u.tied_to or k for k, u in self.usage.items()}
        keys = [each for each in self.tensors if ties.get(each, each) == ties.get(key, key)]
        changed = {self.tensors[k]: replace(new, name=old.name if k == key else k) for k in keys}
        if weight is None:
            return self._with_tensors(changed)
        schemes = {name: each for name, each in self.schemes.items() if each.stored[0] not in keys}
        unused = {*weight.stored[1:]}.difference(*(each.stored for each in schemes.values()))
        usage = {k: replace(u, quantization=None) if k in keys else u for k, u in self.usage.items()}
        return replace(self._with_tensors(changed, unused), usage=usage, schemes=schemes)

    def _with_tensors(self, new: Mapping[Tensor, Tensor], without: Container[str] = ()) -> Model:
        stored = TensorMap(new.get(each, each) for key, each in self.tensors.items() if key not in without)
        keys = {tensor.name for tensor in new}
        variables = {
            v.name: v.holding(stored[v.key]) if v.key and v.key in keys else v for v in self.variables
        }
        held = {name: each.tensor for name, each in variables.items() if each.tensor}
        mended = {tensor.name for tensor in new if tensor.storage.fault}
        remaining = ((p, tuple(k for k in p.tensors if k not in mended)) for p in self.problems)
        return replace(
            self,
            tensors=TensorMap(stored.values(), self.tensors.aliases, held),
            graph=self.graph and self.graph.with_constants(new),
            variables=tuple(variables.values()),
            collections={
                key: tuple(variables[item.name] if isinstance(item, Variable) else item for item in items)
                for key, items in self.collections.items()
            },
            tables={name: (new.get(k, k), new.get(v, v)) for name, (k, v) in self.tables.items()},
            problems=tuple(replace(p, tensors=left) for p, left in remaining if left or not p.tensors),
        )

    def unlisted_losses(self) -> list[Problem]:
        """The problems that may have cost more than the listed tensors: those that name none of them."""
        faults = (problem for problem in self.problems if not problem.is_warning)
        return [
            each for each in faults if not any(n in self.tensors or n in self.schemes for n in each.tensors)
        ]

    @property
    def kernel_layout(self) -> str | None:
        """How its framework stores a convolution's kernel, where the graph or the format tells."""
        stated = _KERNEL_LAYOUTS.get(f"{self.format} {self.metadata.get('format')}")
        return self.graph.dialect.kernel_layout if self.graph else stated or _KERNEL_LAYOUTS.get(self.format)

    def shares_format(self, other: Model) -> bool:
        """If not, one may be a conversion of the other, and converters drop and add things."""
        return self.format == other.format

    def role(self, name: str) -> Role:
        """The role of a stored tensor or a weight."""
        usage = self.usage.get(self.schemes[name].stored[0] if name in self.schemes else name)
        return Role.PARAMETER if usage is None else usage.role

    def get_collection(self, key: str, scope: str | None = None) -> list[CollectionItem]:
        """As `tf.get_collection`: with a `scope`, only the items whose name it matches by `re.match`."""
        check_arguments({"key": key}, scope=scope)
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
            hint = _HOW_TO_GET_A_GRAPH.get(self.format, _ELSEWHERE)
            why = self.no_graph or Problem("no-graph", "has values but no graph", hint)
            raise UsageError(why.message, where=self.path, hint=why.hint)
        return self.graph

    def close(self) -> None:
        for source in self.sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
