"""A run's report: the conclusion first, then the evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ckptscope.analysis.run.expectation import Comparison
from ckptscope.analysis.run.movement import Movement
from ckptscope.analysis.run.outputs import Output, Ranked
from ckptscope.analysis.run.random_inputs import RandomInput
from ckptscope.analysis.run.report import RunReport
from ckptscope.model import Role, Tensor
from ckptscope.render.inspect.summary import tensor_heading
from ckptscope.render.layout.columns import columns, flowed
from ckptscope.render.layout.lines import Line, bad, bold, dim, good, indented, pieces, sections
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import plural
from ckptscope.render.run.observations import format_seconds, non_finite_lines, trace_lines
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells
from ckptscope.render.tensor.values import value_lines

_MAX_OUTPUTS_WITH_VALUES = 8
_MAX_VALUES, _MAX_RANKED_ROWS = 100, 8


def run_lines(report: RunReport, width: int) -> Iterator[Line]:
    return sections(
        non_finite_lines(report.non_finite, report.steps, is_random=bool(report.random_inputs))
        if report.non_finite
        else (),
        _comparison_lines(report.comparisons) if report.comparisons else (),
        trace_lines(report.trace) if report.trace else (),
        _movement_lines(report.moved, report.steps) if report.moved is not None else (),
        _outputs(report, width),
        () if report.failure else [dim(_closing(report))],
    )


def random_input_text(item: RandomInput) -> str:
    tensor = item.tensor
    return f"{item.name}  {tensor.dtype}  {format_shape(tensor.shape)}  {item.how}"


def _closing(report: RunReport) -> str:
    times = f" {report.steps:,} times" if report.steps > 1 else ""
    nodes = plural(report.node_count, "node")
    return f"Ran {nodes}{times} on {report.device} in {format_seconds(report.seconds)}."


def _outputs(report: RunReport, width: int) -> Iterator[Line]:
    """With values, unless there are many outputs or the run was about something else."""
    is_about_values = not (report.trace or report.non_finite or report.comparisons)
    if is_about_values and len(report.outputs) <= _MAX_OUTPUTS_WITH_VALUES:
        first = {output.tensor.name: output for output in report.first_outputs}
        return sections(*(_output_lines(each, first.get(each.tensor.name), width) for each in report.outputs))
    rows = (
        [
            o.tensor.name,
            o.tensor.dtype.name,
            format_shape(o.tensor.shape),
            *stats_cells((o.real or o).stats),
            non_finite_mark(o.stats),
        ]
        for o in report.outputs
    )
    header = ("output", "dtype", "shape", *STATS_TITLES) if report.outputs else ()
    tops = ([bold(o.tensor.name), *top_lines(o.top)] for o in report.outputs if o.top and report.is_top_asked)
    return sections(columns(rows, align="<<<>>>>", header=header), *tops)


def _output_lines(output: Output, first: Output | None, width: int) -> Iterator[Line]:
    yield tensor_heading(output.tensor)
    if output.note:
        yield dim(output.note)
    shows_values = output.top is None
    yield from _few_values(output.tensor, width) if shows_values else ()
    top = output.top
    if output.real is not None and (how := output.quantization) is not None:
        zero = sum(how.zero_points[:1])
        rule = (
            f", {format_number(how.scales[0])} * (q {'+-'[zero >= 0]} {abs(zero):g})"
            if how.axis is None
            else ""
        )
        yield dim(f"as real numbers{rule}")
        output = output.real
        yield from _few_values(output.tensor, width) if shows_values else ()
    yield from top_lines(top or ())
    if output.tensor.size > 1 and output.stats.of == "value":
        cells = zip(STATS_TITLES, stats_cells(output.stats), strict=True)
        figures: list[Line] = [[dim(f"{title} "), *pieces(cell)] for title, cell in cells]
        yield from flowed(filter(None, [*figures, non_finite_mark(output.stats)]), width, " ")
    if first is not None:
        label = "" if first.tensor.size == 1 else "a mean of "
        yield dim(f"at the first step: {label}{format_number(first.stats.mean)}")


def _few_values(tensor: Tensor, width: int) -> Iterator[Line]:
    """Of a large output, the corners of its first matrix."""
    if tensor.size <= _MAX_VALUES:
        yield from value_lines(tensor, width)
        return
    first = (0,) * max(tensor.ndim - 2, 0)
    yield from value_lines(Tensor.from_array(tensor.name, tensor[first]), width, 0)
    where = f"These are from [{', '.join(map(str, first))}]. " if math.prod(tensor.shape[:-2]) > 1 else ""
    yield dim(f"{where}-o saves all {tensor.size:,} values.")


def top_in_brief(row: Sequence[Ranked]) -> list[Line]:
    return [[each.label or f"class {each.position}", dim(f" {format_number(each.value, 3)}")] for each in row]


def top_lines(top: Sequence[Sequence[Ranked]]) -> Iterator[Line]:
    rows = (
        [
            dim(f"row {at}") if top[1:] and not rank else "",
            format_number(value, 4),
            dim(f"class {position}"),
            label or "",
        ]
        for at, row in enumerate(top[:_MAX_RANKED_ROWS])
        for rank, (position, label, value) in enumerate(row)
    )
    yield from indented(columns(rows, align="<><<"))
    if len(top) > _MAX_RANKED_ROWS:
        yield dim(f"  and {plural(len(top) - _MAX_RANKED_ROWS, 'more row')}, which --json lists")


def _comparison_lines(comparisons: Sequence[Comparison]) -> Iterator[Line]:
    failed = sum(not comparison.ok for comparison in comparisons)
    if failed:
        verb = "differs" if failed == 1 else "differ"
        yield bad(f"{failed:,} of {plural(len(comparisons), 'output')} {verb} from what was expected.")
    else:
        yield good("Every output is as expected.")
    yield from indented(
        columns([c.name, good("ok") if c.ok else bad("differs"), _evidence(c)] for c in comparisons)
    )


def _evidence(comparison: Comparison) -> Line:
    if comparison.mismatch is not None:
        return comparison.mismatch
    largest = (
        [] if comparison.max_abs is None else [f"largest difference {format_number(comparison.max_abs, 3)}"]
    )
    if comparison.ok:
        return dim("".join(largest))
    got, expected = (_scalar(value) for value in (comparison.got, comparison.expected))
    where = f"at {format_shape(comparison.first)}: " if comparison.first else ""
    return "; ".join(
        [
            f"{comparison.differing:,} of {comparison.count:,} values",
            *largest,
            f"{where}{got}, not {expected}",
        ]
    )


def _scalar(value: Any) -> str:
    return format_number(value, 8) if isinstance(value, float) else repr(value)


def _movement_lines(moved: Sequence[Movement], steps: int) -> Iterator[Line]:
    shown = [each for each in moved if each.role is not Role.OPTIMIZER]
    yield bold(f"{plural(steps, 'step')} changed {plural(len(moved), 'variable')}.")
    rows = (
        [m.name, format_shape(m.shape), *_before_and_after(m), format_number(m.max_change, 4), _damage(m)]
        for m in shown
    )
    if shown:
        yield from columns(
            rows, align="<<>>>", header=("variable", "shape", "before", "after", "largest change")
        )
    if any(each.after is None for each in shown):
        yield dim("|x| is the L2 norm.")
    if len(shown) < len(moved):
        yield dim(f"Not shown: {len(moved) - len(shown):,} of the optimizer's own.")
    yield dim("The checkpoint on disk is unchanged.")


def _before_and_after(movement: Movement) -> list[str]:
    if movement.after is None:
        norms = (movement.l2_before, movement.l2_after)
        return ["-" if norm is None else f"|{format_number(norm)}|" for norm in norms]
    return [
        "-"
        if values is None
        else ", ".join(
            format_number(v) if isinstance(v, float) else str(v) for v in values.reshape(-1).tolist()
        )
        for values in (movement.before, movement.after)
    ]


def _damage(movement: Movement) -> Line:
    return bad(f"{movement.non_finite:,} NaN or Inf") if movement.non_finite else ""
