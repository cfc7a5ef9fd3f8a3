"""One of the two models, as it is run for a comparison."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.diff.run.agreement import similarity
from ckptscope.analysis.diff.run.count_sketch import count_sketch
from ckptscope.analysis.diff.run.recording import Activation, Recording
from ckptscope.analysis.run.request import default_outputs, in_input_order, resolve_fetch
from ckptscope.errors import CkptscopeError, NodeError, UnknownNameError
from ckptscope.model import Model, ValueType
from ckptscope.model.graph import LOSS
from ckptscope.model.storage.base import Values
from ckptscope.runtime.arrays import is_array, is_float
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.declared import real_values
from ckptscope.runtime.feeds import FeedError, convert_feed
from ckptscope.runtime.observer import Observer, all_of
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare


class Trace(NamedTuple):
    feeds: Mapping[str, Any]
    activations: list[Activation]
    outputs: tuple[Activation, ...]


class Runner:
    def __init__(
        self,
        model: Model,
        given: dict[str, Any],
        fetches: Sequence[str],
        signature: str | None,
        backend: Backend,
        seed: int,
    ) -> None:
        self.model, self.given = model, given
        self._backend, self._seed = backend, seed
        self._signature = model.signature(signature)
        self.known_fetches = {text: name for text in fetches if (name := self._find(text))}
        self.is_guessed = False
        """Whether the model does not say what its outputs are."""
        self.outputs = list(self.known_fetches.values()) or self._default_outputs()
        findings = prepare(self._session(), self.outputs, given).findings
        self.node_count = findings.node_count
        self.missing = findings.missing_feeds
        fed = (MissingFeed(name, model.address(name).type) for name in given)
        self.inputs = in_input_order(model, [*fed, *self.missing])

    def _session(self) -> Session:
        return Session(self.model, self._backend, seed=self._seed, keep_weights=False)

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
        session, (first, *others) = self._session(), ports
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

    def trace(self, feeds: Mapping[str, Any], observer: Observer | None) -> Trace:
        arrays = {name: self._as_fed(name, value) for name, value in feeds.items()}
        recording = Recording(self.model.require_graph(), arrays)

        try:
            results = self._session().run(self.outputs, feeds, observer=all_of(recording, observer))
        except NodeError as error:
            error.where = ", ".join(filter(None, [self.model.path, error.where]))
            raise
        for name, value in zip(self.outputs, results, strict=True):
            recording.include(name, self._real(name, value))
        return Trace(feeds, recording.activations, recording.behind(self.outputs))

    def _as_fed(self, name: str, value: Any) -> Any:
        try:
            return self._real(name, convert_feed(value, self.model.address(name).type, check_shape=False))
        except FeedError:  # The session reports it, along with all else that is wrong.
            return None

    def values(self, activations: Sequence[Activation], feeds: Mapping[str, Any]) -> list[Values]:
        """Computed anew, as the run kept none."""
        results = self._session().run([each.name for each in activations], feeds)
        firsts = (result[0] if isinstance(result, list) else result for result in results)
        return [self._real(each.name, value) for each, value in zip(activations, firsts, strict=True)]

    def _real(self, name: str, value: Any) -> Any:
        address = self.model.address(name)
        return real_values(value, address.scope.graph.types.get(address.local_name) or ValueType())

    def sensitivity(
        self, of: Activation, origins: Sequence[Activation], feeds: Mapping[str, Any], error: float
    ) -> float:
        """The relative error in an activation that an error of this size in its origins causes."""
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
