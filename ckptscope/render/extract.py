"""What was cut out of a graph."""

from collections.abc import Iterator

from ckptscope.analysis.graph.ports import Port
from ckptscope.render.graph.overview import type_cells
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, bold, dim, indented
from ckptscope.render.layout.numbers import format_bytes
from ckptscope.render.layout.text import plural
from ckptscope.transforms.extract.plan import Part

_ORIGINS = {"given": "as given", "file": "", "inference": "by shape inference", "trial": "by a trial run"}


def extract_lines(part: Part) -> Iterator[Line]:
    graph = part.graph
    functions = f" and {plural(len(graph.functions), 'function')}" if graph.functions else ""
    contents = f"{plural(len(graph.nodes), 'node')}{functions} ({format_bytes(part.nbytes)})"
    yield bold(f"Wrote {contents} to {' and '.join(part.files)}.")
    rows = [_row("input", port) for port in part.inputs] + [_row("output", port) for port in part.outputs]
    yield from indented(columns(rows))


def _row(side: str, port: Port) -> list[Line]:
    return [dim(side), port.name, *type_cells(port.type), dim(_ORIGINS[port.note])]
