"""Giving a model its quantized weights, among them those whose real values cannot be had."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ckptscope.errors import CkptscopeError, UnsupportedError
from ckptscope.model import MissingStorage, Model, QuantizedWeight, Role, Tensor, Usage
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.common.parts import losses


def unknown_scheme(scheme: str, why: str, where: str) -> UnsupportedError:
    message, hint = f"its scheme, {scheme}, is not supported: {why}", "Only its stored codes can be read."
    return UnsupportedError(message, where=where, hint=hint)


def refused(
    stored: Sequence[Tensor],
    scheme: str,
    error: CkptscopeError,
    shape: tuple[int, ...] | None = None,
    bits: int = 0,
) -> QuantizedWeight:
    """A weight that is listed under its scheme's name, and raises `error` when it is read."""

    def decode(codes: Tensor, *companions: Tensor) -> Tensor:
        return Tensor(codes.name, DTYPES["float32"], shape or codes.shape, MissingStorage(error))

    return QuantizedWeight(scheme, bits, tuple(dict.fromkeys(each.name for each in stored)), decode)


def with_weights(model: Model, schemes: Mapping[str, QuantizedWeight]) -> Model:
    """With roles for the weights' tensors, and a problem where sound ones lack a part or do not fit."""
    usage = dict(model.usage)
    usage |= {key: Usage(Role.OTHER) for weight in schemes.values() for key in weight.stored[1:]}
    for codes in (weight.stored[0] for weight in schemes.values()):
        if codes in usage and usage[codes].role in (Role.OTHER, Role.COUNTER):
            usage[codes] = replace(usage[codes], role=Role.PARAMETER)
    problems = (replace(each, kind="bad-weight") for each in losses(_misfits(model, schemes)))
    return replace(
        model, usage=usage, schemes={**model.schemes, **schemes}, problems=(*model.problems, *problems)
    )


def _misfits(model: Model, schemes: Mapping[str, QuantizedWeight]) -> Iterator[Tensor]:
    for name, weight in schemes.items():
        stored = [model.tensors[key] for key in weight.stored]
        if (fault := weight.decode(*stored).storage.fault) and not any(each.storage.fault for each in stored):
            if not (fault.where or "").startswith(model.path):
                fault.where = f"{model.path}, weight {name!r}"
            yield replace(stored[0], name=name, storage=MissingStorage(fault))
