"""TensorFlow Lite: one FlatBuffer, whose constants are the model's tensors."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.model import Kind, Model, Role, Signature, TensorMap, Usage
from ckptscope.readers.common.diagnose import explain, problem_of, zero_tail_warning
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.undecodable import with_weights
from ckptscope.readers.locating.signatures import is_tflite
from ckptscope.readers.tflite.flatbuffer import FlatBuffer, Table
from ckptscope.readers.tflite.graphs import GraphBuilder, operator_name
from ckptscope.readers.tflite.joining import joined
from ckptscope.readers.tflite.values import NAME, Value, buffer_span, detailed_weights, read_value
from ckptscope.sources import Location, Source, Span

_OPERATOR_CODES, _SUBGRAPHS, _DESCRIPTION, _BUFFERS, _METADATA, _SIGNATURES = 1, 2, 3, 4, 6, 7
_TENSORS, _SUBGRAPH_NAME = 0, 4
_SIGNATURE_KEY, _SIGNATURE_SUBGRAPH = 2, 4
_MAX_TEXT_NBYTES = 256


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    try:
        if not is_tflite(source):
            message = f"is cut short or is not a TFLite file: it starts with {source.head[:16]!r}"
            raise CorruptFileError(message, where=source.path, hint=AGAIN)
        return _read(FlatBuffer(source))
    except CkptscopeError as error:
        raise explain(source, error) from None


def _read(buffer: FlatBuffer) -> Model:
    source, root = buffer.source, buffer.root
    spans = [buffer_span(source, each) for each in root.tables(_BUFFERS)]
    subgraphs = root.tables(_SUBGRAPHS)
    if not subgraphs:
        raise buffer.damaged("it has no subgraph")
    names = _unique([each.text(_SUBGRAPH_NAME) for each in subgraphs], "subgraph", set())
    taken: set[str] = set()
    values = [_values(each, spans, taken, source.path) for each in subgraphs]
    builder = GraphBuilder(buffer, list(map(operator_name, root.tables(_OPERATOR_CODES))), names)
    entries = [each.number(_SIGNATURE_SUBGRAPH, "I") for each in root.tables(_SIGNATURES)]
    main = joined(list(map(builder.build, names, subgraphs, values)), entries, values[0])
    tensors = TensorMap(value.constant for each in values for value in each if value.constant is not None)
    faults = {
        name: t.storage.fault for name, t in tensors.items() if isinstance(t.storage.fault, CorruptFileError)
    }
    problem = (
        problem_of(next(iter(faults.values())), faults)
        if faults
        else zero_tail_warning(source, tensors.values())
    )
    ports = [value for value in values[0] if value.name in (*main.inputs, *main.outputs)]
    model = Model(
        source.path,
        "tflite",
        tensors,
        _usage(values),
        main,
        signatures={
            each.text(_SIGNATURE_KEY): _signature(buffer, each, values) for each in root.tables(_SIGNATURES)
        },
        metadata=_metadata(buffer, root, spans, ports),
        problems=(problem,) if problem else (),
        sources=(source,),
    )
    return with_weights(model, dict(pair for each in values for pair in detailed_weights(each, source.path)))


def _unique(names: list[str], blank: str, taken: set[str]) -> list[str]:
    """The format goes by numbers, so names may be missing or come twice."""
    unique = []
    for name in names:
        name = name or f"{blank}_{len(taken)}"
        while name in taken:
            name = f"{name}#{len(taken)}"
        taken.add(name)
        unique.append(name)
    return unique


def _values(subgraph: Table, spans: list[Span], taken: set[str], path: str) -> list[Value]:
    tables = subgraph.tables(_TENSORS)
    names = _unique([table.text(NAME) for table in tables], "tensor", taken)
    return [read_value(name, table, spans, path) for name, table in zip(names, tables, strict=True)]


def _usage(subgraphs: list[list[Value]]) -> dict[str, Usage]:
    """Within a subgraph, tensors that share a buffer merely had equal values; across them, they are one."""
    usage = {}
    earlier: dict[int, str] = {}
    for values in subgraphs:
        for name, _, quantization, constant, buffer, *_ in values:
            if constant is not None:
                is_weight = quantization is not None or constant.dtype.kind in (Kind.FLOAT, Kind.COMPLEX)
                role = Role.PARAMETER if is_weight else Role.OTHER
                usage[name] = Usage(role, tied_to=earlier.get(buffer), quantization=quantization)
        for value in values:
            if value.constant is not None and value.buffer:
                earlier.setdefault(value.buffer, value.name)
    return usage


def _signature(buffer: FlatBuffer, table: Table, subgraphs: list[list[Value]]) -> Signature:
    """Its first two fields list the inputs and the outputs, each as a key and a tensor's number."""
    values = buffer.item(subgraphs, table.number(_SIGNATURE_SUBGRAPH, "I"), "subgraph")
    inputs, outputs = (
        {port.text(0): buffer.item(values, port.number(1, "I"), "tensor") for port in table.tables(field)}
        for field in (0, 1)
    )
    return Signature(
        {key: value.name for key, value in inputs.items()},
        {key: value.name for key, value in outputs.items()},
        {value.name: value.type for value in (*inputs.values(), *outputs.values())},
    )


def _metadata(buffer: FlatBuffer, root: Table, spans: list[Span], ports: list[Value]) -> dict[str, Any]:
    """The description, how inputs and outputs are quantized, and the entries: each a name and a buffer."""
    metadata: dict[str, Any] = {"description": root.text(_DESCRIPTION)}
    metadata |= {
        f"quantization of {port.name}": asdict(port.quantization) for port in ports if port.quantization
    }
    for entry in root.tables(_METADATA):
        _, offset, nbytes = buffer.item(spans, entry.number(1, "I"), "buffer")
        is_short = nbytes <= _MAX_TEXT_NBYTES and offset + nbytes <= buffer.source.size
        text = buffer.read(offset, nbytes).rstrip(b"\0").decode("latin-1") if is_short else ""
        metadata[entry.text(0)] = (
            text if text and text.isascii() and text.isprintable() else f"<{nbytes:,} bytes>"
        )
    return metadata
