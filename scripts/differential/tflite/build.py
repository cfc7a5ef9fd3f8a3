"""A file of one op, written straight from the schema, and answered by the reference kernels."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from scripts.differential.cases import Case, RefusedError

ACTIVATIONS = (0, 0, 1, 2, 3)


class Value(NamedTuple):
    """An input, or with only a type, an output. A bare array stands for a constant."""

    array: np.ndarray
    scale: object = None
    zero: int = 0
    axis: int = 0
    kind: str = "fed"
    """Or `constant` or `state`."""

    def constant(self):
        return self._replace(kind="constant")


def drawn(draw, dtype, shape, reach=None, *, symmetric=False):
    """Values within about `reach` of zero, as floats or as codes."""
    reach = reach or draw.rng.uniform(0.5, 6)
    if dtype == "float32":
        return Value(draw.floats(shape, -reach, reach))
    limits = np.iinfo(dtype)
    zero = 0 if symmetric or dtype == "int16" else draw.integer(limits.min + 40, limits.max - 40)
    codes = draw.ints(shape, limits.min + symmetric, limits.max, dtype)
    return Value(codes, np.float32(2 * reach / (limits.max - limits.min)), zero)


def like(value):
    return value._replace(array=np.zeros((), value.array.dtype))


def typed(dtype, scale=None, zero=0):
    return Value(np.zeros((), dtype), scale, zero)


def _tensor(model, number, value, *, is_output=False):
    tensor, array = schema.TensorT(), value.array
    name = "STRING" if array.dtype.kind == "S" else array.dtype.name.upper()
    tensor.name, tensor.type, tensor.shape = f"t{number}", getattr(schema.TensorType, name), list(array.shape)
    tensor.isVariable = value.kind == "state"
    if value.scale is not None:
        how = tensor.quantization = schema.QuantizationParametersT()
        how.scale = np.atleast_1d(value.scale).tolist()
        how.zeroPoint, how.quantizedDimension = [value.zero] * len(how.scale), value.axis
    if value.kind == "constant" and not is_output:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
    return tensor


def _operator(op, table, options):
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
    code.version = 2 if op == "BROADCAST_TO" else 1
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    if code.builtinCode == schema.BuiltinOperator.CUSTOM:
        code.customCode, operator.customOptions = op, list(flexbuffers.Dumps(options))
    elif table:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
        operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
        for name, value in options.items():
            field = re.sub(r"_(.)", lambda found: found[1].upper(), name)
            assert hasattr(operator.builtinOptions, field), name
            setattr(operator.builtinOptions, field, value)
    return code, operator


def one_op(
    op, inputs, outputs, table=None, *, intermediates=(), tolerance=None, is_optimized=False, **options
):
    model, graph = schema.ModelT(), schema.SubGraphT()
    inputs = [
        each if isinstance(each, Value | None) else Value(np.asarray(each), kind="constant")
        for each in inputs
    ]
    outputs = outputs if isinstance(outputs, list) else [outputs]
    code, operator = _operator(op, table, options)
    model.version, model.buffers, model.subgraphs, model.operatorCodes = (
        3,
        [schema.BufferT()],
        [graph],
        [code],
    )
    graph.tensors, graph.operators = [], [operator]

    def numbered(values, **how):
        for value in values:
            graph.tensors += [_tensor(model, len(graph.tensors), value, **how)] if value else []
            yield len(graph.tensors) - 1 if value else -1

    if (
        hasattr(operator.builtinOptions, "quantizedBiasType")
        and inputs[-1]
        and inputs[-1].array.dtype == "i4"
    ):
        operator.builtinOptions.quantizedBiasType = schema.TensorType.INT32
    operator.inputs = list(numbered(inputs))
    operator.outputs = graph.outputs = list(numbered(outputs, is_output=True))
    operator.intermediates = list(numbered(intermediates))
    feeds = {
        at: each.array
        for at, each in zip(operator.inputs, inputs, strict=True)
        if each and each.kind == "fed"
    }
    graph.inputs = list(feeds)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    data = bytes(builder.Output())
    try:
        wanted = _worker().submit(interpret, data, feeds, graph.outputs, is_optimized).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise RefusedError("the interpreter aborted") from None
    except (RuntimeError, ValueError) as error:
        raise RefusedError(error) from None
    about = f"{[each and f'{each.array.dtype}{list(each.array.shape)}' for each in inputs[:4]]} {options}"
    feeds, wanted = ({f"t{at}": value for at, value in each.items()} for each in (feeds, wanted))
    return Case(".tflite", data, feeds, wanted, about=about, **(tolerance or {}))


@cache
def _worker():
    """A kernel ends the process on some options that it does not take."""
    import tensorflow  # noqa: F401  Once, for every fork.

    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), lambda: os.close(2))


def interpret(data, feeds, outputs, is_optimized=False):
    import tensorflow as tf

    kinds = tf.lite.experimental.OpResolverType
    kind = kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES if is_optimized else kinds.BUILTIN_REF
    lite = tf.lite.Interpreter(model_content=data, experimental_op_resolver_type=kind)
    lite.allocate_tensors()
    for number, value in feeds.items():
        lite.set_tensor(number, value)
    lite.invoke()
    return {number: lite.get_tensor(number) for number in outputs}
