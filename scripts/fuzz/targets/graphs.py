"""Graph files. A whole graph takes too long to read, so most seeds are a few connected nodes of one."""

from contextlib import suppress
from functools import cache
from random import Random

import onnx
from google.protobuf import text_format

from ckptscope.errors import CkptscopeError
from ckptscope.readers.common import wire
from ckptscope.readers.onnx.schema import MODEL_PATHS
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.sources import MemorySource
from scripts import FIXTURES
from scripts.fuzz.messages import Mutator, nested
from scripts.fuzz.mutation import damage, mutate_text, saved_text
from scripts.fuzz.targets import chooser, target, try_files

_META_GRAPHS = (
    "saver-v1v2",
    "resource-variables",
    "lstm-while",
    "batchnorm-cond",
    "partitioned",
    "collections",
)
_SAVED_MODELS = ("savedmodel-tf1", "savedmodel-keras3", "savedmodel-tf2-loop")
_ONNX = ("control-flow", "dtypes", "external-data", "functions", "nan", "old-opset", "quantized", "lstm")
_MAX_SEED_NBYTES = 2500


def _ancestors(node, makers, most):
    """`node` and the nearest nodes that it reads, producers first."""
    kept = [node]
    for each in kept:
        for name in each.input:
            maker = makers.get(name) or makers.get(name.lstrip("^").partition(":")[0])
            if maker is not None and len(kept) < most and not any(maker is other for other in kept):
                kept.append(maker)
    return kept[::-1]


def _keep(repeated, items):
    items = [type(item).FromString(item.SerializeToString()) for item in items]
    del repeated[:]
    repeated.extend(items)


def _cuts(meta):
    """For each kind of op, a meta graph with one such node, a few that it reads, and what refers to them."""
    makers = {node.name: node for node in meta.graph_def.node}
    functions = {function.signature.name: function for function in meta.graph_def.library.function}
    for last in {node.op: node for node in makers.values()}.values():
        nodes = _ancestors(last, makers, 3)
        cut = type(meta)()
        cut.graph_def.node.extend(nodes)
        cut.graph_def.versions.CopyFrom(meta.graph_def.versions)
        called = [node.attr[key].func.name for node in nodes for key in sorted(node.attr)]
        for name in filter(functions.__contains__, called):
            function = cut.graph_def.library.function.add()
            function.CopyFrom(functions[name])
            _keep(function.node_def, function.node_def[-2:])
        for key, collection in meta.collection_def.items():
            names = [node.name.encode() + b":0" for node in nodes]
            for value in [v for v in collection.bytes_list.value if any(name in v for name in names)][:1]:
                cut.collection_def[key].bytes_list.value.append(value)
            for value in [v for v in collection.node_list.value if v.partition(":")[0] == last.name]:
                cut.collection_def[key].node_list.value.append(value)
        if last.name.startswith("save"):
            cut.saver_def.CopyFrom(meta.saver_def)
        for key, signature in meta.signature_def.items():
            if any(port.name.partition(":")[0] == last.name for port in signature.outputs.values()):
                cut.signature_def[key].CopyFrom(signature)
        yield cut


def _serialized(messages):
    seeds = dict.fromkeys(message.SerializeToString(deterministic=True) for message in messages)
    return [seed for seed in seeds if len(seed) <= _MAX_SEED_NBYTES]


@cache
def _meta_graphs():
    files = [next((FIXTURES / case).glob("*.meta")) for case in _META_GRAPHS]
    metas = [message_class("MetaGraphDef").FromString(file.read_bytes()) for file in files]
    for case in _SAVED_MODELS:
        metas += (
            message_class("SavedModel")
            .FromString((FIXTURES / case / "saved_model.pb").read_bytes())
            .meta_graphs
        )
    frozen = nested(2, (FIXTURES / "frozen-pb/frozen_model.pb").read_bytes())
    metas.append(message_class("MetaGraphDef").FromString(frozen))
    for meta in metas:
        meta.DiscardUnknownFields()
    return [cut for meta in metas for cut in _cuts(meta)]


