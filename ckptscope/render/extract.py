"""What was cut out of a graph."""

from collections.abc import Iterator, Sequence
from typing import Any

from ckptscope.render.graph.overview import type_cells, type_name
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, bold, dim, indented
from ckptscope.render.layout.numbers import format_bytes
from ckptscope.render.layout.text import plural
from ckptscope.transforms.extract.plan import Part
from ckptscope.transforms.extract.port_types import Port

_ORIGINS = {"given": "as given", "file": "", "inference": "by shape inference", "trial": "by a trial run"}


def extract_lines(part: Part, files: Sequence[str], nbytes: int) -> Iterator[Line]:
    graph = part.graph
    functions = f" and {plural(len(graph.functions), 'function')}" if graph.functions else ""
    contents = f"{plural(len(graph.nodes), 'node')}{functions} ({format_bytes(nbytes)})"
    yield bold(f"Wrote {contents} to {' and '.join(files)}.")
    rows = [_row("input", port) for port in part.inputs] + [_row("output", port) for port in part.outputs]
    yield from indented(columns(rows))


def extract_json(part: Part, files: Sequence[str], nbytes: int) -> dict[str, Any]:
    return {
        "output": files[0],
        "files": files,
        "bytes": nbytes,
        "nodes": len(part.graph.nodes),
        "inputs": list(map(_port_json, part.inputs)),
        "outputs": list(map(_port_json, part.outputs)),
        "warnings": part.warnings,
    }


def _row(side: str, port: Port) -> list[Line]:
    return [dim(side), port.name, *type_cells(port.type), dim(_ORIGINS[port.origin])]


def _port_json(port: Port) -> dict[str, Any]:
    return {
        "name": port.name,
        "dtype": type_name(port.type),
        "shape": port.type.shape,
        "type_from": port.origin,
    }
