"""The side that imports TensorFlow, 2 or 1.15: a request on each line of stdin, its answer on stdout."""

import json
import os
import sys
import tempfile
from pathlib import Path

import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function, meta_graph, op_def_library

from scripts.tf_differential.wire import decode, encode, to_text

_IS_OLD = tf.__version__.startswith("1.")
_NOISE = ("File ", "Graph execution error", "Detected at", "Node: ")
_NO_KERNEL = ("No OpKernel was registered", "No registered '", "not in list of allowed values")


def _apply(definition, arguments):
    library = op_def_library
    if _IS_OLD:
        library = op_def_library.OpDefLibrary()
        library.add_op(definition)
    inferred = {
        name
        for argument in definition.input_arg
        for name in (argument.type_attr, argument.type_list_attr, argument.number_attr)
    }
    defaults = {attribute.name: None for attribute in definition.attr if attribute.name not in inferred}
    library.apply_op(definition.name, **{**defaults, **arguments})


def _definition(op):
    graph = tf.get_default_graph()
    return graph._get_op_def(op) if _IS_OLD else graph.op_def_for_type(op)


def _input(value, operations, given):
    if isinstance(value, list):
        return [_input(item, operations, given) for item in value]
    if "argument" in value:
        return given[value["argument"]]
    if "call" in value:
        return operations[value["call"]].outputs[value["output"]]
    return tf.constant(decode(value), tf.as_dtype(value["dtype"]), name="in")


def _attribute(value, kind):
    if kind == "type":
        return tf.as_dtype(value)
    if kind == "list(type)":
        return [tf.as_dtype(item) for item in value]
    if kind == "func":
        return _function(value)
    if kind == "list(func)":
        return [_function(item) for item in value]
    return tf.make_tensor_proto(decode(value)) if kind == "tensor" else value


def _function(graph):
    def body(*given):
        return _add_graph(graph, given)

    return function.Defun(*map(tf.as_dtype, graph["dtypes"]))(body)


def _add_graph(graph, given=()):
    """The fetched tensors. `given` are a function's arguments."""
    operations = []
    for call in graph["calls"]:
        operations.append(_add_call(call, operations, given))
    for merge, source in graph["back_edges"]:
        operations[merge]._update_input(1, operations[source].outputs[0])
    return [
        tensor
        for number, output in graph["fetches"]
        for at, tensor in enumerate(operations[number].outputs)
        if output in (None, at) and tensor.dtype not in (tf.resource, tf.variant)
    ]


def _add_call(call, operations, given):
    definition = _definition(call["op"])
    if len(call["inputs"]) != len(definition.input_arg):
        raise KeyError(f"{call['op']} takes {[argument.name for argument in definition.input_arg]}")
    kinds = {attribute.name: attribute.type for attribute in definition.attr}
    arguments = {name: _attribute(value, kinds[name]) for name, value in call["attributes"].items()}
    for at, argument in enumerate(definition.input_arg):
        arguments[argument.name] = _input(call["inputs"][at], operations, given)
    with tf.control_dependencies([operations[number] for number in call["after"]]):
        _apply(definition, arguments)
    return tf.get_default_graph().get_operations()[-1]


def _allow_removed_ops(calls):
    """A graph takes on the oldest producer version that is imported into it."""
    removals = [_definition(call["op"]).deprecation.version for call in calls]
    if any(removals):
        old = tf.GraphDef()
        old.versions.producer = min(filter(None, removals)) - 1
        tf.import_graph_def(old)


def _config():
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _serialize(graph, without_defaults):
    holder = tf.MetaGraphDef(graph_def=graph.as_graph_def())
    if without_defaults:
        meta_graph.strip_graph_default_valued_attrs(holder)
    return to_text(holder.graph_def.SerializeToString())


def _reason(error):
    """The message without the stack traces, whose paths would end up in the recordings."""
    lines = str(getattr(error, "message", error)).split("[[")[0].splitlines()
    kept = (line.strip() for line in lines if not line.lstrip().startswith(_NOISE))
    return " ".join(filter(None, kept))


def answer(request):
    """The graph, the names to fetch, and either their `values`, a `refusal`, or why the case is `skipped`."""
    result = {}
    for name, text in request["files"].items():
        Path(name).write_text(text)
    with tf.Graph().as_default() as graph:
        try:
            _allow_removed_ops(request["calls"])
            names = [tf.identity(tensor, name="out").name for tensor in _add_graph(request)]
            result = {"graph": _serialize(graph, request["without_defaults"]), "fetches": names}
            result["files"] = request["files"]
            with tf.Session(config=_config()) as session:
                result["values"] = [encode(value) for value in session.run(names)]
        except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            text = _reason(error)
            lacks_kernel = isinstance(error, tf.errors.UnimplementedError) or any(
                phrase in text for phrase in _NO_KERNEL
            )
            result["skipped" if lacks_kernel or not result else "refusal"] = text[:300]
    return result


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some ops print.
    if _IS_OLD:
        import tensorflow.contrib.rnn
        import tensorflow.contrib.seq2seq  # noqa: F401
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for line in sys.stdin:
            print(json.dumps(answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
