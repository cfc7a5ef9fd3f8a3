"""The overview of a graph, as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ckptscope.analysis.graph.attributes import type_name
from ckptscope.analysis.graph.ports import Port
from ckptscope.analysis.graph.summary import Body, Overview
from ckptscope.model import ValueType
from ckptscope.render.layout.columns import columns, fields, flowed
from ckptscope.render.layout.lines import Line, accent, dim, sections, titled, warn
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.text import listed, plural

_MAX_LISTED = 12


def overview_lines(overview: Overview, width: int, *, fold: bool) -> Iterator[Line]:
    """With `fold`, long lists are cut to fit a terminal."""
    most = _MAX_LISTED if fold else None
    is_guess = any(not port.is_declared for port in overview.outputs)
    return sections(
        fields(_facts(overview)),
        titled("Inputs", _folded(port_rows(overview.inputs), most)),
        titled("Likely outputs" if is_guess else "Outputs", _folded(port_rows(overview.outputs), most)),
        *(_signature(name, ports.inputs, ports.outputs) for name, ports in overview.signatures.items()),
        titled("Ops", _counts(overview.ops, width)),
        titled(
            "Cannot run",
            _folded(columns([warn(op), f"{n:,}", why] for op, why, n in overview.unsupported), most),
        ),
        titled("Devices", _counts(overview.devices, width)),
        titled("Functions", _folded(flowed(overview.functions, width - 2), most)),
        titled("Branches, loops and calls", _bodies(overview.bodies, most)),
    )


def port_rows(ports: Iterable[Port]) -> Iterator[Line]:
    return columns([accent(port.name), *type_cells(port.type), dim(port.note)] for port in ports)


def type_cells(declared: ValueType) -> list[Line]:
    return [type_name(declared) or "?", "" if declared.element else format_shape(declared.shape)]


def _facts(overview: Overview) -> Iterator[tuple[str, Line]]:
    yield (
        "graph",
        f"{overview.dialect}, {plural(overview.nodes, 'node')}, {plural(len(overview.ops), 'op type')}",
    )
    if (default := overview.dialect.default_domain) and overview.opsets:
        yield "opsets", ", ".join(f"{name or default} {number}" for name, number in overview.opsets.items())
    if len(overview.roles) > 1:
        yield "nodes", ", ".join(f"{count:,} {role}" for role, count in overview.roles.items())


def _folded(lines: Iterable[Line], most: int | None) -> list[Line]:
    lines = list(lines)
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], dim(f"and {len(lines) - most:,} more lines; a pipe or --json shows all")]


def _counts(counts: Mapping[str, int], width: int) -> Iterator[Line]:
    return flowed(([name, " ", dim(f"{count:,}")] for name, count in counts.items()), width - 2)


def _signature(name: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> list[Line]:
    rows = (
        [dim(side), accent(key), *type_cells(port.type), dim(port.name)]
        for side, ports in (("in", inputs), ("out", outputs))
        for key, port in ports.items()
    )
    return titled(f"Signature {name}", columns(rows))


def _bodies(bodies: Sequence[Body], most: int | None) -> Iterator[Line]:
    if bodies:
        rows: Iterable[list[Line]] = (
            [
                accent(body.prefix),
                f"{body.nodes:,}",
                listed((name.removeprefix(body.prefix) for name in body.outputs), 3),
            ]
            for body in bodies
        )
        yield from _folded(columns(rows, align="<>", header=("prefix", "nodes", "results")), most)
        example = next((f", as in {body.outputs[0]}" for body in bodies if body.outputs), "")
        yield dim(f"Fetch an inner value by its prefix and name{example}.")
        yield dim("--node, on the node that runs a body, lists all of its values.")
