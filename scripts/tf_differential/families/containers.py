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


@cases("TensorArraySplit", "TensorArraySplitV2", "TensorArrayCloseV3")
def split_and_close(draw, op):
    version = op.removeprefix("TensorArray").removeprefix("Split").removeprefix("Close")
    array, lengths = Call(f"TensorArray{version}", 2, dtype="float32"), draw.ints(2, 1, 3, "int64")
    flow = Call(f"TensorArraySplit{version}", array, draw.floats((lengths.sum(), 2)), lengths, 0.0)
    item = Call(f"TensorArrayRead{version}", array, draw.integer(0, 1), flow, dtype="float32")
    return Call("Identity", item, after=[Call(f"TensorArrayClose{version}", array, after=[item])])


@cases("TensorArrayGradWithShape")
def gradient_with_shape(draw, op):
    shape, prefix = draw.shape(1), draw.shape(1)
    array = Call("TensorArrayV3", 2, dtype="float32")
    flow = Call("TensorArrayScatterV3", array, (0, 1), draw.floats((2, *shape)), 0.0)
    grad = Call(op, array, flow, prefix, source="gradients")
    written = Call("TensorArrayWriteV3", grad, 1, draw.floats((*prefix, *shape)), flow)
    return Call("TensorArrayReadV3", grad, draw.integer(0, 1), written, dtype="float32")


@cases("StackClose", "StackCloseV2")
def close_stack(draw, op):
    version = op.removeprefix("StackClose")
    handle = Call(f"Stack{version}", *([-1] if version else []), elem_type="float32")
    pushed = Call(f"StackPush{version}", handle, draw.floats(draw.shape()))
    top = Call(f"StackPop{version}", handle, elem_type="float32", after=[pushed])
    return Call("Identity", top, after=[Call(op, handle, after=[top])])


@cases("TensorListConcat")
def concat_list(draw, op):
    shape = draw.shape(2)
    items = Call("TensorListScatter", draw.floats((3, *shape)), (2, 0, 1), shape)
    return Call(op, items, element_shape=draw.choice(list(shape), [None, shape[1]]), **_FLOATS)


@cases("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def vocabulary(draw, op):
    version = "V2" * op.endswith("V2")
    words = draw.rng.permutation(["a", "b", "c d", "e"])
    text = "".join(f"{word},{draw.integer(0, 9)}\n" for word in words)
    table = Call(f"HashTable{version}", key_dtype="string", value_dtype="int64")
    columns = {"key_index": draw.choice(0, 0, -2), "value_index": draw.choice(1, -1), "delimiter": ","}
    size = draw.choice(-1, 4, 2, 5)
    filled = Call(op, table, b"words.txt", files={"words.txt": text}, vocab_size=size, **columns)
    keys = np.array([b"a", b"c d", b"e", b"z", text.split("\n")[0].encode()], object)
    return Call(f"LookupTableFind{version}", table, keys, np.int64(-1), after=[filled])


@cases("LookupTableExport", "LookupTableExportV2")
def replace_and_export(draw, op):
    """One entry is left, as the order of several is not defined."""
    version, width = op.removeprefix("LookupTableExport"), draw.integer(1, 3)
    table = Call(
        f"MutableHashTableOfTensors{version}", key_dtype="int64", value_dtype="float32", value_shape=[width]
    )
    keys = draw.rng.permutation(9)[: 2 if version else 1].astype(np.int64)
    ready = Call(f"LookupTableImport{version}", table, keys, draw.floats((len(keys), width)))
    if version:
        ready = Call("LookupTableRemoveV2", table, keys[:1], after=[ready])
    return Call(op, table, Tkeys="int64", Tvalues="float32", after=[ready])


@cases("MutableDenseHashTableV2")
def dense_table(draw, op):
    shape = draw.choice((), (2,))
    table = Call(op, np.int64(-1), np.int64(-2), value_dtype="float32", value_shape=list(shape))
    # Shape inference refuses the buckets' own shape, so their rank is hidden from it.
    buckets = Call(
        "Reshape",
        np.full(8, -1, np.int64),
        Call("ListDiff", (8, 1), Call("PlaceholderWithDefault", (0,), shape=[None])),
    )
    cleared = Call("LookupTableImportV2", table, buckets, draw.floats((8, *(shape or (1,)))))
    keys = draw.ints(4, 0, 6, "int64")
    filled = Call("LookupTableInsertV2", table, keys, draw.floats((4, *shape)), after=[cleared])
    found = Call("LookupTableFindV2", table, np.arange(7), draw.floats(shape), after=[filled])
    return found, Call("LookupTableSizeV2", table, after=[filled])
