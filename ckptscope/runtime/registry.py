"""Which adapter runs a node, and how it is to be called.

An adapter is `function(ctx, *inputs, **attributes)`. Its positional parameters are the node's inputs,
None where one is omitted. Its keyword-only parameters are the attributes that it handles, with their
defaults; a `Literal` annotation lists the values that it handles. It returns one value, or a tuple
of them, of which those past the node's outputs are dropped.

Where a dialect names its arguments, every parameter takes the argument of its name or position, and `x`
takes the first.
"""

from __future__ import annotations

import inspect
import pkgutil
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from ckptscope.dialects.aten import ATEN
from ckptscope.dialects.keras import KERAS
from ckptscope.dialects.onnx import ONNX
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.tflite import TFLITE
from ckptscope.model import Dialect, Family
from ckptscope.model.graph import REFUSAL, input_refs

Adapter: TypeAlias = Callable[..., Any]
_A = TypeVar("_A", bound=Adapter)
AttributeCheck: TypeAlias = Callable[[Mapping[str, Any]], Iterable[str]]

NEWEST_OPSETS: dict[str, int] = {"": 29, "ai.onnx.ml": 5, "com.microsoft": 1}
"""Past these, an ONNX op may mean something that its adapter does not know."""

_TF_WITHOUT_EFFECT = frozenset(
    """
    N T Index Taxis Tblock_shape Tcrops Tdim Tidx Tindices Tlabels Tlen Tmultiples Tnumsegments Tpaddings
    Tparams Tperm Tsegmentids Tshape container use_cudnn_on_gpu use_locking
    """.split()  # noqa: SIM905
)
"""TensorFlow attributes that restate the inputs' types and count, or only say how to execute."""

_ATEN_WITHOUT_EFFECT = ("device", "layout", "memory_format", "non_blocking", "pin_memory")
_IN_PLACE_HINT = "consumed_inputs"
"""Any op of ONNX's first opsets may have it."""
_FIRST_ARGUMENTS = ("self", "input", "inputs")


class Traits(TypedDict, total=False):
    """How the scheduler treats an op; `Op` explains each."""

    host: tuple[str, ...]
    cells: tuple[str, ...]
    ignore: tuple[str, ...]
    accepts: tuple[str, ...]
    cpu_only: bool
    widen: bool
    wide_outputs: tuple[int, ...]
    passes_inputs_through: bool
    forwards: bool
    initializes: bool
    uses_tables: bool
    carries: tuple[int, int]
    check: AttributeCheck
    must_feed: bool
    typed: bool
    decodes: bool
    streamed: tuple[str, ...]


