"""Ops by which a graph checks or reports its own values."""

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import tf_op


def _preview(values: HostArray, most: int) -> str:
    items = values.flat[: values.size if most < 0 else most]
    words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    return f"[{' '.join(words)}{'...' if len(words) < values.size else ''}]"


@tf_op("Assert", passes_inputs_through=True, host=("condition",))
def assert_(ctx: OpContext, condition: HostArray, *data: Value, summarize: int = 3) -> tuple[()]:
    if not condition:
        shown = " ".join(_preview(ctx.host(value), summarize) for value in data)
        raise OpError(f"the graph's assertion failed: {shown}")
    return ()


@tf_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(ctx: OpContext, x: Array, *, message: str) -> Array:
    if not ctx.xp.isfinite(x).all():
        raise OpError(f"{message}: the tensor has {'NaN' if ctx.xp.isnan(x).any() else 'Inf'} values")
    return x


@tf_op("Print", passes_inputs_through=True, ignore=("U", "message", "first_n", "summarize"))
@tf_op("PrintV2", passes_inputs_through=True, ignore=("output_stream", "end"))
def print_(ctx: OpContext, x: Value, *data: Value) -> Value:
    """A model may not write to the user's terminal or files. What it would print can be fetched."""
    return x


@tf_op("StringFormat", passes_inputs_through=True)
def string_format(
    ctx: OpContext, *inputs: Value, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> HostArray:
    first, *pieces = template.split(placeholder)
    shown = (
        _nested(ctx.host(value), summarize, 0) + piece for value, piece in zip(inputs, pieces, strict=True)
    )
    return np.array((first + "".join(shown)).encode(errors="surrogateescape"), object)


def _nested(values: HostArray, edge: int, depth: int) -> str:
    """In brackets, with only the first and last `edge` items along each axis."""
    if not values.ndim:
        item = values.item()
        if isinstance(item, bytes):
            text = item.decode(errors="surrogateescape")
            return f'"{text}"' if depth else text
        return str(int(item)) if values.dtype.kind in "biu" else f"{item:.9g}"
    count = len(values)
    shown = (
        range(count) if edge < 0 or count <= 2 * edge else (*range(edge), None, *range(count - edge, count))
    )
    items = ("..." if at is None else _nested(values[at, ...], edge, depth + 1) for at in shown)
    gap = "\n" * (values.ndim - 1) + " " * (depth + 1) if values.ndim > 1 else " "
    return f"[{gap.join(items)}]"
