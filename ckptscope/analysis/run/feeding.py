"""From what a person gives, in values, files and text, to the feeds of a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ckptscope.analysis.run.feed_values import FILE_KINDS, Numbered, file_kind, load_tensor, parse_feed
from ckptscope.analysis.run.request import Inputs, default_fetches, in_input_order, resolve_fetch
from ckptscope.analysis.run.samples.pictures import PREPROCESSING, layout_of, picture_sample
from ckptscope.analysis.run.samples.sounds import sound_sample
from ckptscope.analysis.run.samples.tables import array_sample, csv_samples, json_samples
from ckptscope.analysis.run.samples.target import Sample, Target, file_bytes
from ckptscope.analysis.run.samples.text import text_samples
from ckptscope.errors import UnknownNameError, UsageError, quote_names, unknown_name
from ckptscope.limits import MAX_EXPANDED_NBYTES, check_limit
from ckptscope.model import Model, Node
from ckptscope.model.facts import Trait
from ckptscope.runtime.session import Session, prepare

_MEDIA = ("picture", "sound")
_TABLES = ("table", "json")


@dataclass
class Given:
    values: dict[str, Any] = field(default_factory=dict)
    """By their tensors' full names."""
    notes: list[str] = field(default_factory=list)
    singles: list[str] = field(default_factory=list)
    """The feeds that are one sample, in a batch whose size is not declared."""
    repeats: int = 1
    """The size of the fixed batch that one sample fills."""

    def with_batch(self, size: int) -> Given:
        values = {name: _repeated(self.values[name], size) for name in self.singles}
        note = f"the graph has a batch of {size} built in, so the sample is repeated"
        return Given(self.values | values, [*self.notes, note], [], size)


def resolve_feeds(model: Model, inputs: Inputs, fetches: Sequence[str] = ()) -> Given:
    """A file or a text with no name is for what `fetches`, or the model's outputs, still need."""
    if inputs.preprocess is not None and inputs.preprocess not in PREPROCESSING:
        raise unknown_name("preprocessing", inputs.preprocess, PREPROCESSING, where="`preprocess=`")
    return _Feeder(model, inputs, fetches).given()


