"""Variables, and the ops that assign to them."""

from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.runtime.registry import registered_ops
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


def _for_both(*names):
    return [prefix + name for name in names for prefix in ("", "Resource")]


@cases(*_for_both(*(f"Scatter{how}" for how in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min"))))
@cases(*_for_both("ScatterNdUpdate", "ScatterNdAdd", "ScatterNdSub", "ScatterNdMax", "ScatterNdMin"))
def scatter(draw, op):
    variable = Variable(draw.floats((4, 3)), "v", resource=op.startswith("Resource"))
    indices = draw.ints((5, 1) if "Nd" in op else (5,), 0, 3 + draw.flag(0.1))
    return variable.read(
        Call(op, variable.handle, indices, draw.floats((5, 3), 1, 2), after=[variable.ready])
    )


@cases("ResourceGather", "ResourceGatherNd")
def gather(draw, op):
    variable = Variable(draw.floats((3, 4, 3)), "v", resource=True)
    options = {"batch_dims": draw.integer(0, 1)} if op == "ResourceGather" else {}
    return Call(
        op, variable.handle, draw.ints((3, 2), 0, 2), dtype="float32", after=[variable.ready], **options
    )


@cases(*_for_both("StridedSliceAssign"))
def assign_slice(draw, op):
    variable = Variable(draw.floats((4, 3)), "v", resource=op.startswith("Resource"))
    bounds = (draw.integer(0, 1),), (4,), (2,)
    return variable.read(Call(op, variable.handle, *bounds, draw.floats((2, 3)), after=[variable.ready]))


_OPTIMIZERS = {
    "AdaMax": "vvvsssssg",
    "Adadelta": "vvvsssg",
    "Adagrad": "vvsg",
    "AdagradDA": "vvvgsssn",
    "AdagradV2": "vvssg",
    "Adam": "vvvssssssg",
    "AdamWithAmsgrad": "vvvvssssssg",
    "AddSign": "vvssssg",
    "CenteredRMSProp": "vvvvssssg",
    "Ftrl": "vvvgsssp",
    "FtrlV2": "vvvgssssp",
    "GradientDescent": "vsg",
    "KerasMomentum": "vvsgs",
    "Momentum": "vvsgs",
    "PowerSign": "vvssssg",
    "ProximalAdagrad": "vvsssg",
    "ProximalGradientDescent": "vsssg",
    "RMSProp": "vvvssssg",
}
"""The inputs: v a variable, g the gradient, s a scalar, p a negative power, n the step."""
_FLAGS = {
    "use_nesterov": ("Adam", "Momentum", "KerasMomentum"),
    "update_slots": ("Adagrad", "AdagradV2"),
    "multiply_linear_by_lr": ("Ftrl", "FtrlV2"),
}


@cases(*(name for _, name, _ in registered_ops(TENSORFLOW) if "Apply" in name), rtol=1e-4)
def optimize(draw, op):
    rule, sparse, shape = op.partition("Apply")[2], "Sparse" in op, draw.shape(2, low=2)
    inputs, variables = [], []
    for at, letter in enumerate(_OPTIMIZERS[rule]):
        if letter == "v":
            value = draw.floats(shape, *((-1, 1) if at == 0 else (0.1 * at, 0.3 * at)))
            variables.append(Variable(value, f"v{at}", resource=op.startswith("Resource")))
            inputs.append(variables[-1].handle)
        elif letter == "g":
            inputs += (
                [draw.floats((3, shape[1])), draw.ints(3, 0, shape[0] - 1)]
                if sparse
                else [draw.floats(shape)]
            )
        else:
            inputs.append(
                {
                    "s": draw.floats((), 0.1, 0.9),
                    "p": draw.choice(-0.5, -0.7),
                    "n": draw.ints((), 1, 3, "int64"),
                }[letter]
            )
    flags = {name: draw.flag() for name, rules in _FLAGS.items() if rule in rules}
    update = Call(op, *inputs, after=[variable.ready for variable in variables], **flags)
    return tuple(variable.read(update) for variable in variables)
