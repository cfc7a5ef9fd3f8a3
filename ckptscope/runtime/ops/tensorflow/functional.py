"""TensorFlow 2's control flow: calls, branches and loops whose bodies are functions."""

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError, Value
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.registry import tf_op

_TYPES = ("Tin", "Tout", "Tcond", "output_shapes")


def _is_true(value: HostArray) -> bool:
    """A scalar is true unless it is zero or the empty string, and anything else unless it is empty."""
    return bool(value.item() if value.ndim == 0 else value.size)


@tf_op(
    "PartitionedCall",
    "StatefulPartitionedCall",
    passes_inputs_through=True,
    ignore=(*_TYPES, "config", "config_proto", "executor_type"),
)
def call(ctx: OpContext, *arguments: Value, f: Body) -> tuple[Value, ...]:
    return f(*arguments)


@tf_op("If", "StatelessIf", passes_inputs_through=True, host=("cond",), ignore=_TYPES)
def if_(
    ctx: OpContext, cond: HostArray, *arguments: Value, then_branch: Body, else_branch: Body
) -> tuple[Value, ...]:
    return (then_branch if _is_true(cond) else else_branch)(*arguments)


@tf_op("Case", "StatelessCase", passes_inputs_through=True, host=("index",), ignore=_TYPES)
def case(
    ctx: OpContext, index: HostArray, *arguments: Value, branches: tuple[Body, ...]
) -> tuple[Value, ...]:
    """An index out of range takes the last branch."""
    if index.ndim:
        raise OpError("the branch index must be a scalar")
    return branches[int(index) if 0 <= index < len(branches) else -1](*arguments)


@tf_op("While", "StatelessWhile", passes_inputs_through=True, ignore=(*_TYPES, "parallel_iterations"))
def while_(ctx: OpContext, *values: Value, cond: Body, body: Body) -> tuple[Value, ...]:
    iterations = 0
    while _is_true(ctx.host(cond(*values)[0])):
        ctx.check_iterations(iterations)
        values = body(*values)
        iterations += 1
    return values


@tf_op("ToBool", cpu_only=True)
def to_bool(ctx: OpContext, x: HostArray) -> HostArray:
    return np.array(_is_true(x))


@tf_op("FakeParam", ignore=("dtype", "shape"))
def fake_param(ctx: OpContext) -> None:
    """One branch's stand-in for an output that only the other branch's gradient reads."""


@tf_op("DeviceIndex")
def device_index(ctx: OpContext, *, device_names: tuple[str, ...]) -> HostArray:
    """Picks among equivalent branches. The CPU's one uses no vendor's ops, so it runs on every device."""
    return np.array((*device_names, "CPU").index("CPU"), np.int32)
