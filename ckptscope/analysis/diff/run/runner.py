"""One of the two models, as it is run for a comparison."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ckptscope.analysis.diff.run.agreement import similarity
from ckptscope.analysis.diff.run.count_sketch import count_sketch
from ckptscope.analysis.diff.run.feeding import SharedInput
from ckptscope.analysis.diff.run.output_values import as_array
from ckptscope.analysis.diff.run.recording import Activation, Recording
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.axes import identity
from ckptscope.analysis.run.request import default_outputs, in_input_order, resolve_fetch
from ckptscope.errors import CkptscopeError, NodeError, UnknownNameError
from ckptscope.model import Model, ValueType
from ckptscope.model.graph import LOSS
from ckptscope.model.names import plain_name
from ckptscope.model.storage.base import Values
from ckptscope.runtime.arrays import is_array, is_float, is_narrow_float
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.declared import quantized, real_values
from ckptscope.runtime.dry_run import dry_session
from ckptscope.runtime.feeds import FeedError, convert_feed
from ckptscope.runtime.observer import NodeEvent, Observer, all_of
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare, restart, simulate
from ckptscope.runtime.simulation import EPSILONS, Simulation


class Trace(NamedTuple):
    feeds: Mapping[str, Any]
    activations: list[Activation]
    outputs: tuple[Activation, ...]
    by_output: Mapping[str, tuple[Activation, ...]]
    """For a value that is no array and cannot be made one, those that went into it."""
    results: Mapping[str, Any]
    """The real values of the outputs."""


Visitor: TypeAlias = "Callable[[str, Values, ValueType], Values | None]"
"""It gets a value's full name, its real values and its type, and may give others to go on with."""
_MAX_KEPT_NBYTES = 256 << 20


