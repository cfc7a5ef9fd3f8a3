"""Variables, and the ops that assign to them."""

from scripts.tf_differential.cases import Call, cases


class Variable:
    """A variable that holds `value` once `ready` has run."""

    def __init__(self, value, name, *, resource):
        self.resource, self.dtype = resource, value.dtype
        op = "VarHandleOp" if resource else "VariableV2"
        self.handle = Call(op, dtype=value.dtype, shape=value.shape, shared_name=name)
        self.ready = Call("AssignVariableOp" if resource else "Assign", self.handle, value)

    def read(self, *after):
        if self.resource:
            return Call("ReadVariableOp", self.handle, dtype=self.dtype, after=after)
        return Call("Identity", self.handle, after=after)


@cases("Assign", "AssignAdd", "AssignSub", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign(draw, op):
    dtype, shape = draw.choice("float32", "float64", "float16", "int32", "int64"), draw.shape()
    variable = Variable(draw.array(dtype, shape), "v", resource=op.endswith("Op"))
    value = draw.array(dtype, shape)
    return variable.read(Call(op, variable.handle, value, after=[variable.ready]))


@cases("CountUpTo", "ResourceCountUpTo")
def count_up_to(draw, op):
    variable = Variable(draw.ints((), 0, 5, "int64"), "v", resource=op != "CountUpTo")
    types = {"T": "int64"} if variable.resource else {}
    count = Call(op, variable.handle, limit=5, after=[variable.ready], **types)
    return count, variable.read(count)


@cases("VariableShape", "VarIsInitializedOp", "IsVariableInitialized")
def ask(draw, op):
    variable = Variable(draw.floats(draw.shape()), "v", resource=op != "IsVariableInitialized")
    return Call(op, variable.handle, after=[variable.ready] if op == "VariableShape" or draw.flag() else [])
