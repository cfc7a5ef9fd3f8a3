"""Calls, branches and loops."""

from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, Value
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.registry import aten_op

_TRAITS: dict[str, Any] = {"passes_inputs_through": True, "typed": False}


def _as_values(operands: tuple[Any, ...]) -> list[Value]:
    return [np.asarray(each) if isinstance(each, bool | int | float) else each for each in operands]


@aten_op(
    "higher_order.wrap_with_set_grad_enabled",
    "higher_order.wrap_with_autocast",
    ignore=("settings",),
    **_TRAITS,
)
def call(ctx: OpContext, f: Body, operands: tuple[Any, ...]) -> tuple[Value, ...]:
    """The types that autocast chose are those that the body states."""
    return f(*_as_values(operands))


@aten_op("higher_order.cond", host=("pred",), **_TRAITS)
def cond(
    ctx: OpContext, pred: Any, true_fn: Body, false_fn: Body, operands: tuple[Any, ...]
) -> tuple[Value, ...]:
    return (true_fn if pred else false_fn)(*_as_values(operands))


@aten_op("higher_order.while_loop", **_TRAITS)
def while_loop(
    ctx: OpContext, cond_fn: Body, body_fn: Body, carried: tuple[Any, ...], operands: tuple[Any, ...]
) -> tuple[Value, ...]:
    state, fixed, iterations = tuple(_as_values(carried)), _as_values(operands), 0
    while ctx.host(cond_fn(*state, *fixed)[0]):
        ctx.check_iterations(iterations)
        state, iterations = body_fn(*state, *fixed), iterations + 1
    return state


@aten_op("higher_order.map_impl", "higher_order.scan", **_TRAITS)
def scan(
    ctx: OpContext, body: Body, xs: tuple[Array, ...], operands: tuple[Any, ...], init: tuple[Array, ...] = ()
) -> tuple[Value, ...]:
    state, rows = init, []
    for step in range(len(xs[0])):
        ctx.check_iterations(step)
        results = body(*state, *(each[step, ...] for each in xs), *_as_values(operands))
        state = results[: len(init)]
        rows.append(results[len(init) :])
    columns = (ctx.gather(list(column)) for column in zip(*rows, strict=True))
    return *state, *(ctx.xp.stack(column) for column in columns)