class Runner:
    def __init__(
        self,
        model: Model,
        given: dict[str, Any],
        fetches: Sequence[str],
        signature: str | None,
        backend: Backend,
        seed: int,
        simulation: Simulation | None = None,
    ) -> None:
        self.model, self.given, self.simulation = model, given, simulation
        self._backend, self._seed = backend, seed
        self._signature = model.signature(signature)
        self.known_fetches = {text: name for text in fetches if (name := self._find(text))}
        self.is_guessed = False
        """Whether the model does not say what its outputs are."""
        self.outputs = list(self.known_fetches.values()) or self._default_outputs()
        self.keys = self._keys()
        """Its outputs in order, by the names that a converter would keep."""
        findings = prepare(self._session, self.outputs, given).findings
        self.node_count = findings.node_count
        self.missing = findings.missing_feeds
        fed = (MissingFeed(name, model.address(name).type) for name in given)
        self.inputs = in_input_order(model, [*fed, *self.missing])

    @cached_property
    def _session(self) -> Session:
        is_small = sum(each.nbytes for each in self.model.tensors.values()) < _MAX_KEPT_NBYTES
        return simulate(
            Session(self.model, self._backend, seed=self._seed, keep_weights=is_small), self.simulation
        )

    def _run(
        self, names: Sequence[str], feeds: Mapping[str, Any], observer: Observer | None = None
    ) -> list[Any]:
        """Each run starts from the stored state, and draws the same random numbers."""
        try:
            return restart(self._session).run(names, feeds, observer=observer)
        except NodeError as error:
            error.where = ", ".join(filter(None, [self.model.path, error.where]))
            raise

    def simulating(self, simulation: Simulation) -> Runner:
        other = copy(self)
        other.simulation = simulation
        del other._session
        return other

    def _keys(self) -> dict[str, str]:
        """A signature's keys have no order of their own. TensorFlow sorts them."""
        if self.known_fetches:
            return dict(self.known_fetches)
        if self._signature is not None:
            return dict(sorted(self._signature.outputs.items(), key=lambda pair: natural_key(pair[0])))
        return {plain_name(name): name for name in self.outputs}

    def may_transpose(self, other: Runner, inputs: Sequence[SharedInput]) -> bool:
        """Whether the two are likely to have their channels at different ends."""
        ends = {each.model.require_graph().dialect.channels_first for each in (self, other)}
        return len(ends) > 1 or any(each.permutation != identity(len(each.permutation)) for each in inputs)

    def _find(self, text: str) -> str | None:
        try:
            return resolve_fetch(self.model, self._signature, text).tensor
        except UnknownNameError:
            return None

    def _default_outputs(self) -> list[str]:
        """Of guesses, the likeliest, and the other predictions that need no more inputs than it does."""
        if self._signature is not None:
            return list(self._signature.outputs.values())
        ports = default_outputs(self.model)
        if ports[0].is_declared:
            return [port.name for port in ports]
        self.is_guessed = True
        session, (first, *others) = self._session, ports
        needed = prepare(session, [first.name], self.given).findings.missing_feeds

        def is_computable(name: str) -> bool:
            plan = prepare(session, [name], self.given)
            has_values = all(cell.has_value for cell in plan.cells)
            return (
                has_values
                and not plan.findings.unsupported
                and all(feed in needed for feed in plan.findings.missing_feeds)
            )

        return [first.name, *(port.name for port in others if port.note != LOSS and is_computable(port.name))]

    def trace(self, feeds: Mapping[str, Any], observer: Observer | None, *, sketches: bool = True) -> Trace:
        arrays = {name: self._as_fed(name, value) for name, value in feeds.items()}
        epsilon = EPSILONS[self.simulation.precision] if self.simulation else 0.0
        recording = Recording(self.model.require_graph(), arrays, self.outputs, epsilon, sketches=sketches)
        found = self._run(self.outputs, feeds, all_of(recording, observer))
        results = {name: self._real(name, value) for name, value in zip(self.outputs, found, strict=True)}
        for name, value in results.items():
            recording.include(name, as_array(value), is_constant=True)
        by_output = {name: recording.behind([name]) for name in self.outputs}
        return Trace(feeds, recording.activations, recording.behind(self.outputs), by_output, results)

    def visit(self, feeds: Mapping[str, Any], visitor: Visitor | None = None) -> list[Any]:
        """The real values of its outputs. The visitor gets each array the first time that it is computed."""
        seen = set()

        def observe(event: NodeEvent) -> None:
            for at, (local, value) in enumerate(zip(event.node.outputs, event.outputs, strict=False)):
                if visitor and is_array(value) and (name := event.prefix + local) not in seen:
                    seen.add(name)
                    declared, real = event.types.get(local) or ValueType(), event.real(local, value)
                    real = real.astype(np.float32) if is_narrow_float(real.dtype) else real
                    if (other := visitor(name, real, declared)) is not None:
                        other = quantized(other, declared) if declared.is_quantized else other
                        event.outputs[at] = event.backend.place(
                            other.astype(value.dtype).reshape(value.shape)
                        )

        results = self._run(self.outputs, feeds, observe if visitor else None)
        return [self._real(name, value) for name, value in zip(self.outputs, results, strict=True)]

    def try_sizes(self, feeds: Mapping[str, Any]) -> None:
        """Raise the `NodeError` that a run would, but compute nothing."""
        dry_session(self.model).run(self.outputs, feeds)

    def _as_fed(self, name: str, value: Any) -> Any:
        try:
            return self._real(name, convert_feed(value, self.model.address(name).type, check_shape=False))
        except FeedError:  # The session reports it, along with all else that is wrong.
            return None

    def values(self, activations: Sequence[Activation], feeds: Mapping[str, Any]) -> list[Values]:
        """Computed anew, as the run kept none."""
        stages: dict[tuple[str, str], Values] = {}

        def observe(event: NodeEvent) -> None:
            for label, _, value, _ in event.stages:
                if (key := (event.prefix + event.node.outputs[0], label)) in wanted:
                    stages.setdefault(key, event.backend.to_host(value))

        wanted = {(each.name, each.stage) for each in activations if each.stage}
        results = self._run([each.name for each in activations], feeds, observe if wanted else None)
        arrays = (
            as_array(result)
            if each.name in self.outputs
            else result[0]
            if isinstance(result, list)
            else result
            for each, result in zip(activations, results, strict=True)
        )
        return [
            stages[each.name, each.stage] if each.stage else self._real(each.name, value)
            for each, value in zip(activations, arrays, strict=True)
        ]

    def _real(self, name: str, value: Any) -> Any:
        address = self.model.address(name)
        return real_values(value, address.scope.graph.types.get(address.local_name) or ValueType())

    def sensitivity(
        self, of: Activation, origins: Sequence[Activation], feeds: Mapping[str, Any], error: float
    ) -> float:
        """The relative error in an activation that an error of this size in its origins causes."""
        while any(each.stage for each in origins):  # Only a node's inputs can be fed.
            origins = list(
                dict.fromkeys(e for each in origins for e in (each.parents if each.stage else [each]))
            )
        try:
            perturbed = {
                each.name: _perturbed(value, error, each.name)
                for each, value in zip(origins, self.values(origins, feeds), strict=True)
                if is_array(value) and is_float(value.dtype)
            }
            (result,) = self.values([of], {**feeds, **perturbed})
        except CkptscopeError:  # Not every value can be fed, such as one inside a loop.
            return 0.0
        found = similarity(of, Activation(of.name, of.number, count_sketch(result), of.epsilon)).error
        return found if np.isfinite(found) else 0.0


def _perturbed(values: Values, error: float, name: str) -> Values:
    noise = np.random.default_rng(zlib.crc32(ascii(name).encode())).standard_normal(values.shape, np.float32)
    return np.asarray(values + values * noise * error).astype(values.dtype)
