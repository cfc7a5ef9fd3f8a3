"""Variables, tables, random numbers and calls. Every run is as the interpreter's first."""

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import Body, OpContext
from ckptscope.runtime.ops.tensorflow import tables
from ckptscope.runtime.ops.tensorflow.variables import require_cell
from ckptscope.runtime.registry import tflite_op
from ckptscope.runtime.state import Cell


@tflite_op("CALL_ONCE")
def call_once(ctx: OpContext, *, init: Body) -> None:
    init()


@tflite_op(
    "STABLEHLO_COMPOSITE",
    passes_inputs_through=True,
    ignore=("name", "composite_attributes", "composite_attributes_format", "version"),
)
def composite(ctx: OpContext, *inputs: Value, f: Body) -> tuple[Value, ...]:
    """Its attributes are for a delegate that knows its name, and its body says the same in plain ops."""
    return f(*inputs)


@tflite_op("VAR_HANDLE")
def variable(ctx: OpContext, *, container: str = "", shared_name: str = "") -> Value:
    blank = Cell(shared_name, ctx.state.backend)
    return ctx.state.resources.setdefault(("variable", container, shared_name), blank)


@tflite_op("READ_VARIABLE", passes_inputs_through=True)
def read_variable(ctx: OpContext, resource: Value) -> Array:
    if isinstance(resource, Cell) and not resource.has_value:
        raise OpError(f"nothing has given the variable {resource.name!r} a value; feed this node's output")
    return resource.read() if isinstance(resource, Cell) else resource


@tflite_op("ASSIGN_VARIABLE", cells=("ref",), widen=False, initializes=True)
def assign_variable(ctx: OpContext, ref: Cell, value: Array) -> None:
    require_cell(ref).write(value)


@tflite_op("HASHTABLE", cpu_only=True)
def table(ctx: OpContext, *, table_id: int = 0, key_dtype: DType, value_dtype: DType) -> Value:
    blank = tables.Table(key_dtype.to_numpy(), value_dtype.to_numpy(), (), is_mutable=False)
    return ctx.state.resources.setdefault(("table", table_id), blank)


@tflite_op("HASHTABLE_IMPORT", cpu_only=True)
def fill(ctx: OpContext, table: tables.Table, keys: HostArray, values: HostArray) -> None:
    if not table.is_filled:
        table.insert(keys, values)


@tflite_op("HASHTABLE_FIND", cpu_only=True)
def find(ctx: OpContext, table: tables.Table, keys: HostArray, default: HostArray) -> HostArray:
    return tables.find(ctx, table, keys, default.reshape(-1)[:1].reshape(()))


@tflite_op("HASHTABLE_SIZE", cpu_only=True)
def size(ctx: OpContext, table: tables.Table) -> HostArray:
    return np.array([len(table.entries)], np.int64)


@tflite_op("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", cpu_only=True, ignore=("seed", "seed2"))
def draw(ctx: OpContext, shape: HostArray) -> HostArray:
    rng = ctx.state.rng
    return np.asarray(
        (rng.random if ctx.node.op == "RANDOM_UNIFORM" else rng.standard_normal)(shape.tolist())
    )