@dataclass(frozen=True)
class Op:
    adapter: Adapter
    family: Family = Family.OTHER
    """From its dialect's table. It marks calls, branches, loops and TensorFlow 1 control flow."""
    host: tuple[str, ...] = ()
    """Inputs that arrive as numpy arrays on any device: shapes, axes, predicates."""
    cells: tuple[str, ...] = ()
    """Inputs that arrive as a variable's `Cell`. Any other input that is a variable arrives as its value."""
    ignore: tuple[str, ...] = ()
    """Attributes that cannot change the results."""
    accepts: tuple[str, ...] | None = None
    """The attributes that an adapter's `**attributes` handles, where that is not all."""
    cpu_only: bool = False
    """Every input arrives as a numpy array, and `ctx.xp` is numpy."""
    widen: bool = True
    """Floats narrower than float32 arrive as float32. If the first floating input was one of them,
    float32 outputs are rounded to its type. Ops that only move or cast values turn this off."""
    wide_outputs: tuple[int, ...] = ()
    """Outputs that are not rounded back."""
    passes_inputs_through: bool = False
    """Inputs other than `host` ones are only passed on, so they arrive just as they are."""
    forwards: bool = False
    """Its one output is its one input."""
    writes: bool = False
    """It changes a variable, so it runs as late as it can: reads that are not ordered after it come first."""
    initializes: bool = False
    """Its first input is a variable that need not have a value yet."""
    uses_tables: bool = False
    """It reads a lookup table, which the model's setup ops must have filled."""
    carries: tuple[int, int] | None = None
    """How many of its body's arguments and results are the loop's own, before those that it carries.
    With this, the body computes only the results that are needed, and gives None for the others."""
    check: AttributeCheck | None = None
    """What is wrong with a node's attributes, where a `Literal` cannot say it."""
    must_feed: bool = False
    """It never runs: its outputs are inputs of the graph."""
    typed: bool = False
    """Its outputs are cast, or quantized, to the types that the graph states."""
    decodes: bool = False
    """Quantized inputs arrive as their real values."""
    streamed: tuple[str, ...] = ()
    """Inputs that may arrive as `Stored`, for the kernels `gather` and `matmul`."""
    dialect: Dialect | None = None
    name: str = ""
    """As the adapter knows it, which may be in another dialect than the node's."""

    @cached_property
    def names_arguments(self) -> bool:
        return self.dialect is not None and self.dialect.names_arguments

    @cached_property
    def is_fresh(self) -> bool:
        return self.adapter in _FRESH

    @cached_property
    def overwrites(self) -> bool:
        return _FRESH.get(self.adapter, False)

    @cached_property
    def _spec(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.adapter)

    @cached_property
    def _choices(self) -> dict[str, tuple[Any, ...]]:
        hints = typing.get_type_hints(self.adapter)
        literals = (name for name in hints if typing.get_origin(hints.get(name)) is Literal)
        return {name: typing.get_args(hints[name]) for name in literals}

    def positions(self, names: tuple[str, ...], count: int, bound: Mapping[str, Any]) -> tuple[int, ...]:
        """Where the named inputs stand among a node's `count` inputs."""
        if not names:
            return ()
        if self.names_arguments:
            return tuple(ref.position for name in names for ref in input_refs(bound.get(name)))
        fixed = self._spec.args[1:]
        return tuple(i for i in range(count) if (fixed[i] if i < len(fixed) else self._spec.varargs) in names)

    @cached_property
    def _keywords(self) -> dict[str, bool]:
        """The parameters that attributes fill, and whether each needs one."""
        spec = self._spec
        needed = spec.args[: len(spec.args) - len(spec.defaults or ())]
        named = {name: name in needed for name in spec.args[1:]} if self.names_arguments else {}
        return named | {name: name not in (spec.kwonlydefaults or ()) for name in spec.kwonlyargs}

    def _parameter(self, name: str) -> str:
        if not self.names_arguments or name in self._keywords:
            return name
        is_number = name.isdecimal() and len(name) < 4
        position = int(name) if is_number else 0 if name in _FIRST_ARGUMENTS else len(self._spec.args)
        return next(iter(self._spec.args[1 + position :]), name)

    def bind(self, attributes: Mapping[str, Any], count: int) -> tuple[dict[str, Any], list[str]]:
        """The keyword arguments for a node with `count` inputs, and each reason why it cannot run."""
        if REFUSAL in attributes:
            return {}, [str(attributes[REFUSAL])]
        spec, kept, faults = self._spec, {}, []
        for stated in attributes:
            name = self._parameter(stated)
            if name in self.ignore or name.startswith("_") or name == _IN_PLACE_HINT:
                continue
            if name in self._keywords:
                kept[name] = value = attributes[stated]
                if name in self._choices and value not in self._choices[name]:
                    faults.append(f"{name}={value!r} is not supported")
            elif spec.varkw and (self.accepts is None or name in self.accepts):
                kept[name] = attributes[stated]
            elif self.dialect is not TENSORFLOW or name not in _TF_WITHOUT_EFFECT:
                faults.append(f"the attribute {name!r} is not supported")
        faults += [
            f"the attribute {name!r} is missing"
            for name, is_needed in self._keywords.items()
            if is_needed and name not in kept
        ]
        faults += self.check(kept) if self.check else ()
        most = len(spec.args) - 1
        is_miscounted = count < most - len(spec.defaults or ()) or (count > most and not spec.varargs)
        if is_miscounted and not self.names_arguments:
            faults.append(f"it cannot take {count} inputs")
        return kept, faults


_OPS: dict[tuple[Dialect, str, str], dict[int, tuple[Adapter, Traits]]] = {}
_KNOWN_AS: dict[tuple[Dialect, str, str], str] = {}
_FRESH: dict[Adapter, bool] = {}


