"""Branches, loops and calls in both of TensorFlow's styles, and the nodes that only route or order."""

from scripts.tf_differential.cases import Call, Function, cases


@cases("StopGradient", "PreventGradient", "IdentityN", "PlaceholderWithDefault", "Const", "Print")
def passing_on(draw, op):
    dtype, shape = draw.choice("float32", "int64", "bool", "string"), draw.shape()
    x = draw.array(dtype, shape)
    if op == "Const":
        return Call(op, value=x, dtype=dtype)
    if op == "Print":
        return Call(op, x, [x], after=[Call("PrintV2", b"text")], message="values")
    if op == "IdentityN":
        return Call(op, [x, draw.floats(draw.shape())])
    return Call(op, x, **({"shape": list(shape)} if op == "PlaceholderWithDefault" else {}))


@cases("Switch")
def cond(draw, op):
    switch = Call(op, draw.floats(draw.shape()), draw.flag())
    inner = Call(op, switch[1], draw.flag())
    nested = Call("Merge", [Call("Neg", inner[0]), Call("Square", inner[1])])
    pivot = Call("NoOp", after=[Call("Identity", switch[0])])
    merged = Call("Merge", [Call("Mul", 2.0, draw.floats(()), after=[pivot]), nested])
    return merged, Call("Identity", 1.0, after=[Call("ControlTrigger", after=[pivot])])


def _variable(value):
    """A reference variable, and the node that sets it."""
    variable = Call("Variable", shape=list(value.shape), dtype=value.dtype)
    return variable, Call("Assign", variable, value)


@cases("Enter", "RefEnter")
def while_loop(draw, op):
    ref, shape = op.removesuffix("Enter"), draw.shape(draw.integer(1, 2))
    start = _variable(draw.floats(shape))[1] if ref else draw.floats(shape)

    def constant(value):
        return Call("Enter", value, frame_name="loop", is_constant=True)

    counter = Call("Merge", [Call("Enter", 0, frame_name="loop")] * 2)
    total = Call(f"{ref}Merge", [Call(op, start, frame_name="loop")] * 2)
    goes_on = Call("LoopCond", Call("Less", counter, constant(draw.integer(0, 5))))
    count, value = Call("Switch", counter, goes_on), Call(f"{ref}Switch", total, goes_on)
    counter.back_edge = Call("NextIteration", Call("Add", count[1], constant(1)))
    changed = Call(
        "AssignAdd" if ref else "Mul", Call(f"{ref}Identity", value[1]), constant(draw.floats(shape))
    )
    total.back_edge = Call(f"{ref}NextIteration", changed)
    return Call("Exit", count[0]), Call(f"{ref}Exit", value[0])


def _branch(op):
    return Function(lambda x, y: (Call(op, x, y), Call("Neg", y)), "float32", "float32")


@cases("If", "StatelessIf", "Case", "StatelessCase", "PartitionedCall", "StatefulPartitionedCall")
def branches(draw, op):
    shape = draw.shape()
    inputs, types = [draw.floats(shape), draw.floats(shape)], ["float32"] * 2
    if op.endswith("Call"):
        return Call(op, inputs, Tout=types, f=_branch("Mul"))
    if op.endswith("Case"):
        functions = [_branch(name) for name in ("Add", "Sub", "Mul")]
        return Call(op, draw.integer(-1, 3), inputs, Tout=types, branches=functions)
    condition = draw.choice(
        draw.flag(), draw.integer(0, 1), draw.strings((), longest=1), draw.floats(draw.shape(1, 0, 1))
    )
    return Call(op, condition, inputs, Tout=types, then_branch=_branch("Add"), else_branch=_branch("Sub"))


@cases("FakeParam")
def unread_result(draw, op):
    fake = Function(lambda x: (Call("Neg", x), Call(op, dtype="float32", shape=[2])), "float32")
    real = Function(lambda x: (Call("Abs", x), Call("Exp", x)), "float32")
    return Call(
        "If", draw.flag(), [draw.floats(2)], Tout=["float32"] * 2, then_branch=real, else_branch=fake
    )[0]


@cases("While", "StatelessWhile")
def functional_loop(draw, op):
    types, limit, shape = ("int32", "float32"), draw.integer(0, 5), draw.shape()
    goes_on = Function(lambda count, x: (Call("Less", count, limit),), *types)
    body = Function(lambda count, x: (Call("Add", count, 1), Call("Mul", x, draw.floats(shape))), *types)
    return Call(op, [0, draw.floats(shape)], cond=goes_on, body=body)


@cases("DeviceIndex")
def device(draw, op):
    return Call(op, device_names=draw.choice(["CPU", "GPU"], ["GPU", "CPU"], ["GPU", "TPU"]))


@cases("MutexLock", "DisableCopyOnRead")
def coordination(draw, op):
    value = draw.floats(draw.shape())
    handle = Call("VarHandleOp", dtype="float32", shape=list(value.shape), shared_name="v")
    ready = Call("AssignVariableOp", handle, value)
    if op == "MutexLock":
        done = Call("ConsumeMutexLock", Call(op, Call("MutexV2"), after=[ready]))
    else:
        done = Call(op, handle, after=[ready])
    return Call("ReadVariableOp", handle, dtype="float32", after=[done])


@cases("TemporaryVariable")
def temporary(draw, op):
    shape = draw.shape()
    variable = Call(
        "Assign", Call(op, shape=list(shape), dtype="float32", var_name="sum"), draw.floats(shape)
    )
    return Call("DestroyTemporaryVariable", Call("AssignAdd", variable, draw.floats(shape)), var_name="sum")
