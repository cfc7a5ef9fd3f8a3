"""Calling one adapter as its traits ask: variables read, arrays placed, narrow floats widened."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ckptscope.model import Family, InputRef
from ckptscope.runtime.arrays import OpError, Value, is_array, is_float
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.declared import as_declared
from ckptscope.runtime.plan import DISCARD, Step
from ckptscope.runtime.state import Cell
from ckptscope.runtime.stored import Stored, can_stream

_UNPACKING = (Family.DEQUANTIZE, Family.CAST)
_SCALARS = (np.generic, bytes)
_WORTH_KEEPING = 64


def invoke(step: Step, ctx: OpContext, inputs: list[Value], attributes: Mapping[str, Any]) -> list[Value]:
    """The step's outputs. Variables in `inputs` are replaced by the values that the op saw."""
    if step.op.family in _UNPACKING and len(step.outputs) == 1 and _is_large(inputs[0]):

        def unpack() -> Value:
            (array,) = _invoke(step, ctx, inputs, attributes)
            if type(array) is np.ndarray:
                array.flags.writeable = False
            return array

        key = step.name, id(step.node)  # A name alone may be another node's too.
        if (kept := ctx.state.kept.derived(key, inputs.copy(), 4 * inputs[0].size, unpack)) is not None:
            return [kept]
    return _invoke(step, ctx, inputs, attributes)


def _is_large(value: Value) -> bool:
    return getattr(value, "size", 0) > _WORTH_KEEPING


def _invoke(step: Step, ctx: OpContext, inputs: list[Value], attributes: Mapping[str, Any]) -> list[Value]:
    op, backend = step.op, ctx.state.backend
    narrow = None
    if op.passes_inputs_through:
        arguments = inputs.copy()
    else:
        has_narrow = False
        for at, value in enumerate(inputs):
            if type(value) is Cell and at not in step.cells:
                stored = value.unread if at in step.streamed else None
                is_left = stored is not None and can_stream(stored) and ctx.state.streams(stored)
                value = inputs[at] = Stored.of(stored) if stored is not None and is_left else value.read()
            has_narrow = has_narrow or getattr(value, "itemsize", 4) < 4
        arguments = inputs.copy()
        if has_narrow and op.widen:
            narrow = _widen(arguments, ctx)
        if op.decodes:
            arguments = [ctx.real(at, value) for at, value in enumerate(arguments)]
        if backend.is_device:
            _place(step, ctx, backend, arguments)
    for at in step.host:
        arguments[at] = ctx.host(arguments[at])

    if op.names_arguments:
        result = op.adapter(ctx, **{name: _filled(value, arguments) for name, value in attributes.items()})
    else:
        result = op.adapter(ctx, *arguments, **attributes)

    outputs = list(result) if type(result) is tuple else [result]
    if len(outputs) != len(step.outputs):
        del outputs[len(step.outputs) :]
        if any(slot != DISCARD for slot in step.outputs[len(outputs) :]):
            raise OpError(f"it has {len(step.outputs)} outputs, but only {len(outputs)} can be computed")
        outputs += [None] * (len(step.outputs) - len(outputs))
    for at, value in enumerate(outputs):
        if isinstance(value, _SCALARS):  # What numpy makes of a result with no axes.
            value = np.asarray(value, object if isinstance(value, bytes) else None)
        if op.typed:
            value = as_declared(value, ctx.output_type(at), backend)
        elif (
            narrow is not None and at not in op.wide_outputs and is_array(value) and value.dtype == np.float32
        ):
            value = (value if backend.holds(narrow) else backend.to_host(value)).astype(narrow)
        outputs[at] = backend.place(value) if backend.is_device else value
    return outputs


def _filled(value: Any, inputs: list[Value]) -> Any:
    """An argument, with the inputs that it refers to."""
    if type(value) is InputRef:
        return inputs[value.position].item() if value.is_number else inputs[value.position]
    return tuple([_filled(item, inputs) for item in value]) if type(value) is tuple else value


def _widen(arguments: list[Value], ctx: OpContext) -> np.dtype[Any] | None:
    """Make narrow floats float32. Returns the type to round results to, if there is one."""
    floats = [at for at, value in enumerate(arguments) if is_array(value) and is_float(value.dtype)]
    first = arguments[floats[0]].dtype if floats else None
    for at in floats:
        if (value := arguments[at]).itemsize < 4:
            widen = partial(_widened, value, ctx.state.backend)
            kept = (
                ctx.state.kept.derived("wide", [value], 4 * value.size, widen) if _is_large(value) else None
            )
            arguments[at] = widen() if kept is None else kept
    return first if first is not None and first.itemsize < 4 else None


def _widened(value: Value, backend: Backend) -> Value:
    """One of a type that the device lacks can go there now."""
    return backend.place(value.astype(np.float32))


def _place(step: Step, ctx: OpContext, backend: Backend, arguments: list[Value]) -> None:
    """Bring the inputs to one side, and tell the adapter which."""
    positions = [at for at in range(len(arguments)) if at not in step.host]
    if not step.op.cpu_only:
        values = [arguments[at] for at in positions]
        held = [value.read() for value in values if type(value) is Cell and not step.op.initializes]
        ctx.xp = backend.choose(values + held)
    for at in positions:
        if type(arguments[at]) is not Cell:
            arguments[at] = ctx.asarray(arguments[at])
