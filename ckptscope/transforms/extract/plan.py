"""From the names of inputs and outputs to the graph between them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ckptscope.analysis.graph.ports import Port
from ckptscope.analysis.run.feeding import resolve_feeds
from ckptscope.analysis.run.request import Inputs, in_input_order
from ckptscope.dialects.onnx import ONNX
from ckptscope.errors import CorruptFileError, UsageError, quote_names
from ckptscope.model import Graph, Model, Signature, ValueType
from ckptscope.model.nesting import Address
from ckptscope.model.walk import prune
from ckptscope.progress import OnProgress
from ckptscope.runtime.session import Session, prepare
from ckptscope.transforms.extract.built_in_sizes import check_sizes
from ckptscope.transforms.extract.fixing import with_fixed
from ckptscope.transforms.extract.inlining import Opened
from ckptscope.transforms.extract.onnx_part import onnx_part
from ckptscope.transforms.extract.port_types import find_ports
from ckptscope.transforms.extract.tensorflow_part import tensorflow_part
from ckptscope.writers.graphs import check_graph_target, write_graph


@dataclass(frozen=True)
class Request:
    """Names are those of tensors, or the signature's keys."""

    outputs: Sequence[str]
    inputs: Sequence[str] = ()
    types: Mapping[str, ValueType] = field(default_factory=dict)
    signature: str | None = None
    fixed: Inputs = field(default_factory=Inputs)
    """The tensors that become constants."""


@dataclass(frozen=True)
class Part:
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    warnings: tuple[str, ...]
    files: Sequence[str] = ()
    """Once it is written."""
    nbytes: int = 0

    def json(self) -> dict[str, Any]:
        return {
            "output": self.files[0],
            "files": self.files,
            "bytes": self.nbytes,
            "nodes": len(self.graph.nodes),
            "inputs": list(map(_port_json, self.inputs)),
            "outputs": list(map(_port_json, self.outputs)),
            "warnings": self.warnings,
        }


def _port_json(port: Port) -> dict[str, Any]:
    return Port(port.name, port.type).json() | {"type_from": port.note}


def extract(
    model: Model,
    request: Request,
    path: str,
    *,
    force: bool = False,
    external_data: bool = False,
    on_progress: OnProgress | None = None,
) -> Part:
    check_graph_target(model, path, force=force, external_data=external_data)
    part = plan_extract(model, request)
    files = write_graph(
        part.graph, model, path, force=force, external_data=external_data, on_progress=on_progress
    )
    return replace(part, files=files, nbytes=sum(map(os.path.getsize, files)))


def plan_extract(model: Model, request: Request) -> Part:
    """The model's own inputs that the outputs still need become inputs of the part too."""
    signature = model.signature(request.signature)
    fixed = resolve_feeds(model, replace(request.fixed, signature=request.signature)).values
    opened = Opened(model.require_graph())

    def at_top(name: str, *, is_fed: bool = True) -> str:
        return opened.name_of(_address(model, name, signature, is_fed=is_fed))

    named = list(dict.fromkeys(map(at_top, request.inputs)))
    outputs = list(dict.fromkeys(at_top(name, is_fed=False) for name in request.outputs))
    given = {at_top(name): stated for name, stated in request.types.items()}
    fixed = {opened.name_of(model.address(name)): value for name, value in fixed.items()}
    model = replace(model, graph=(graph := opened.graph))
    if both := [name for name in named if name in fixed]:
        raise UsageError(f"`input=` and `feed=` both name {quote_names(both)}", hint="Leave one out.")
    if fixed:
        model = replace(model, graph=(graph := with_fixed(model, fixed, outputs)))
    inputs, warnings = _all_inputs(model, named, outputs)
    if unknown := [name for name in given if name not in (*inputs, *outputs)]:
        message = f"`type=` names {quote_names(unknown)}, which is no input or output of the part"
        raise UsageError(message, hint=f"They are {quote_names([*inputs, *outputs], 20)}.")
    fed, fetched = _ports(model, inputs, outputs, given)
    warnings += opened.warnings + check_sizes(model, fed, fetched)
    if graph.dialect is ONNX:
        return Part(onnx_part(graph, fed, fetched), fed, fetched, tuple(warnings))
    part, cautions = tensorflow_part(model, fed, fetched)
    return Part(part, fed, fetched, (*warnings, *cautions))


def _address(model: Model, name: str, signature: Signature | None, *, is_fed: bool) -> Address:
    address = model.address(name, signature, is_fed=is_fed)
    if address.is_node:
        raise UsageError(f"{name!r} is an operation with no output", hint="A graph is cut at tensors.")
    return address


def _all_inputs(model: Model, named: list[str], outputs: list[str]) -> tuple[list[str], list[str]]:
    """With what else must be fed: the model's inputs, and the outputs of queues and iterators."""
    graph, session = model.require_graph(), Session(model)
    if looped := prepare(session, [*named, *outputs]).findings.looped:
        message = f"{quote_names(sorted(looped))} is inside a loop, where it has no single value"
        raise UsageError(message, where=model.path, hint="Cut before the loop's Enter or after its Exit.")
    missing = in_input_order(model, prepare(session, outputs, named).findings.missing_feeds)
    needed = [feed.name for feed in missing if graph.defines(feed.name) and feed.name not in model.assets]
    added = list(dict.fromkeys(needed))
    cut = prune(graph, outputs, fed={*named, *added})
    if dangling := [name for name in cut.sources if not graph.defines(name)]:
        message = f"the part reads {quote_names(dangling)}, which the graph does not have"
        raise CorruptFileError(message, where=model.path, hint="The graph was cut short or edited.")
    added += [name for name in cut.sources if name not in (*named, *added) and name not in graph.initializers]
    warnings = []
    if unused := [name for name in named if name not in cut.sources]:
        warnings.append(f"the outputs do not depend on {quote_names(unused)}")
    if named and added:
        warnings.append(f"the outputs also need {quote_names(added)}, so the part takes that as input too")
    return [*named, *added], warnings


def _ports(
    model: Model, inputs: list[str], outputs: list[str], given: Mapping[str, ValueType]
) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """ONNX needs a type and a rank for each. TensorFlow needs only the element types of the inputs."""
    graph = model.require_graph()
    is_strict = graph.dialect is ONNX
    ports = find_ports(model, inputs, outputs, given, try_running=[*inputs, *(outputs if is_strict else ())])
    if is_strict:
        unknown = [name for name, port in ports.items() if not port.type.is_known]
    else:
        unknown = [name for name in inputs if ports[name].type.dtype is None]
    if unknown:
        raise UsageError(
            f"neither the file, shape inference nor a trial run tells the type of {quote_names(unknown)}",
            where=model.path,
            hint=f"Give each one's type and rank, like this: `type={{'{unknown[0]}': 'float32[batch,?]'}}`.",
        )
    if not given.keys().isdisjoint(inputs):
        ports |= {name: _without_sizes(ports[name]) for name in outputs if name not in (*given, *inputs)}
    return tuple(ports[name] for name in inputs), tuple(ports[name] for name in outputs)


def _without_sizes(port: Port) -> Port:
    """Sizes that held for the model's own inputs may not hold for inputs of a given shape."""
    return replace(port, type=replace(port.type, shape=port.type.shape and (None,) * len(port.type.shape)))
