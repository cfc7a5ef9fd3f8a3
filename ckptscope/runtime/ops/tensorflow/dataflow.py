"""Where values enter a graph, and the nodes that only route them, TensorFlow 1 control flow included."""

from typing import Any, NoReturn

import numpy as np

from ckptscope.model import Tensor
from ckptscope.runtime.arrays import DEAD, Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import tf_op


@tf_op("Placeholder", "PlaceholderV2", must_feed=True)
@tf_op("QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo", must_feed=True)
@tf_op("QueueDequeueV2", "QueueDequeueManyV2", "QueueDequeueUpToV2", must_feed=True)
@tf_op("IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard", must_feed=True)
@tf_op("DatasetToSingleElement", "InfeedDequeue", "InfeedDequeueTuple", "Unstage", must_feed=True)
@tf_op("ReaderRead", "ReaderReadV2", "ReaderReadUpTo", "ReaderReadUpToV2", "ReadFile", must_feed=True)
@tf_op("PyFunc", "PyFuncStateless", "EagerPyFunc", must_feed=True)
def fed_input(ctx: OpContext, *inputs: Value, **attributes: Any) -> NoReturn:
    raise OpError("its outputs must be fed")


@tf_op("Const", passes_inputs_through=True, ignore=("dtype",))
def const(ctx: OpContext, *, value: Tensor) -> Array:
    return ctx.constant(value)


@tf_op("Identity", "RefIdentity", "StopGradient", passes_inputs_through=True, forwards=True)
@tf_op("Snapshot", "DeepCopy", "GuaranteeConst", "DebugGradientIdentity", widen=False)
@tf_op("PreventGradient", passes_inputs_through=True, ignore=("message",))
@tf_op("PlaceholderWithDefault", passes_inputs_through=True, ignore=("dtype", "shape"))
@tf_op(
    "LoopCond",
    "Exit",
    "RefExit",
    "NextIteration",
    "RefNextIteration",
    passes_inputs_through=True,
    forwards=True,
)
def identity(ctx: OpContext, x: Value) -> Value:
    return x


@tf_op("IdentityN", passes_inputs_through=True)
def identity_n(ctx: OpContext, *xs: Value) -> tuple[Value, ...]:
    return xs


@tf_op("NoOp", "ControlTrigger")
def no_op(ctx: OpContext) -> tuple[()]:
    return ()


@tf_op("Enter", "RefEnter", passes_inputs_through=True, ignore=("parallel_iterations",))
def enter(ctx: OpContext, x: Value, *, frame_name: str, is_constant: bool = False) -> Value:
    """The scheduler acts on the attributes."""
    return x


@tf_op("Switch", "RefSwitch", passes_inputs_through=True, host=("pred",))
def switch(ctx: OpContext, x: Value, pred: HostArray) -> tuple[Value, Value]:
    return (DEAD, x) if pred else (x, DEAD)


@tf_op("Merge", "RefMerge", passes_inputs_through=True)
def merge(ctx: OpContext, *xs: Value) -> tuple[Value, HostArray]:
    index, *others = [at for at, x in enumerate(xs) if x is not DEAD]
    if others:
        raise OpError("both of its branches have a value, as happens when a tensor inside one is fed")
    return xs[index], np.array(index, np.int32)
