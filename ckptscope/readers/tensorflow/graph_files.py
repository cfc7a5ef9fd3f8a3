"""A meta graph, GraphDef or SavedModel file, in binary or as text -> `Model`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ckptscope.model import Checker, Model, Role, TensorMap, Usage
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.locating.protobuf_signatures import GRAPH_DEF, SAVED_MODEL
from ckptscope.readers.tensorflow.graph_def import build_graph
from ckptscope.readers.tensorflow.graph_messages import load
from ckptscope.readers.tensorflow.importing import objections
from ckptscope.readers.tensorflow.meta_graph import MetaGraph
from ckptscope.readers.tensorflow.schema import Message, text
from ckptscope.readers.tensorflow.variables import Declarations
from ckptscope.sources import Location, Source


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    """The graph alone: `attach` gives its variables their values."""
    file = load(source, location.name)
    meta, notes = _choose(file.meta_graphs)
    graph, edge_problems = build_graph(meta, file.origin)
    declarations = Declarations(graph)
    stored, _ = declarations.stored()
    variables = tuple(declarations.variable(name, stored.get(name)) for name in declarations.nodes)
    parts = MetaGraph(meta, graph, source.path)
    # A frozen SavedModel or meta graph has its weights in the graph, as a GraphDef has.
    constants = (
        graph.constant(node.outputs[0]) for node in graph.nodes if node.op == "Const" and node.outputs
    )
    tensors = TensorMap(filter(None, constants) if file.kind == GRAPH_DEF or not variables else ())
    version = text(meta.meta_info_def.tensorflow_version)
    model = Model(
        source.path,
        "saved-model" if file.kind == SAVED_MODEL else "tf-graph",
        tensors=tensors,
        usage=_constant_usage(tensors, is_frozen=not variables),
        graph=graph,
        variables=variables,
        collections=parts.collections(variables),
        signatures=parts.signatures(),
        setup_ops=parts.setup_ops(),
        assets=parts.assets(location, follow_links=options.follow_links),
        producer=f"TensorFlow {version}" if version else None,
        # The loose ends of a cut graph are no second fault.
        problems=(*(file.problems or edge_problems), *parts.problems),
        checker=None if file.problems else Checker("", partial(objections, graph, source.path)),
        notes=notes,
        sources=(source,),
    )
    served = model.signature()
    outputs = tuple(filter(graph.defines, served.outputs.values())) if served else ()
    return replace(model, graph=replace(graph, outputs=outputs)) if outputs else model


def _choose(meta_graphs: list[Message]) -> tuple[Message, tuple[str, ...]]:
    """The meta graph for serving on a CPU, else the nearest to that."""
    if len(meta_graphs) == 1:
        return meta_graphs[0], ()
    tags = [sorted(map(text, meta.meta_info_def.tags)) for meta in meta_graphs]
    at = min(range(len(tags)), key=lambda at: ("serve" not in tags[at], len(tags[at])))
    labels = [repr(",".join(each)) for each in tags]
    return meta_graphs[at], (f"of the graphs tagged {', '.join(labels)}, opened {labels[at]}",)


def _constant_usage(tensors: TensorMap, *, is_frozen: bool) -> dict[str, Usage]:
    """Beside variables, constants are settings. In a frozen graph, those that look like weights are."""
    if not is_frozen:
        return dict.fromkeys(tensors, Usage(Role.OTHER))
    guessed = guess_usage(tensors)
    usage = {name: found for name, found in guessed.items() if found.role is Role.STATISTIC}
    for name, tensor in tensors.items():
        if name not in usage and (name in guessed or not tensor.shape):
            usage[name] = Usage(Role.OTHER)
    return usage