@target
def graph_binary():
    """GraphDef, MetaGraphDef and SavedModel; now and then a whole checkpoint, to tie variables to values."""
    metas, graphs = _serialized(_meta_graphs()), _serialized(meta.graph_def for meta in _meta_graphs())
    names = ("model.ckpt.index", "model.ckpt.data-00000-of-00001", "model.ckpt.meta")
    whole = {name: (FIXTURES / "saver-v1v2" / name).read_bytes() for name in names}
    meta_mutator, graph_mutator = Mutator([*metas, whole["model.ckpt.meta"]]), Mutator(graphs)
    choose_meta, choose_graph = chooser(metas), chooser(graphs)

    def attempt(rng, folder):
        luck = rng.random()
        if luck < 0.03:
            return try_files(
                rng, folder, whole | {"model.ckpt.meta": meta_mutator.mutate(rng, whole["model.ckpt.meta"])}
            )
        if luck < 0.3:
            return try_files(rng, folder, {"graph.pb": graph_mutator.mutate(rng, choose_graph(rng))})
        meta = meta_mutator.mutate(rng, choose_meta(rng))
        files = {"graph.meta": meta} if luck < 0.7 else {"saved_model.pb": b"\x08\1" + nested(2, meta)}
        return try_files(rng, folder, files)

    return attempt


@target
def graph_text():
    messages = [*_meta_graphs()[::3], *(meta.graph_def for meta in _meta_graphs()[1::3])]
    seeds = [
        text_format.MessageToString(each, as_one_line=True) for each in messages if each.ByteSize() < 500
    ]
    seeds.append((FIXTURES / "add-graph/graph.pbtxt").read_text())
    seeds.append(
        "# A comment\nnode < name: 'a' \"b\", op: 'Const'; attr [{key: 'value' value {tensor {dtype: 1 "
        "tensor_shape {dim [{size: 0x2}, {size: 02}]} float_val: [1.5f, -inf, .5e1] "
        "tensor_content: '\\x01\\u00e9\\377'}}}] >"
    )
    words = (
        "\\x",
        "\\777",
        "\\U00110000",
        "\\ud800",
        "-",
        "1e",
        "inf",
        "True",
        "DT_HALF",
        "[a.b/c.D]",
        "any_list",
    )
    choose = chooser(seeds)
    return lambda rng, folder: try_files(
        rng, folder, {"graph.pbtxt": saved_text(rng, mutate_text(rng, choose(rng), words))}
    )


def _onnx_cuts(model):
    graph = model.graph
    makers = {value: node for node in graph.node for value in node.output}
    for last in {node.op_type: node for node in graph.node}.values():
        nodes = _ancestors(last, makers, 2)
        read = {value for node in nodes for value in node.input}
        tensors = [tensor for tensor in graph.initializer if tensor.name in read and tensor.ByteSize() < 1500]
        free = read - {value for node in nodes for value in node.output} - {tensor.name for tensor in tensors}
        yield _onnx_model(model, nodes, sorted(free), last.output, tensors)
    for tensor in graph.initializer[:40]:
        yield _onnx_model(model, [], [], [tensor.name], [tensor])


def _onnx_model(model, nodes, inputs, outputs, tensors):
    def ports(names):
        return [onnx.helper.make_tensor_value_info(name, 1, ["n", 3]) for name in names]

    graph = onnx.helper.make_graph(nodes, "g", ports(inputs), ports(outputs), tensors)
    functions = model.functions if any(node.domain for node in nodes) else []
    return onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, graph=graph, functions=functions
    )


@cache
def _onnx_seeds():
    models = [onnx.load(FIXTURES / f"onnx-{case}/model.onnx", load_external_data=False) for case in _ONNX]
    cuts = [cut for model in models for cut in _onnx_cuts(model)]
    values, indices = (onnx.helper.make_tensor("s", kind, [2], [1, 4]) for kind in (1, 7))
    sparse = _onnx_model(models[0], [], [], ["s"], [])
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    return _serialized([*models, *cuts, sparse])


@target
def onnx_model():
    mutator, choose = Mutator(_onnx_seeds()), chooser(_onnx_seeds())
    external = (FIXTURES / "onnx-external-data/model.onnx.data").read_bytes()

    def attempt(rng, folder):
        files = {"model.onnx": mutator.mutate(rng, choose(rng))}
        if b"location" in files["model.onnx"]:
            files["model.onnx.data"] = damage(rng, external) if rng.random() < 0.2 else external
        return try_files(rng, folder, files)

    return attempt


@target
def wire_walker():
    large = [seed for seed in _onnx_seeds() if len(seed) > wire.LARGE_NBYTES]
    seeds = large + Random(0).sample(_onnx_seeds(), len(large))
    mutator = Mutator(seeds)

    def attempt(rng, folder):
        seed = rng.choice(seeds)
        data = mutator.mutate(rng, seed) if rng.random() < 0.3 else damage(rng, seed, rng.choice((40, None)))
        with suppress(CkptscopeError):
            outline = wire.outline(MemorySource(data), MODEL_PATHS, partial=rng.choice(((), (7,), (7, 5))))
            assert all(span.offset + span.nbytes <= len(data) for _, span in outline.spans)
            list(wire.fields(outline.data))
            return outline.damage is None
        return False

    return attempt
