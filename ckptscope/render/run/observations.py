"""What the observers of a run saw: its trace, and its first Inf and NaN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ckptscope.analysis.run.non_finite import NonFinite, Occurrence, Operand
from ckptscope.analysis.run.trace import TracedNode
from ckptscope.render.layout.columns import columns, flowed
from ckptscope.render.layout.lines import Line, bad, dim, good, indented, line_width, pieces, sections, warn
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import plural
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells

_MAX_OVERFLOWS = 5


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.1 else 2}f} ms"


def trace_lines(trace: Sequence[TracedNode]) -> Iterator[Line]:
    header = ("tensor", "op", "dtype", "shape", *STATS_TITLES, "time")
    return columns((row for node in trace for row in _trace_rows(node)), align="<<<<>>>>>", header=header)


def _trace_rows(node: TracedNode) -> Iterator[list[Line]]:
    time = format_seconds(node.seconds)
    calls = [f"{node.calls:,} runs"] if node.calls > 1 else []
    if not node.outputs:
        yield [node.name, node.op, *[""] * 6, time, dim("".join(calls))]
    for at, value in enumerate(node.outputs.values()):
        figures = value.figures
        cells = [format_number(figures[title], 4) for title in STATS_TITLES]
        remarks: list[Line] = [dim("".join(calls)), non_finite_mark(value.moments)]
        yield [
            value.name,
            node.op,
            value.dtype,
            format_shape(value.shape),
            *cells,
            "" if at else time,
            *remarks,
        ]


def non_finite_lines(
    result: NonFinite, steps: int = 1, *, is_random: bool = False, width: int | None = None
) -> Iterator[Line]:
    caveat = "The input was random. Real data may behave otherwise; feed some with --feed."
    return sections(
        ()
        if result.found
        else [good(f"No node makes a NaN or an Inf{' on this random input' * is_random}.")],
        [warn(caveat)] * is_random,
        _occurrence_lines("Inf", result.first_inf, steps, width) if result.first_inf else (),
        _occurrence_lines("NaN", result.first_nan, steps, width) if result.first_nan else (),
        [dim("No node makes a NaN.")] if result.found and result.first_nan is None else (),
        _overflow_lines(result),
    )


def _occurrence_lines(what: str, occurrence: Occurrence, steps: int, width: int | None) -> Iterator[Line]:
    when = f", at step {occurrence.step:,}" if steps > 1 else ""
    when += f", in iteration {occurrence.iteration:,} (from 0)" if occurrence.iteration else ""
    if occurrence.origin == "computed":
        yield bad(f"The first {what} is made by {occurrence.node} ({occurrence.op}){when}.")
    else:
        yield bad(f"The first {what} is {occurrence.origin} in {occurrence.tensor}{when}.")
    rows = [
        *(_operand_row("input", operand) for operand in occurrence.inputs),
        _operand_row("output", occurrence.output),
    ]
    table = list(
        indented(columns(rows, align="<<<<>>>>", header=("", "tensor", "dtype", "shape", *STATS_TITLES)))
    )
    if width is None or max(map(line_width, table)) <= width:
        yield from table
        return
    for label, name, dtype, shape, *figures, mark in rows:
        yield ["  ", *pieces(label), " ", *pieces(name)]
        titled: list[Line] = [
            [dim(f"{title} "), *pieces(cell)] for title, cell in zip(STATS_TITLES, figures, strict=True)
        ]
        yield from indented(flowed(filter(None, [dtype, shape, *titled, mark]), width - 4), 4)


def _operand_row(label: str, operand: Operand) -> list[Line]:
    facts = [operand.name, operand.dtype, format_shape(operand.shape)]
    return [dim(label), *facts, *stats_cells(operand.stats), non_finite_mark(operand.stats)]


def _overflow_lines(result: NonFinite) -> Iterator[Line]:
    overflows = list(result.float16_overflows.values())
    if not overflows:
        yield dim("No finite float32 value would overflow float16.")
        return
    yield warn(
        f"{plural(len(overflows), 'float32 tensor')} would overflow float16, whose largest value is 65504:"
    )
    shown = overflows[:_MAX_OVERFLOWS]
    yield from indented(
        columns([each.tensor, f"reaches {format_number(each.magnitude, 4)}"] for each in shown)
    )
    if len(shown) < len(overflows):
        yield dim(f"  and {len(overflows) - len(shown):,} more, which --json lists")
