"""Reference and resource variables: making, reading and assigning them."""

from typing import Any

import numpy as np

from ckptscope.model import DType, Shape
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value, describe
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import tf_op
from ckptscope.runtime.state import Cell


def require_cell(value: Value) -> Cell:
    if not isinstance(value, Cell):
        raise OpError("it updates a variable, but was given plain values, as happens when that is fed")
    return value


def require_same_shape(variable: Array, value: Array) -> None:
    if variable.shape != value.shape:
        raise OpError(f"the variable is {describe(variable)}, but its update is {describe(value)}")


@tf_op("Variable", "VariableV2", ignore=("dtype", "shape", "shared_name"))
@tf_op("VarHandleOp", ignore=("dtype", "shape", "shared_name", "debug_name", "allowed_devices"))
def variable(ctx: OpContext) -> Cell:
    return ctx.state.cell(ctx.node)


@tf_op("TemporaryVariable", ignore=("var_name",))
def temporary_variable(ctx: OpContext, *, dtype: DType, shape: Shape) -> Cell:
    cell = Cell(ctx.node.name, ctx.state.backend)
    cell.write(np.zeros([dim or 0 for dim in shape.dims or ()], dtype.to_numpy()))
    return cell


@tf_op("ReadVariableOp", passes_inputs_through=True, ignore=("dtype",))
@tf_op("DestroyTemporaryVariable", passes_inputs_through=True, ignore=("var_name",))
def read_variable(ctx: OpContext, resource: Value) -> Array:
    return resource.read() if isinstance(resource, Cell) else resource


@tf_op("VariableShape", widen=False)
def variable_shape(ctx: OpContext, resource: Array, *, out_type: DType | None = None) -> HostArray:
    return np.array(resource.shape, out_type.to_numpy() if out_type else np.int32)


@tf_op(
    "IsVariableInitialized",
    "VarIsInitializedOp",
    passes_inputs_through=True,
    initializes=True,
    ignore=("dtype",),
)
def is_initialized(ctx: OpContext, ref: Value) -> HostArray:
    return np.array(not isinstance(ref, Cell) or ref.has_value)


@tf_op("DisableCopyOnRead", "ConsumeMutexLock", "MutexLock", passes_inputs_through=True)
@tf_op("MutexV2", ignore=("shared_name",))
def no_op(ctx: OpContext, *resources: Value) -> None:
    """Nodes run one at a time and never write in place, so there is nothing to arrange."""


ASSIGNS: dict[str, Any] = {"cells": ("ref",), "widen": False, "ignore": ("dtype",)}


@tf_op("Assign", initializes=True, **ASSIGNS)
def assign(ctx: OpContext, ref: Cell, value: Array, *, validate_shape: bool = True) -> Cell:
    if require_cell(ref).has_value and validate_shape:
        require_same_shape(ref.read(), value)
    ref.write(value)
    return ref


@tf_op("AssignVariableOp", initializes=True, **ASSIGNS)
def assign_resource(ctx: OpContext, ref: Cell, value: Array, *, validate_shape: bool = False) -> Cell:
    return assign(ctx, ref, value, validate_shape=validate_shape)


@tf_op("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp", **ASSIGNS)
def assign_change(ctx: OpContext, ref: Cell, value: Array) -> Cell:
    old = ctx.asarray(require_cell(ref))
    require_same_shape(old, value)
    ref.write(old + value if "Add" in ctx.node.op else old - value)
    return ref


@tf_op("CountUpTo", "ResourceCountUpTo", **ASSIGNS)
def count_up_to(ctx: OpContext, ref: Cell, *, limit: int) -> HostArray:
    count = ctx.host(require_cell(ref))
    if count >= limit:
        raise OpError(f"it has reached its limit of {limit}")
    ref.write(count + 1)
    return count
