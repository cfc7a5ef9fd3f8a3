"""Branches and loops."""

from collections.abc import Sequence

import numpy as np

from ckptscope.model import Graph
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.kernels.axes import normalize_axis, scalar
from ckptscope.runtime.registry import onnx_op


@onnx_op("If", passes_inputs_through=True, host=("condition",))
def if_(ctx: OpContext, condition: HostArray, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return then_branch() if scalar(condition, "the condition") else else_branch()


@onnx_op("Loop", passes_inputs_through=True, carries=(2, 1), host=("trips", "condition"))
def loop(
    ctx: OpContext,
    trips: HostArray | None = None,
    condition: HostArray | None = None,
    *state: Value,
    body: Body,
) -> tuple[Value, ...]:
    """As in onnxruntime, the body's condition ends the loop even if the node itself is given none."""
    graph = _body_graph(ctx)
    if len(graph.inputs) != len(state) + 2 or len(graph.outputs) <= len(state):
        raise OpError(f"its body's inputs and outputs do not fit {len(state)} carried values")
    number_shape, flag_shape = ((1,) if _declares_axes(graph, name) else () for name in graph.inputs[:2])
    limit = np.inf if trips is None else scalar(trips, "the trip count")
    flag = np.full(flag_shape, condition is None or scalar(condition, "the condition"), bool)
    carried = len(state)
    rows: list[tuple[Value, ...]] = []
    while len(rows) < limit and scalar(ctx.host(flag), "the body's condition"):
        ctx.check_iterations(len(rows))
        results = body(np.full(number_shape, len(rows), np.int64), flag, *state)
        flag, state = results[0], results[1 : 1 + carried]
        rows.append(results[1 + carried :])
    scanned = graph.outputs[1 + carried :]
    return *state, *(_stack(ctx, [row[at] for row in rows], name) for at, name in enumerate(scanned))


@onnx_op("Scan", since=9, passes_inputs_through=True, carries=(0, 0))
def scan(
    ctx: OpContext,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    state, sequences = _split_inputs(inputs, num_scan_inputs)
    axes = _one_each(scan_input_axes, len(sequences), "scan_input_axes")
    directions = _one_each(scan_input_directions, len(sequences), "scan_input_directions")
    sequences = [_in_order(*each) for each in zip(sequences, axes, directions, strict=True)]
    state, rows = _iterate(ctx, body, state, sequences)

    names = _body_graph(ctx).outputs[len(state) :]
    axes = _one_each(scan_output_axes, len(names), "scan_output_axes")
    directions = _one_each(scan_output_directions, len(names), "scan_output_directions")
    columns = ([row[at] for row in (rows[::-1] if back else rows)] for at, back in enumerate(directions))
    return *state, *(_stack(ctx, *each) for each in zip(columns, names, axes, strict=True))


@onnx_op("Scan", since=8, passes_inputs_through=True, host=("lengths",))
def scan_batches(
    ctx: OpContext,
    lengths: HostArray | None,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    """In opset 8 every input has a batch axis first, and short sequences give zeros after their end."""
    state, sequences = _split_inputs(inputs, num_scan_inputs)
    directions = _one_each(directions, len(sequences), "directions")
    batch, steps = sequences[0].shape[:2]
    if any(len(x) != batch for x in inputs) or any(x.shape[1] != steps for x in sequences):
        raise OpError("its inputs differ in batch size or in length")
    if lengths is not None and (lengths.shape != (batch,) or ((lengths < 1) | (lengths > steps)).any()):
        raise OpError(f"it needs {batch} sequence lengths from 1 to {steps}")
    if not batch or not steps:
        raise OpError("it has nothing to scan")
    results = []
    for item in range(batch):
        length = steps if lengths is None else int(lengths[item])
        parts = [_in_order(x[item, :length], 0, back) for x, back in zip(sequences, directions, strict=True)]
        final, rows = _iterate(ctx, body, [x[item, ...] for x in state], parts)
        rows += [tuple(np.zeros(y.shape, y.dtype) for y in rows[0])] * (steps - length)
        results.append([*final, *(_stack(ctx, list(column)) for column in zip(*rows, strict=True))])
    return tuple(_stack(ctx, list(column)) for column in zip(*results, strict=True))


@onnx_op("SequenceMap", since=17, passes_inputs_through=True)
def sequence_map(ctx: OpContext, first: list[Array], *others: Value, body: Body) -> tuple[list[Array], ...]:
    if any(isinstance(other, list) and len(other) != len(first) for other in others):
        raise OpError("its sequences differ in length")
    rows = [
        body(item, *(other[at] if isinstance(other, list) else other for other in others))
        for at, item in enumerate(first)
    ]
    return tuple([row[at] for row in rows] for at in range(ctx.output_count))


def _body_graph(ctx: OpContext) -> Graph:
    graph = ctx.node.attributes["body"]
    if not isinstance(graph, Graph):
        raise OpError("a body that is an attribute of the enclosing function is not supported")
    return graph


def _declares_axes(graph: Graph, name: str) -> bool:
    return name in graph.types and bool(graph.types[name].shape)


def _split_inputs(inputs: Sequence[Array], scanned: int) -> tuple[Sequence[Array], Sequence[Array]]:
    if not 0 < scanned <= len(inputs):
        raise OpError(f"num_scan_inputs is {scanned}, but it has {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _one_each(values: Sequence[int], count: int, name: str) -> Sequence[int]:
    if values and len(values) != count:
        raise OpError(f"{name} has {len(values)} values, not {count}")
    return values or (0,) * count


def _in_order(x: Array, axis: int, backwards: int) -> Array:
    """A view whose first axis is the one to scan."""
    axis = normalize_axis(axis, x.ndim)
    moved = x.transpose((axis, *(other for other in range(x.ndim) if other != axis)))
    return moved[::-1] if backwards else moved


def _iterate(
    ctx: OpContext, body: Body, state: Sequence[Array], sequences: Sequence[Array]
) -> tuple[Sequence[Array], list[tuple[Array, ...]]]:
    """The last state, and each iteration's other results."""
    if len({len(x) for x in sequences}) > 1:
        raise OpError("its scanned inputs differ in length")
    if (taken := len(_body_graph(ctx).inputs)) != len(state) + len(sequences):
        raise OpError(f"its body takes {taken} inputs, not {len(state) + len(sequences)}")
    rows = []
    for step in range(len(sequences[0])):
        ctx.check_iterations(step)
        results = body(*state, *(x[step, ...] for x in sequences))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return state, rows


def _stack(ctx: OpContext, values: list[Array], name: str = "", axis: int = 0) -> Array:
    """The values that the body's output `name` took. With none, only its declared type tells the shape."""
    if values and values[0] is None:  # Nothing needs it, so the body has not computed it.
        return None
    if values:
        values = ctx.gather(values)
        return ctx.xp.stack(values, axis)
    declared = _body_graph(ctx).type_of(name)
    if declared.dtype is None:
        raise OpError(f"it ran no iteration, and its body does not declare the type of {name!r}")
    shape = [dim if isinstance(dim, int) else 0 for dim in declared.shape or ()]
    return np.moveaxis(np.empty((0, *shape), declared.dtype.to_numpy()), 0, axis)