class _Feeder:
    def __init__(self, model: Model, inputs: Inputs, fetches: Sequence[str]) -> None:
        self.model, self.inputs, self.fetches = model, inputs, fetches
        self.signature = model.signature(inputs.signature)
        self.result = Given()

    def given(self) -> Given:
        inputs = self.inputs
        self._named(inputs.values, lambda _, target, value: {target.name: Sample(value, "", False)})
        self._named(inputs.typed, self._typed)
        if inputs.texts:
            self._take("the text", text_samples(inputs.texts, inputs.tokenizer, self._needed()[0]))
        # A table or a JSON file is for all inputs that are left, so it comes last.
        for path in sorted(inputs.files, key=lambda path: file_kind(path) in _TABLES):
            self._take(path, self._read(path, self._targets_for(path)))
        return self.result

    def _named(self, given: Mapping[str, Any], read: Callable[[str, Target, Any], dict[str, Sample]]) -> None:
        named: dict[str, str] = {}
        for name, value in given.items():
            target = self._target(name)
            if (other := named.setdefault(target.name, name)) != name:
                raise UsageError(f"{other!r} and {name!r} are the same tensor", hint="Feed it once.")
            self._take(value if isinstance(value, str) else "", read(name, target, value))

    def _target(self, name: str) -> Target:
        try:
            address = self.model.address(name, self.signature, is_fed=True)
        except UnknownNameError:
            graph = self.model.require_graph()
            own = [each for each in graph.inputs if each not in graph.initializers]
            if not isinstance(name, Numbered) or name.position >= len(own):
                raise
            address = self.model.address(own[name.position])
        stated = self.signature.types.get(address.name) if self.signature else None
        return Target(
            self.model, address.name, address.type if address.type.is_known else stated or address.type
        )

    def _typed(self, name: str, target: Target, text: str) -> dict[str, Sample]:
        kind = file_kind(text)
        if target.is_text and kind != "array":  # The name of a file may be the text that is meant.
            is_read = target.uses.is_decoded() if kind in _MEDIA else os.path.isfile(text)
            kind = kind if is_read else None
        if kind is None:
            value = parse_feed(name, text, target.type)
            is_row = isinstance(value, list) and target.name in self.model.require_graph().declared_inputs
            sample = array_sample(value, target) if is_row else Sample(value, "", False)
            return {target.name: sample if sample.how else Sample(value, "", False)}
        return self._read(text.strip(), [target])

    def _needed(self) -> tuple[list[Target], list[Node]]:
        """The inputs that are still to be fed, and the nodes that run."""
        texts = () if self.fetches else default_fetches(self.model, self.signature)
        names = self.fetches or [resolve_fetch(self.model, self.signature, text).name for text in texts]
        findings = prepare(Session(self.model), names, self.result.values).findings
        missing = dict.fromkeys(feed.name for feed in in_input_order(self.model, findings.missing_feeds))
        return [self._target(name) for name in missing if name not in self.model.assets], findings.nodes

    def _targets_for(self, path: str) -> list[Target]:
        """A scalar, such as a dropout's rate, is passed over where something else could take the file."""
        if (kind := file_kind(path)) is None:
            is_archive = path.lower().endswith(".npz")
            hint = "Give it with `feeds=`." if is_archive else f"Give one of {', '.join(FILE_KINDS)}."
            raise UsageError("is not a kind of file that feeds one input", where=path, hint=hint)
        needed, nodes = self._needed()
        found = [each for each in needed if each.sizes not in ((), None) or each.is_text] or needed
        if kind in _TABLES and found:
            return found
        if kind in _MEDIA and len(found) > 1:
            found = [
                e for e in found if e.is_text or (layout_of(e) if kind == "picture" else not e.takes_integers)
            ]
            found = [each for each in found if len(each.sizes or ()) > 2] or found
        if kind in _MEDIA and not needed:
            trait = self.model.require_graph().dialect.trait
            found = [self._target(node.inputs[0]) for node in nodes if trait(node) is Trait.DECODER]
            found = [each for each in found if each.name not in self.result.values]
        if len(found) == 1:
            return found
        names = [each.name for each in found or needed]
        hint = f"Name its tensor: `feed={{'{names[0] if names else 'T'}': '{path}'}}`."
        if names:
            message = f"{'could be for any' if found else 'suits none'} of {quote_names(names)}"
        elif self.result.values:
            message, hint = "has no input left to go to", f"An input takes one file. {hint}"
        else:
            message = "is for no input: the run needs none"
        raise UsageError(message, where=path, hint=hint)

    def _read(self, path: str, targets: Sequence[Target]) -> dict[str, Sample]:
        kind, target = file_kind(path), targets[0]
        if kind in _TABLES:
            return (csv_samples if kind == "table" else json_samples)(path, targets)
        if kind in _MEDIA and target.is_text:
            is_name, rank = target.uses.is_file_name(), len(target.sizes or ())
            value = np.full([1] * rank, path if is_name else file_bytes(path), object)
            sample = Sample(value, "its name" if is_name else "its bytes", rank > 0)
        elif kind == "picture":
            sample = picture_sample(path, target, self.inputs.preprocess)
        elif kind == "sound":
            sample = sound_sample(path, target)
        else:
            is_input = target.name in self.model.require_graph().declared_inputs
            values = load_tensor(path)
            sample = array_sample(values, target) if is_input else Sample(values, "", False)
        return {target.name: sample}

    def _take(self, source: str, samples: Mapping[str, Sample]) -> None:
        result = self.result
        for name, (value, how, has_batch_axis) in samples.items():
            if has_batch_axis and len(value) == 1:
                size = self._target(name).type.shape
                if size and isinstance(size[0], int) and size[0] > 1:
                    value, result.repeats = _repeated(value, size[0]), size[0]
                    how = ", ".join(filter(None, (how, f"repeated for the fixed batch of {size[0]}")))
                elif not size or size[0] != 1:
                    result.singles.append(name)
            result.values[name] = value
            if how:
                shape = f" {list(value.shape)}" if isinstance(value, np.ndarray) else ""
                result.notes.append(f"fed {source} to {name}{shape}: {how}")


def _repeated(value: Any, count: int) -> Any:
    check_limit("the size of a repeated sample", getattr(value, "nbytes", 8) * count, MAX_EXPANDED_NBYTES)
    return value * count if isinstance(value, list) else np.repeat(value, count, axis=0)
