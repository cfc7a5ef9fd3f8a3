"""TensorArrays, stacks, lists and optionals."""

import numpy as np

from scripts.tf_differential.cases import Call, cases

_FLOATS = {"element_dtype": "float32"}


@cases("TensorArray", "TensorArrayV2", "TensorArrayV3")
def tensor_array(draw, op):
    version, shape = op.removeprefix("TensorArray"), draw.shape(2)
    array = Call(op, 3, dtype="float32", dynamic_size=draw.flag(0.8), clear_after_read=False)

    def on(handle, name, *inputs, **attributes):
        return Call(f"TensorArray{name}{version}", handle, *inputs, **attributes)

    flow = on(
        array, "Write", 3, draw.floats(shape), on(array, "Scatter", (2, 0, 1), draw.floats((3, *shape)), 0.0)
    )
    grad = on(array, "Grad", flow, source="gradients")
    summed = on(grad, "Write", 1, draw.floats(shape), on(grad, "Write", 1, draw.floats(shape), flow))
    return (
        on(array, "Size", flow),
        on(array, "Read", draw.integer(0, 3), flow, dtype="float32"),
        on(array, "Concat", flow, dtype="float32"),
        on(grad, "Gather", (1, 2), summed, dtype="float32"),
    )


@cases("TensorArraySplitV3", "TensorArrayUnpack")
def fill_array(draw, op):
    rows = draw.floats((3, *draw.shape(1)))
    if op == "TensorArrayUnpack":
        array = Call("TensorArray", 3, dtype="float32")
        return Call("TensorArrayPack", array, Call(op, array, rows, 0.0), dtype="float32")
    array = Call("TensorArrayV3", 2, dtype="float32")
    return Call("TensorArrayConcatV3", array, Call(op, array, rows, np.array([2, 1]), 0.0), dtype="float32")


@cases("StackV2")
def stack(draw, op):
    handle = Call(op, draw.choice(-1, 2), elem_type="float32")
    pushed = Call("StackPushV2", handle, Call("Neg", Call("StackPushV2", handle, draw.floats(draw.shape()))))
    top = Call("StackPopV2", handle, elem_type="float32", after=[pushed])
    return top, Call("StackPopV2", handle, elem_type="float32", after=[top])


@cases("TensorListStack", "TensorListConcatV2", "TensorListGather", "TensorListGetItem", "TensorListPopBack")
def tensor_list(draw, op):
    shape = draw.shape(2)
    rows, item, hint = (
        draw.floats((3, *shape)),
        draw.floats(shape),
        draw.choice(shape, shape, (-1, shape[1]), -1),
    )
    start = draw.choice(
        Call("TensorListFromTensor", rows, hint),
        Call("TensorListReserve", shape, 3, **_FLOATS),
        Call("TensorListScatterV2", rows, (3, 0, 1), shape, -1),
        Call("TensorListSplit", rows.reshape(-1, shape[1]), hint, np.array([shape[0]] * 3)),
        Call("TensorListResize", Call("EmptyTensorList", shape, -1, **_FLOATS), 3),
    )
    changed = draw.choice(
        Call("TensorListSetItem", start, draw.integer(0, 3), item),
        Call("TensorListPushBack", start, item),
        Call("TensorListScatterIntoExistingList", start, rows, (0, 2, 1)),
        Call("AddN", [start, start, Call("ZerosLike", start)]),
        Call("TensorListConcatLists", start, start, **_FLOATS),
    )
    inputs = {
        "TensorListConcatV2": (hint, np.zeros(0, "int64")),
        "TensorListGather": ((2, 0), hint),
        "TensorListGetItem": (draw.integer(0, 3), hint),
    }
    return (
        Call(op, changed, *inputs.get(op, (hint,)), **_FLOATS),
        Call("TensorListLength", changed),
        Call("TensorListElementShape", start, shape_type="int32"),
    )


@cases("OptionalGetValue")
def optional(draw, op):
    held = Call("OptionalFromValue", [draw.floats((2,))]) if draw.flag(0.8) else Call("OptionalNone")
    return Call("OptionalHasValue", held), Call(op, held, output_types=["float32"], output_shapes=[[2]])