def fresh(adapter: _A, *, overwrites: bool = False) -> _A:
    """Mark an adapter whose first output shares no memory with a value that lives on.

    One that `overwrites` asks `ctx.spare` for an input to put it in.
    """
    _FRESH[adapter] = overwrites
    return adapter


def _register(
    dialect: Dialect, domain: str, names: tuple[str, ...], since: int, traits: Traits
) -> Callable[[_A], _A]:
    def register(adapter: _A) -> _A:
        for name in names:
            versions = _OPS.setdefault((dialect, domain, name), {})
            if since in versions:
                raise ValueError(f"{dialect} op {name} is registered twice for version {since}")
            versions[since] = adapter, traits
        return adapter

    return register


def onnx_op(*names: str, since: int = 1, domain: str = "", **traits: Unpack[Traits]) -> Callable[[_A], _A]:
    """Register an adapter for ONNX ops, from opset `since` until a later adapter takes over."""
    return _register(ONNX, domain, names, since, traits)


def tf_op(*names: str, since: int = 0, **traits: Unpack[Traits]) -> Callable[[_A], _A]:
    """Register an adapter for TensorFlow ops, in graphs whose producer version is at least `since`."""
    return _register(TENSORFLOW, "", names, since, traits)


def tflite_op(*names: str, **traits: Unpack[Traits]) -> Callable[[_A], _A]:
    """Register an adapter for TFLite ops. It asks its context how their values are quantized."""
    ignored = (*traits.get("ignore", ()), "output_scale", "output_zero_point")
    return _register(TFLITE, "", names, 0, {**traits, "typed": True, "ignore": ignored})


def tflite_as_tf(name: str, tf_name: str, **traits: Unpack[Traits]) -> None:
    """Register TensorFlow's adapter for an op that does the same."""
    _load(TENSORFLOW)
    versions = _OPS[TENSORFLOW, "", tf_name]
    adapter, own = versions[max(versions)]
    _KNOWN_AS[TFLITE, "", name] = tf_name
    merged: Traits = {**own, **traits}
    tflite_op(name, **merged)(adapter)


def keras_op(*names: str, domain: str = "", **traits: Unpack[Traits]) -> Callable[[_A], _A]:
    """Register an adapter for Keras layers, or for the functions between them, in the domain `ops`."""
    return _register(KERAS, domain, names, 0, traits)


def aten_op(*names: str, **traits: Unpack[Traits]) -> Callable[[_A], _A]:
    """Register an adapter for all overloads of ATen ops, and for their in-place forms."""
    ignored = (*traits.get("ignore", ()), *_ATEN_WITHOUT_EFFECT)
    return _register(ATEN, "", names, 0, {"typed": True, **traits, "ignore": ignored})


def view_op(name: str) -> Callable[[_A], _A]:
    """Register an adapter for one of the nodes by which a reader spells out a write through a view."""
    return _register(ATEN, "view", (name,), 0, {"widen": False})


@cache
def _load(dialect: Dialect) -> None:
    package = import_module(f"ckptscope.runtime.ops.{dialect}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)


def find_op(dialect: Dialect, domain: str, name: str, opset: int) -> Op | None:
    """The newest adapter that is not newer than `opset`."""
    _load(dialect)
    versions = _OPS.get((dialect, domain, name), {})
    since = max((version for version in versions if version <= opset), default=None)
    return None if since is None else _op(dialect, domain, name, since)


@cache
def _op(dialect: Dialect, domain: str, name: str, since: int) -> Op:
    """Made on first use: looking up the facts of every op would slow each start."""
    (adapter, traits), facts = _OPS[dialect, domain, name][since], dialect.op_facts(name, domain)
    return Op(
        adapter,
        facts.family,
        writes=bool(facts.writes),
        dialect=dialect,
        name=_KNOWN_AS.get((dialect, domain, name), name),
        **traits,
    )


def registered_ops(dialect: Dialect) -> Iterator[tuple[str, str, list[Op]]]:
    """Each op's domain and name, with its adapters from the oldest to the newest."""
    _load(dialect)
    for (owner, domain, name), versions in sorted(_OPS.items()):
        if owner is dialect:
            yield domain, name, [_op(dialect, domain, name, since) for since in sorted(versions)]
